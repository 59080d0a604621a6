"""The box head, which classifies each region and moves its box."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from frcnn.model.networks.layers import conv, dense_predictor, normed
from frcnn.model.networks.lite.refiner import GRID, Refiner
from frcnn.model.spec import Spec


class BoxHead(nn.Module):
    """Gives (R, 1 + K) `logits`, background first, and (R, 4K) or (R, 4) `deltas`."""

    def __init__(self, spec: Spec, context_channels: int):
        super().__init__()
        shape, classes, side = spec.architecture, len(spec.classes), spec.pooling.size
        channels = (shape.channels, *shape.head_convs)
        widths = (channels[-1] * side**2, *shape.head_widths)
        groups = shape.norm_groups if shape.head_norm else None
        self.convs = nn.ModuleList(normed(conv(*pair, 3), groups) for pair in pairwise(channels))
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.scores = dense_predictor(widths[-1], 1 + classes)
        self.deltas = dense_predictor(widths[-1], 4 if shape.class_agnostic else 4 * classes)
        self.split_scores = shape.split_scores
        self.has_context = context_channels > 0
        self.refiner = Refiner(shape.channels, widths[-1]) if shape.refiner else None

        self.input_shapes: dict[str, tuple[int, ...]] = {"pooled": (-1, side, side, shape.channels)}
        """The arguments that `forward` needs. The size that varies, R, is given as -1."""
        if self.has_context:
            self.context_hidden = nn.Linear(context_channels, widths[1])
            self.context_scores = dense_predictor(context_channels, 1 + classes)
            self.input_shapes["context"] = (-1, context_channels)
        if self.refiner:
            self.input_shapes["patch"] = (-1, GRID, GRID, shape.channels)

    def forward(
        self, pooled: Tensor, context: Tensor | None = None, patch: Tensor | None = None
    ) -> dict[str, Tensor]:
        guess = self.first_guess(pooled, context)
        if self.refiner:
            refined: dict[str, Tensor] = self.refiner(patch, **guess)
            return refined
        return {"logits": guess["logits"], "deltas": guess["deltas"]}

    def first_guess(self, pooled: Tensor, context: Tensor | None = None) -> dict[str, Tensor]:
        """Give the `logits` and `deltas` before any refiner, and the last `hidden` layer."""
        x = pooled
        for layer in self.convs:
            x = layer(x.permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1)
        first, *rest = self.hidden
        x = first(x.flatten(1)[None])[0]  # OpenVINO quantises three axes faster than two.
        if self.has_context:
            x = x + self.context_hidden(context)
        x = x.relu()
        for layer in rest:
            x = layer(x).relu()
        logits = self.scores(x)
        if self.has_context:
            logits = logits + self.context_scores(context)
        if self.split_scores:
            logits = torch.cat([logits[:, :1], logits[:, 1:].log_softmax(1)], 1)
        return {"logits": logits, "deltas": self.deltas(x), "hidden": x}

    def class_predictors(self) -> list[nn.Linear]:
        """List the layers whose outputs belong to particular classes."""
        layers = [self.scores]
        if self.has_context:
            layers.append(self.context_scores)
        if self.deltas.out_features > 4:
            layers.append(self.deltas)
        return layers
