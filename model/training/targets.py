"""Which anchors and regions answer for which true boxes."""

import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou

from frcnn.model.ops.boxes import sizes

NEGATIVE, IGNORED = -1, -2


def match_anchors(anchors: Tensor, boxes: Tensor, positive: float, negative: float) -> Tensor:
    """For each anchor, the index of its true box, or `NEGATIVE` or `IGNORED`.

    An anchor is positive if its IoU with a box is above `positive` or it is that box's best
    anchor, negative if every IoU is below `negative`, and otherwise ignored.
    """
    if not len(boxes):
        return torch.full((len(anchors),), NEGATIVE, device=anchors.device)
    iou = _iou_with_anchors(boxes, anchors)
    best_iou, best_box = iou.max(0)
    matches = torch.where(best_iou < negative, NEGATIVE, IGNORED)
    matches = torch.where(best_iou > positive, best_box, matches)
    matches[iou.argmax(1)] = torch.arange(len(boxes), device=anchors.device)
    return matches


def _iou_with_anchors(boxes: Tensor, anchors: Tensor) -> Tensor:
    """`box_iou`, with the many anchors along the last axis, which is several times faster."""
    left, top, right, bottom = anchors.T.contiguous()
    xmin, ymin, xmax, ymax = boxes.T[:, :, None]
    overlap = (right.minimum(xmax) - left.maximum(xmin)).clamp_(min=0)
    overlap *= (bottom.minimum(ymax) - top.maximum(ymin)).clamp_(min=0)
    union = box_area(boxes)[:, None] + box_area(anchors) - overlap
    iou: Tensor = overlap / union
    return iou


def inside_any(boxes: Tensor, areas: Tensor) -> Tensor:
    """Whether most of each box lies within one of `areas`."""
    corners = boxes[:, None, :2].maximum(areas[:, :2]), boxes[:, None, 2:].minimum(areas[:, 2:])
    overlap = (corners[1] - corners[0]).clamp(min=0).prod(2)
    return (overlap > 0.7 * sizes(boxes).prod(1, keepdim=True)).any(1)


def sample_regions(
    proposals: Tensor, boxes: Tensor, crowds: Tensor, count: int = 128, positive_share: float = 0.5
) -> tuple[Tensor, Tensor]:
    """Regions for the box head, positives first, and the true box of each positive.

    Jittered true boxes join the proposals, so that the head learns before the RPN has.
    """
    copies = boxes.repeat(2, 1)
    jitter = torch.randn_like(copies).clamp(-2, 2) * 0.1 * sizes(copies).repeat(1, 2)
    regions = torch.cat([proposals, copies + jitter])
    regions = regions[torch.randperm(len(regions), device=regions.device)]
    iou = torch.cat([box_iou(regions, boxes), regions.new_zeros(len(regions), 1)], 1)
    best_iou, best_box = iou.max(1)
    is_positive = best_iou >= 0.4
    positives = is_positive.nonzero()[: int(count * positive_share), 0]
    negatives = (~is_positive & ~inside_any(regions, crowds)).nonzero()[: count - len(positives), 0]
    return regions[torch.cat([positives, negatives])], best_box[positives]
