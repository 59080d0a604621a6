"""The feature pyramid of `resnet50-lite`."""

from collections.abc import Sequence

from torch import Tensor, nn

from frcnn.model.networks.layers import conv
from frcnn.model.networks.lite.survey import Survey
from frcnn.model.networks.lite.transformer import WIDTH
from frcnn.model.networks.pyramid import Pyramid


class MixingPyramid(Pyramid):
    """A pyramid that first passes the top map through two wider, non-linear layers.

    The top map's last channels are the encoder's. With `attention`, both layers survey them.
    """

    def __init__(self, inputs: Sequence[int], channels: int, attention: bool):
        super().__init__([*inputs[:-1], WIDTH], channels)
        self.mix = nn.Sequential(
            conv(inputs[-1], WIDTH, 1), nn.ReLU(), conv(WIDTH, WIDTH, 3), nn.ReLU()
        )
        self.surveys = nn.ModuleList(Survey() for _ in range(2 if attention else 0))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        *finer, top = maps
        if not self.surveys:
            return super().forward([*finer, self.mix(top)])
        encoded = top[:, -WIDTH:]
        for layer, survey in zip((self.mix[0], self.mix[2]), self.surveys, strict=True):
            mixed = layer(top)
            top = (mixed + survey(mixed, encoded)).relu()
        return super().forward([*finer, top])
