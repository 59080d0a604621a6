"""The backbone of `resnet50-lite`: DETR's ResNet-50 and encoder, frozen, then made narrower."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from frcnn.model.networks.backbones.base import Backbone
from frcnn.model.networks.backbones.resnet import ResNet
from frcnn.model.networks.hints import Hint, hinted
from frcnn.model.networks.layers import conv
from frcnn.model.networks.lite.mixing_pyramid import MixingPyramid
from frcnn.model.spec import Architecture, ResNetShape

PUBLISHED = "trunk.backbone.detr"
"""Where in a `Network` the published weights go."""
WIDTH = 256
HEADS = 8


def sine_positions(feature: Tensor) -> Tensor:
    """DETR's (1, H × W, 256) position code for a (B, C, H, W) map: rows, then columns."""
    ones = torch.ones_like(feature[:1, 0])
    counts = [ones.cumsum(1), ones.cumsum(2)]
    angles = torch.stack([2 * math.pi * count / count[:, -1:, -1:] for count in counts], 3)
    steps = torch.arange(WIDTH // 4, device=feature.device) / (WIDTH // 4)
    phases = angles[..., None] / torch.pow(10_000, steps)
    return torch.stack([phases.sin(), phases.cos()], 5).reshape(1, -1, WIDTH)


torch.fx.wrap("sine_positions")


class Attention(nn.Module):
    """Adds to each of the (B, T, 256) `tokens` what its query finds, and normalises."""

    def __init__(self) -> None:
        super().__init__()
        # These cost little, and would lose much in int8.
        projections = (hinted(nn.Linear(WIDTH, WIDTH), Hint.FLOAT) for _ in range(4))
        self.query, self.key, self.value, self.output = projections
        self.attention_norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        query, key, value = (
            x.reshape(x.shape[0], -1, HEADS, WIDTH // HEADS).transpose(1, 2)
            for x in (self.query(queries), self.key(keys), self.value(values))
        )
        found = functional.scaled_dot_product_attention(query, key, value)
        result: Tensor = self.attention_norm(tokens + self.output(found.transpose(1, 2).flatten(2)))
        return result


class EncoderLayer(Attention):
    """Attention, then a two-layer perceptron."""

    def __init__(self) -> None:
        super().__init__()
        self.expand, self.contract = nn.Linear(WIDTH, 2048), nn.Linear(2048, WIDTH)
        self.final_norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        tokens = super().forward(tokens, queries, keys, values)
        encoded: Tensor = self.final_norm(tokens + self.contract(self.expand(tokens).relu()))
        return encoded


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
        return MixingPyramid(self.channels, shape.channels)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return self.whitened(self.detr(pixels))

    def whitened(self, maps: list[Tensor]) -> list[Tensor]:
        """The rest of `forward`, given DETR's maps."""
        c3, c4, c5, encoded = (whiten(x) for whiten, x in zip(self.whiten, maps, strict=True))
        return [c3, c4, torch.cat([c5, encoded], 1)]
