"""How much arithmetic an image takes. Unlike a time, a count is the same on a busy machine."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from frcnn.model.imaging.transform import plan_resize
from frcnn.model.networks.network import Network
from frcnn.model.spec import Spec

USUAL_IMAGE = (1200, 1600)


@torch.no_grad()
def count_operations(spec: Spec) -> int:
    """Count those of the two dense stages, for an image of the usual shape. Nothing is computed."""
    info = plan_resize(*USUAL_IMAGE, spec.resize)
    count = spec.proposals.post_nms + min(spec.proposals.second_look, spec.proposals.post_nms)
    with torch.device("meta"):
        network = Network(spec).eval().requires_grad_(False)
        pixels = torch.empty(1, 3, *info.padded_size)
        regions = {
            name: torch.empty(count, *shape[1:])
            for name, shape in network.head.input_shapes.items()
        }
    with FlopCounterMode(display=False) as counter:
        network.trunk(pixels)
        network.head(**regions)
    operations: int = counter.get_total_flops()
    return operations
