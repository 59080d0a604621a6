"""How much arithmetic an image takes. Unlike a time, a count is the same on a busy machine."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from frcnn.model.imaging.transform import plan_resize
from frcnn.model.networks.network import Network
from frcnn.model.spec import Spec

USUAL_IMAGE = (1200, 1600)


def count_operations(spec: Spec) -> int:
    """Count those of the two dense stages, for an image of the usual shape. Nothing is computed."""
    count = spec.proposals.post_nms + min(spec.proposals.second_look, spec.proposals.post_nms)
    with torch.device("meta"):
        head = Network(spec).head
        regions = {name: torch.empty(count, *x[1:]) for name, x in head.input_shapes.items()}
    return count_trunk_operations(spec) + _count(head, regions)


def count_trunk_operations(spec: Spec) -> int:
    """Count those of the first stage alone."""
    info = plan_resize(*USUAL_IMAGE, spec.resize)
    with torch.device("meta"):
        return _count(Network(spec).trunk, {"pixels": torch.empty(1, 3, *info.padded_size)})


@torch.no_grad()
def _count(stage: nn.Module, inputs: Mapping[str, Tensor]) -> int:
    with FlopCounterMode(display=False) as counter:
        stage.eval().requires_grad_(False)(**inputs)
    operations: int = counter.get_total_flops()
    return operations
