"""RoI max pooling on a channels-last map, for CPUs. It has no gradient.

torchvision's CPU kernel uses one thread and no vectors, where this gathers whole cells.
"""

import torch
from torch import Tensor

CHUNK = 512
"""The bins that are taken at a time, so that the passes over them stay in the CPU's cache."""


def roi_pool(feature: Tensor, cell_boxes: Tensor, size: int) -> Tensor:
    """Pool (R, S, S, C) from one (H, W, C) map, for (R, 4) boxes measured in its cells.

    Any bin is covered by four blocks whose sides are powers of two, one in each corner.
    """
    height, width, channels = feature.shape
    cells = (cell_boxes.abs() + 0.5).floor() * cell_boxes.sign()
    x, x_level, x_empty = _blocks(cells[:, 0], cells[:, 2], size, width)
    y, y_level, y_empty = _blocks(cells[:, 1], cells[:, 3], size, height)
    table = _block_maxima(feature, int(y_level.max()) + 1, int(x_level.max()) + 1)
    rows = (y_level * table.shape[1] * height + y) * width
    columns = x_level * height * width + x
    corners = (rows[:, None, :, :, None] + columns[None, :, :, None, :]).view(4, -1)
    maxima, pooled = table.view(-1, channels), feature.new_empty(corners.shape[1], channels)
    for start in range(0, len(pooled), CHUNK):
        first, *others = corners[:, start : start + CHUNK]
        chunk = torch.index_select(maxima, 0, first, out=pooled[start : start + CHUNK])
        for corner in others:
            torch.maximum(chunk, maxima.index_select(0, corner), out=chunk)
    empty = (y_empty[:, :, None] | x_empty[:, None]).flatten().nonzero()[:, 0]
    return pooled.index_fill_(0, empty, 0).view(-1, size, size, channels)


def _blocks(first: Tensor, last: Tensor, size: int, cells: int) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: each bin's (2, R, S) block starts, their log2 length, and if it is empty."""
    edges = ((last - first + 1).clamp(min=1) / size)[:, None] * torch.arange(size + 1)
    starts = (edges[:, :-1].floor() + first[:, None]).clamp(0, cells).long()
    ends = (edges[:, 1:].ceil() + first[:, None]).clamp(0, cells).long()
    levels = (ends - starts).clamp(min=1).log2().long()
    return torch.stack([starts, ends - 2**levels]).clamp(0, cells - 1), levels, ends <= starts


def _block_maxima(feature: Tensor, y_levels: int, x_levels: int) -> Tensor:
    """At [i, j, y, x], the maximum of the 2^i × 2^j cells from (y, x), where those fit the map."""
    table = feature.new_empty(y_levels, x_levels, *feature.shape)
    table[0, 0] = feature
    for j in range(1, x_levels):
        half, below = 2 ** (j - 1), table[0, j - 1]
        torch.maximum(below[:, :-half], below[:, half:], out=table[0, j, :, :-half])
    for i in range(1, y_levels):
        half, below = 2 ** (i - 1), table[i - 1]
        torch.maximum(below[:, :-half], below[:, half:], out=table[i, :, :-half])
    return table
