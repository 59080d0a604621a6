"""Box arithmetic, in whichever frame the boxes are given.

`inclusive` selects Caffe's convention, in which a box from 0 to 15 is 16 wide.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from frcnn.model.ops.devices import constant
from frcnn.model.spec import DeltaWeights

MAX_LOG_GROWTH = math.log(1000 / 16)
NMS_ROUNDS = 24


def sizes(boxes: Tensor, inclusive: bool = False) -> Tensor:
    """(…, 4) boxes to (…, 2) widths and heights."""
    return boxes[..., 2:] - boxes[..., :2] + inclusive


def encode(boxes: Tensor, anchors: Tensor, weights: DeltaWeights) -> Tensor:
    """The (R, 4) offsets `tx, ty, tw, th` that move each anchor onto its box."""
    box_size, anchor_size = sizes(boxes), sizes(anchors)
    shift = (boxes[:, :2] + box_size / 2 - anchors[:, :2] - anchor_size / 2) / anchor_size
    return torch.cat([shift, (box_size / anchor_size).log()], 1) * boxes.new_tensor(weights)


def decode(
    deltas: Tensor, anchors: Tensor, weights: DeltaWeights, inclusive: bool = False
) -> Tensor:
    """Move (R, 4) anchors by (R, 4) offsets."""
    deltas = deltas / constant(weights, deltas.device)
    size = sizes(anchors, inclusive)
    centre = anchors[:, :2] + size / 2 + deltas[:, :2] * size
    half = deltas[:, 2:].clamp(max=MAX_LOG_GROWTH).exp() * size / 2
    return torch.cat([centre - half, centre + half], 1)


def clip(boxes: Tensor, size: tuple[int, int] | Tensor, inclusive: bool = False) -> Tensor:
    """Cut (R, 4) boxes at the edges of a (height, width) frame."""
    limit = torch.as_tensor(size, device=boxes.device).flip(0).repeat(2) - int(inclusive)
    return boxes.clamp(min=0).minimum(limit)


GroupedNms = Callable[[Tensor, Tensor, float], Tensor]
"""From (R, 4) boxes, best first, their groups and an IoU threshold, to the rows that survive."""


def torchvision_nms(boxes: Tensor, groups: Tensor, iou_threshold: float) -> Tensor:
    """The `GroupedNms` for any device."""
    ranks = torch.arange(len(boxes), 0, -1, dtype=boxes.dtype, device=boxes.device)
    kept: Tensor = batched_nms(boxes, ranks, groups, iou_threshold)
    return kept


def nms(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor,
    iou_threshold: float,
    limit: int,
    inclusive: bool = False,
    kernel: GroupedNms = torchvision_nms,
) -> Tensor:
    """Indices of the best `limit` boxes that survive NMS within their group, best first.

    A box is only ever suppressed by a better one, so NMS over the best few gives an exact prefix
    of the whole answer. The prefix grows until it is long enough; most boxes are never compared.
    """
    boxes = _continuous(boxes, inclusive)
    order = scores.argsort(descending=True, stable=True)
    kept, done, count = order[:0], 0, 2 * limit
    while True:
        best = torch.cat([kept, order[done:count]])
        kept = best[kernel(boxes[best], groups[best], iou_threshold)]
        if len(kept) >= limit or count >= len(order):
            return kept[:limit]
        done, count = count, math.ceil(1.5 * count * limit / len(kept))


def nms_mask(
    boxes: Tensor, usable: Tensor, iou_threshold: float, inclusive: bool = False
) -> tuple[Tensor, Tensor]:
    """NMS in fixed shapes, within each row of (L, R, 4) boxes that are sorted best first.

    Each round keeps the boxes that no better box kept by the last round overlaps (Zheng et al.,
    2020). A round that changes nothing has the exact answer. Gives (L, R) flags, and whether the
    last round was one.
    """
    boxes = _continuous(boxes, inclusive)
    beats = (box_iou(boxes, boxes) > iou_threshold).triu(1).float()
    kept = usable
    for _ in range(NMS_ROUNDS):
        before, kept = kept, usable & ((kept[:, None].float() @ beats)[:, 0] == 0)
    return kept, (kept == before).all()


def _continuous(boxes: Tensor, inclusive: bool) -> Tensor:
    return boxes + constant((0, 0, 1, 1), boxes.device) if inclusive else boxes
