"""A second pass of the box head, over the likeliest regions at the places that it gave them.

The head places a box best, and scores it best, from a region that nearly fits already.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from frcnn.model.ops.boxes import compose, decode
from frcnn.model.pipeline.proposals import SPARE, Proposed
from frcnn.model.spec import Spec

Judge = Callable[[Tensor], Mapping[str, Tensor]]
"""Pools (B, R, 4) boxes and runs the box head. Its outputs last only until its next call."""


def look_again(
    first: Mapping[str, Tensor], proposed: Proposed, spec: Spec, judge: Judge
) -> dict[str, Tensor]:
    """Improve the `first` verdicts. The deltas that result still start from the proposals."""
    weights = spec.postprocess.delta_weights
    logits, deltas = _by_image(first, len(proposed.boxes))
    background = logits.softmax(2)[..., 0].masked_fill(proposed.objectness == SPARE, torch.inf)
    count = min(spec.proposals.second_look, background.shape[1])
    rows = background.topk(count, largest=False).indices[..., None]
    boxes, first_logits, first_deltas = (
        x.take_along_dim(rows, 1) for x in (proposed.boxes, logits, deltas)
    )

    second_logits, second_deltas = _by_image(judge(decode(first_deltas, boxes, weights)), len(rows))
    mean_logits = (first_logits + second_logits) / 2
    both_moves = compose(first_deltas, second_deltas, weights)
    return {
        "logits": logits.scatter(1, rows.expand_as(mean_logits), mean_logits).flatten(0, 1),
        "deltas": deltas.scatter(1, rows.expand_as(both_moves), both_moves).flatten(0, 1),
    }


def _by_image(verdicts: Mapping[str, Tensor], images: int) -> list[Tensor]:
    """Copy the logits and deltas, as (B, R, …) floats."""
    copies = (verdicts[name].to(torch.float32, copy=True) for name in ("logits", "deltas"))
    return [torch.unflatten(x, 0, (images, -1)) for x in copies]
