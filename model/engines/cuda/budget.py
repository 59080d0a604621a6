"""How a card's memory is shared between batches and CUDA graphs."""

from typing import NamedTuple

MAX_BATCH = 4
"""Larger batches save the card next to nothing, and each size needs graphs of its own."""
HEADROOM = 1.25
"""The allocator reserves more than it hands out, as its blocks fragment."""
UPLOAD_BYTES = 500_000_000
"""For the images that wait on the card, and for the workspaces of cuDNN and cuBLAS."""


class Budget(NamedTuple):
    """What fits on the card."""

    batch_size: int
    image_bytes: int
    """The most that one image of a batch or a graph can take."""
    graph_bytes: int
    """For all the graphs together."""


NO_GRAPHS = Budget(batch_size=1, image_bytes=1, graph_bytes=0)


def plan_budget(available_bytes: float, peak_bytes: int) -> Budget:
    """Give launched batches up to a third of the memory, and graphs, which are faster, the rest.

    `peak_bytes` is what the largest input took. A launched batch always has room for two images,
    which is what one needs when it runs again in fp32.
    """
    image_bytes, spare = int(HEADROOM * peak_bytes), int(available_bytes - UPLOAD_BYTES)
    batch_size = power_of_two_up_to(min(max(1, spare // (3 * image_bytes)), MAX_BATCH))
    return Budget(batch_size, image_bytes, max(0, spare - max(batch_size, 2) * image_bytes))


def power_of_two_up_to(count: int) -> int:
    """Give the largest power of two that is at most `count`."""
    exponent = count.bit_length() - 1
    return 1 << exponent
