"""Anchors, in input pixels."""

from functools import cache

import torch
from torch import Tensor

from frcnn.model.ops.devices import CPU
from frcnn.model.spec import Anchors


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
