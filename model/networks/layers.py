"""Building blocks that the networks share."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from frcnn.model.networks.hints import Hint, hinted


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A convolution padded so that only its stride changes the map's size."""
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, groups=groups)


def normed(layer: nn.Conv2d, groups: int | None) -> nn.Module:
    """Follow a convolution by group norm, unless `groups` is None."""
    if groups is None:
        return layer
    norm = nn.GroupNorm(groups, layer.out_channels)
    return hinted(nn.Sequential(OrderedDict(conv=layer, norm=norm)), Hint.FLOAT)


class Affine(nn.Module):
    """What is left of a batch norm that has no convolution before it to be folded into."""

    def __init__(self, channels: int):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight + self.bias


def dense_predictor(inputs: int, outputs: int) -> nn.Linear:
    """A last layer. It costs little and would lose most in int8, so it stays in floats."""
    return hinted(nn.Linear(inputs, outputs), Hint.PREDICTOR | Hint.FLOAT)
