"""The part of a network that training leaves alone, run in the precision that it will serve in."""

import torch
from torch import Tensor, nn

from frcnn.model.engines.base import Stage
from frcnn.model.engines.choice import precisions
from frcnn.model.engines.openvino.engine import openvino_stage
from frcnn.model.engines.openvino.quantize import ranges_under
from frcnn.model.engines.pytorch import torch_stage
from frcnn.model.model import Model
from frcnn.model.networks.lite.detr import WhitenedDetr
from frcnn.model.networks.network import load_network
from frcnn.model.ops.devices import CPU
from frcnn.model.training.recipes import recipe_for
from frcnn.model.training.teacher import Teacher


class _Frozen(nn.Module):
    def __init__(self, backbone: nn.Module, teacher: Teacher | None):
        super().__init__()
        self.backbone, self.teacher = backbone, teacher

    def forward(self, pixels: Tensor) -> list[Tensor]:
        if self.teacher is None:
            maps: list[Tensor] = self.backbone(pixels)
            return maps
        assert isinstance(self.backbone, WhitenedDetr)
        maps = self.backbone.detr(pixels)
        return [*self.backbone.whitened(maps), *self.teacher(maps[-1])]


def frozen_stage(
    model: Model, teacher: Teacher | None, device: torch.device, threads: int
) -> Stage:
    """Pixels to the backbone's maps, followed by the teacher's outputs if there is one.

    Where nothing is frozen, the one map is the pixels.
    """
    if not recipe_for(model.spec).frozen_backbone:
        return lambda pixels: [pixels.to(device)]
    frozen = _Frozen(load_network(model).trunk.backbone, teacher)
    precision = precisions(device, device == CPU, calibrated=True)[0]
    if device == CPU:
        return openvino_stage(frozen, ranges_under("trunk", model.ranges), precision, threads)
    return torch_stage(frozen, device, precision)
