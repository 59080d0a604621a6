"""The layers of DETR's transformer."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from frcnn.model.networks.hints import Hint, hinted

WIDTH = 256
HEADS = 8


def sine_positions(feature: Tensor) -> Tensor:
    """DETR's (1, H × W, 256) position code for a (B, C, H, W) map: rows, then columns."""
    ones, half = torch.ones_like(feature[0, 0]), WIDTH // 2
    rows = functional.pad(_axis_code(ones[:, 0]), (0, half))
    columns = functional.pad(_axis_code(ones[0]), (half, 0))
    return (rows[:, None] + columns).reshape(1, -1, WIDTH)


def _axis_code(ones: Tensor) -> Tensor:
    """Give (L, 128) sines and cosines, in turn, for an axis that is given as L ones."""
    counts = ones.cumsum(0)
    angles = 2 * math.pi * counts / counts[-1:]
    steps = torch.arange(WIDTH // 4, device=ones.device) / (WIDTH // 4)
    phases = angles[:, None] / torch.pow(10_000, steps)
    return torch.stack([phases.sin(), phases.cos()], 2).flatten(1)


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Multi-head attention on (B, T, 256) tokens that have been projected already."""
    query, key, value = (
        x.reshape(x.shape[0], -1, HEADS, WIDTH // HEADS).transpose(1, 2)
        for x in (query, key, value)
    )
    return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


class Attention(nn.Module):
    """Adds to each of the (B, T, 256) `tokens` what its query finds, and normalises."""

    def __init__(self) -> None:
        super().__init__()
        # These cost little, and would lose much in int8.
        projections = (hinted(nn.Linear(WIDTH, WIDTH), Hint.FLOAT) for _ in range(4))
        self.query, self.key, self.value, self.output = projections
        self.attention_norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        found = attend(self.query(queries), self.key(keys), self.value(values))
        result: Tensor = self.attention_norm(tokens + self.output(found))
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
