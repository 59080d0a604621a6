"""The chain in fixed shapes: from a batch's pixels to its regions, with no wait for the device."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from torch import Tensor

from frcnn.model.pipeline.chain import Chain, Regions, Stage
from frcnn.model.pipeline.pooling import pool_fixed, pool_regions
from frcnn.model.pipeline.proposals import SPARE, Frames, propose_fixed


def fixed_pass(chain: Chain) -> Stage:
    """Make a stage of a whole chain. It takes (B, 3, M, N) `pixels` and (B, 3) `im_info`."""
    chain = replace(chain, propose=propose_fixed, pool=partial(pool_regions, pooler=pool_fixed))

    def run(pixels: Tensor, im_info: Tensor) -> dict[str, Tensor]:
        _, _, height, width = pixels.shape
        trace = chain.run(Frames(im_info, (height, width)), pixels=pixels)
        assert trace.proposed.unsettled is not None
        return trace.columns() | {"sound": trace.finite() & ~trace.proposed.unsettled}

    return run


def regions_of(outputs: Mapping[str, Tensor], image: int) -> Regions | None:
    """Take one image's regions from the pass's outputs, on the host.

    Gives None if half precision overflowed, or if the image's NMS needs more rounds.
    """
    if not outputs["sound"][image]:
        return None
    count = int((outputs["objectness"][image] != SPARE).sum())
    return Regions(**{name: outputs[name][image, :count] for name in Regions._fields})
