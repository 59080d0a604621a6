"""Other arrangements of a network's layers, which give the same values and suit OpenVINO better."""

import torch
from torch import Tensor, nn

from frcnn.model.networks.mobilenet import MobileNetV3
from frcnn.model.networks.network import channels_last

SLICE = 7 * 256
"""The inputs of one slice of a wide layer."""


class _Sliced(nn.Module):
    """A wide dense layer as a sum of narrow ones, whose operands stay in the CPU's cache."""

    def __init__(self, layer: nn.Linear):
        super().__init__()
        self.parts = nn.ModuleList()
        for weight in torch.split(layer.weight, SLICE, 1):
            part = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
            part.weight = nn.Parameter(weight.contiguous())
            self.parts.append(part)
        self.parts[0].bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        slices = torch.split(x, SLICE, -1)
        first, *rest = (part(inputs) for part, inputs in zip(self.parts, slices, strict=True))
        total: Tensor = sum(rest, first)
        return total


def slice_wide_layers(module: nn.Module) -> None:
    """Replace, in place, each layer that has more than four slices of inputs."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear) and layer.in_features > 4 * SLICE:
            module.set_submodule(name, _Sliced(layer))


class Front(nn.Module):
    """Takes the first blocks out of a MobileNet, which then reads this module's output.

    In a trained one they magnify bfloat16's errors, so they need a stage of their own.
    """

    channels = 24

    def __init__(self, backbone: MobileNetV3):
        super().__init__()
        self.layers, backbone.lower = backbone.lower[:5], backbone.lower[5:]

    def forward(self, pixels: Tensor) -> Tensor:
        return channels_last(self.layers(pixels.permute(0, 3, 1, 2)))
