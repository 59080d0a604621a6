"""The region proposal network and the box head."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from frcnn.model.networks.layers import conv
from frcnn.model.networks.lite.refiner import Refiner
from frcnn.model.spec import Spec


class RpnHead(nn.Module):
    """A (B, C, H, W) map to (B, A, H, W) objectness logits and (B, 4A, H, W) offsets."""

    def __init__(self, spec: Spec):
        super().__init__()
        shape, channels = spec.architecture, spec.architecture.channels
        self.anchors, self.softmax = spec.anchors.per_cell, shape.rpn_softmax
        self.convs = nn.ModuleList(conv(channels, channels, 3) for _ in range(shape.rpn_convs))
        self.scores = conv(channels, self.anchors * (2 if self.softmax else 1), 1)
        self.deltas = conv(channels, self.anchors * 4, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.convs:
            x = layer(x).relu()
        scores = self.scores(x)
        if self.softmax:  # Background channels first. Their softmax is this difference's sigmoid.
            scores = scores[:, self.anchors :] - scores[:, : self.anchors]
        return scores, self.deltas(x)


class BoxHead(nn.Module):
    """Pooled regions to (R, 1 + K) logits, background first, and (R, 4K) or (R, 4) offsets."""

    def __init__(self, spec: Spec, context_channels: Sequence[int]):
        super().__init__()
        shape, classes = spec.architecture, len(spec.classes)
        channels = (shape.channels, *shape.head_convs)
        widths = (channels[-1] * spec.pooling.size**2, *shape.head_widths)
        self.convs = nn.ModuleList(conv(*pair, 3) for pair in pairwise(channels))
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.scores = nn.Linear(widths[-1], 1 + classes)
        self.deltas = nn.Linear(widths[-1], 4 if shape.class_agnostic else 4 * classes)
        self.split_scores, self.has_context = shape.split_scores, bool(context_channels)
        if self.has_context:
            self.context_hidden = nn.Linear(sum(context_channels), widths[1])
            self.context_scores = nn.Linear(sum(context_channels), 1 + classes)
        self.refiner = Refiner(shape.channels, widths[-1]) if shape.refiner else None

    def forward(
        self, pooled: Tensor, context: Tensor | None = None, patch: Tensor | None = None
    ) -> list[Tensor]:
        """`pooled` is (R, S, S, C). Some models also take (R, C) `context`, and a `patch`."""
        hidden, *guess = self.first_guess(pooled, context)
        return self.refiner(patch, hidden, *guess) if self.refiner else guess

    def first_guess(self, pooled: Tensor, context: Tensor | None = None) -> list[Tensor]:
        """The last hidden layer, then the logits and offsets before any refiner."""
        x = pooled
        for layer in self.convs:
            x = layer(x.permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1)
        first, *rest = self.hidden
        x = first(x.flatten(1)[None])[0]  # OpenVINO rounds three axes to int8 faster than two.
        if self.has_context:
            x = x + self.context_hidden(context)
        x = x.relu()
        for layer in rest:
            x = layer(x).relu()
        scores = self.scores(x)
        if self.has_context:
            scores = scores + self.context_scores(context)
        if self.split_scores:
            scores = torch.cat([scores[:, :1], scores[:, 1:].log_softmax(1)], 1)
        return [x, scores, self.deltas(x)]
