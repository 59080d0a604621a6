"""The backbone of `resnet50-lite`: DETR's ResNet-50 and encoder, frozen, then made narrower."""

import torch
from torch import Tensor, nn

from frcnn.model.networks.backbones.base import Backbone
from frcnn.model.networks.backbones.resnet import ResNet
from frcnn.model.networks.hints import Hint, hinted
from frcnn.model.networks.layers import conv
from frcnn.model.networks.lite.mixing_pyramid import MixingPyramid
from frcnn.model.networks.lite.transformer import WIDTH, EncoderLayer, sine_positions
from frcnn.model.spec import Architecture, ResNetShape

PUBLISHED = "trunk.backbone.detr"
"""Where in a `Network` the published weights go."""


class Detr(nn.Module):
    """The published part. Gives C3, C4, C5 and the encoder's map."""

    channels = (512, 1024, 2048, WIDTH)

    def __init__(self) -> None:
        super().__init__()
        self.resnet = ResNet(ResNetShape())
        self.embed = conv(2048, WIDTH, 1)
        self.encoder = nn.ModuleList(EncoderLayer() for _ in range(6))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        _, c3, c4, c5 = self.resnet(pixels)
        embedded = self.embed(c5)
        tokens, positions = embedded.flatten(2).transpose(1, 2), sine_positions(embedded)
        for layer in self.encoder:
            placed = tokens + positions
            tokens = layer(tokens, placed, placed, tokens)
        return [c3, c4, c5, tokens.transpose(1, 2).reshape(embedded.shape)]


class WhitenedDetr(Backbone):
    """Projects each of DETR's maps on its main principal components, at unit variance.

    The last of its three maps is C5 beside the encoder's map.
    """

    channels = (96, 256, 512 + WIDTH)
    strides = (8, 16, 32)
    context_levels = (1, 2)

    def __init__(self) -> None:
        super().__init__()
        self.detr = Detr()
        self.whiten = nn.ModuleList(
            conv(*sizes, 1) for sizes in zip(Detr.channels, (96, 256, 512, WIDTH), strict=True)
        )
        hinted(self.whiten[3], Hint.FLOAT)  # It reads the encoder's residual stream.

    def make_pyramid(self, shape: Architecture) -> MixingPyramid:
        return MixingPyramid(self.channels, shape.channels, shape.pyramid_attention)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return self.whitened(self.detr(pixels))

    def whitened(self, maps: list[Tensor]) -> list[Tensor]:
        """The rest of `forward`, given DETR's maps."""
        c3, c4, c5, encoded = (whiten(x) for whiten, x in zip(self.whiten, maps, strict=True))
        return [c3, c4, torch.cat([c5, encoded], 1)]
