"""Non-maximum suppression: exact for one image, and in fixed shapes for a GPU."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from frcnn.model.ops.devices import constant

MASK_ROUNDS = 24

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
    """Give the indices of the best `limit` boxes that survive NMS within their group, best first.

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
        survival_rate = len(kept) / count
        done, count = count, math.ceil(1.5 * limit / survival_rate)  # Half as many again, to spare.


def nms_mask(
    boxes: Tensor, usable: Tensor, iou_threshold: float, inclusive: bool = False
) -> tuple[Tensor, Tensor]:
    """Run NMS in fixed shapes, within each row of (…, R, 4) boxes that are sorted best first.

    Each round keeps the boxes that no better box kept by the last round overlaps (Zheng et al.,
    2020). A round that changes nothing has the exact answer. Gives (…, R) flags of the kept boxes,
    and for each row whether its last round was such a one.
    """
    boxes = _continuous(boxes, inclusive)
    suppresses = (box_iou(boxes, boxes) > iou_threshold).triu(1).float()
    kept = usable
    for _ in range(MASK_ROUNDS):
        suppressors = (kept[..., None, :].float() @ suppresses)[..., 0, :]
        before, kept = kept, usable & (suppressors == 0)
    return kept, (kept == before).all(-1)


def _continuous(boxes: Tensor, inclusive: bool) -> Tensor:
    return boxes + constant((0, 0, 1, 1), boxes.device) if inclusive else boxes
