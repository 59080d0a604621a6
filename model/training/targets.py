"""Which regions answer for which true boxes."""

import torch
from torch import Tensor
from torchvision.ops import box_iou

from frcnn.model.ops.boxes import sizes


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
