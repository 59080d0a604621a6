"""How a card's memory is shared between batches and CUDA graphs."""

from typing import NamedTuple

MAX_BATCH = 2
"""Larger batches save the card little, and their worker threads contend for the interpreter."""
HEADROOM = 1.25
"""The allocator reserves more than it hands out, as its blocks fragment."""
UPLOAD_BYTES = 500_000_000
"""For the images that wait on the card, and for the workspaces of cuDNN and cuBLAS."""


class Budget(NamedTuple):
    """What fits, counted in images of the largest size that the model can be given."""

    batch_size: int
    graph_images: int
    """The batch sizes of all the graphs that are kept, added up. A graph holds its memory."""


def plan_budget(available_bytes: float, image_bytes: int) -> Budget:
    """Allow full batches if a graph fits beside one, and give graphs the rest of the memory.

    A batch always has room for two images, which is what one needs when it runs again in fp32.
    """
    images = int((available_bytes - UPLOAD_BYTES) / (HEADROOM * image_bytes))
    batch_size = MAX_BATCH if images > MAX_BATCH else 1
    return Budget(batch_size, graph_images=max(0, images - max(batch_size, 2)))
