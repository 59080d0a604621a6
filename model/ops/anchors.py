"""Anchors, in input pixels, and which of them answer for which true boxes."""

from functools import cache

import torch
from torch import Tensor
from torchvision.ops import box_area

from frcnn.model.ops.devices import CPU
from frcnn.model.spec import Anchors

NEGATIVE, IGNORED = -1, -2


@cache
def base_anchors(anchors: Anchors, level: int, stride: int, device: torch.device = CPU) -> Tensor:
    """The (A, 4) anchors of a map's first cell, in the order of the RPN's channels."""
    sizes, ratios = torch.tensor(anchors.sizes[level]), torch.tensor(anchors.ratios_at(level))
    root = ratios.sqrt()
    shapes = torch.stack([1 / root, root], 1)
    centre = anchors.offset * stride
    match anchors.style:
        case "exact":
            half = sizes[:, None, None] * shapes / 2
        case "mmdetection":
            half = shapes[:, None] * sizes[:, None] / 2
        case "torchvision":
            half = (shapes[:, None] * sizes[:, None] / 2).round()
        case "caffe":  # One cell is reshaped in whole pixels, then enlarged.
            widths = (stride / root).round()
            cells = torch.stack([widths, (widths * ratios).round()], 1)
            half = (cells[:, None] * sizes[:, None] / stride - 1) / 2
            centre += (stride - 1) / 2
    return torch.cat([centre - half, centre + half], 2).reshape(-1, 4).to(device)


def anchors_at(
    indices: Tensor,
    anchors: Anchors,
    level: int,
    stride: int,
    map_size: tuple[int, int],
    padded_size: tuple[int, int],
) -> Tensor:
    """Give the (…, 4) anchors at flat `indices` into an (H, W, A) map. No others are built."""
    stride_y = stride_x = stride
    if anchors.style == "torchvision":  # 800 pixels over 13 cells is 61, not 64.
        stride_y, stride_x = padded_size[0] // map_size[0], padded_size[1] // map_size[1]
    base = base_anchors(anchors, level, stride, indices.device)
    cells = indices // len(base)
    x = cells % map_size[1] * stride_x
    y = cells // map_size[1] * stride_y
    return base[indices % len(base)] + torch.stack([x, y, x, y], -1)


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
