"""The feature pyramid of `resnet50-lite`."""

from collections.abc import Sequence

from torch import Tensor, nn

from frcnn.model.networks.layers import conv
from frcnn.model.networks.pyramid import Pyramid


class MixingPyramid(Pyramid):
    """A pyramid that first passes the top map through two wider, non-linear layers."""

    def __init__(self, inputs: Sequence[int], channels: int, width: int = 256):
        super().__init__([*inputs[:-1], width], channels)
        self.mix = nn.Sequential(
            conv(inputs[-1], width, 1), nn.ReLU(), conv(width, width, 3), nn.ReLU()
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return super().forward([*maps[:-1], self.mix(maps[-1])])
