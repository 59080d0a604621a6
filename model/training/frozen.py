"""The part of a network that training leaves alone, run in the precision that it will serve in."""

import torch
from torch import Tensor, nn

from frcnn.model.engines import openvino, pytorch
from frcnn.model.engines.hardware import describe
from frcnn.model.engines.openvino.quantize import ranges_under
from frcnn.model.model import Model
from frcnn.model.networks.backbones.base import Backbone
from frcnn.model.networks.lite.detr import WhitenedDetr
from frcnn.model.networks.maps import by_level
from frcnn.model.networks.network import load_network
from frcnn.model.pipeline.chain import Stage
from frcnn.model.training.recipes import recipe_for
from frcnn.model.training.teacher import Teacher


class _Frozen(nn.Module):
    def __init__(self, backbone: Backbone, teacher: Teacher | None):
        super().__init__()
        self.backbone, self.teacher = backbone, teacher

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        if self.teacher is None:
            return by_level("backbone", self.backbone(pixels))
        assert isinstance(self.backbone, WhitenedDetr)
        maps = self.backbone.detr(pixels)
        *_, encoded = maps
        return {**by_level("backbone", self.backbone.whitened(maps)), **self.teacher(encoded)}


def frozen_stage(
    model: Model, teacher: Teacher | None, device: torch.device, threads: int
) -> Stage:
    """Make the stage from `pixels` to the `backbone` levels and any teacher's outputs.

    Where nothing is frozen, it gives the `pixels` back.
    """
    if not recipe_for(model.spec).frozen_backbone:
        return lambda pixels: {"pixels": pixels.to(device)}
    frozen, hardware = _Frozen(load_network(model).trunk.backbone, teacher), describe(device)
    offered = openvino.precisions(hardware, calibrated=True)
    if not offered:
        return pytorch.torch_stage(frozen, device, pytorch.precisions(hardware, calibrated=True)[0])

    from frcnn.model.engines.openvino.engine import openvino_stage
    from frcnn.model.engines.openvino.target import Target

    target = Target(hardware, offered[0], threads)
    return openvino_stage(frozen, ranges_under("trunk", model.ranges), target)
