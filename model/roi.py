"""RoIAlign and RoI max pooling on one channels-last map.

torchvision's CPU kernels use one thread and no vectors, so there both are gathers of whole cells.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from frcnn.model.boxes import sizes
from frcnn.model.spec import Pooling

CHUNK = 512
"""The bins that max pooling takes at a time, so that its passes stay in the CPU's cache."""


def pool(feature: Tensor, cell_boxes: Tensor, pooling: Pooling) -> Tensor:
    """(R, S, S, C) from one (H, W, C) map, for (R, 4) boxes measured in its cells."""
    if pooling.method == "align" and feature.is_cpu:
        return _align_by_gather(feature, cell_boxes, pooling)
    if feature.is_cpu and not feature.requires_grad:
        return _max_by_gather(feature, cell_boxes, pooling.size)
    arguments = (feature.permute(2, 0, 1)[None], [cell_boxes], pooling.size)
    pooled: Tensor = (
        ops.roi_pool(*arguments)
        if pooling.method == "max"
        else ops.roi_align(*arguments, sampling_ratio=pooling.samples, aligned=pooling.aligned)
    )
    return pooled.permute(0, 2, 3, 1)


def _align_by_gather(feature: Tensor, cell_boxes: Tensor, pooling: Pooling) -> Tensor:
    """RoIAlign as a weighted sum of the map's rows."""
    height, width, channels = feature.shape
    starts = cell_boxes[:, :2] - 0.5 * pooling.aligned
    bins = sizes(cell_boxes).clamp(min=0 if pooling.aligned else 1) / pooling.size

    def gather(starts: Tensor, bins: Tensor, x_samples: int, y_samples: int) -> Tensor:
        x, x_weights = _taps(starts[:, 0], bins[:, 0], pooling.size, x_samples, width)
        y, y_weights = _taps(starts[:, 1], bins[:, 1], pooling.size, y_samples, height)
        cells = torch.add(*_pairs(y * width, x))
        weights = torch.mul(*_pairs(y_weights, x_weights)).to(feature.dtype)
        taps = cells.shape[3]
        return functional.embedding_bag(
            cells.reshape(-1, taps),
            feature.reshape(-1, channels),
            per_sample_weights=weights.reshape(-1, taps),
            mode="sum",
        ).view(-1, pooling.size, pooling.size, channels)

    if pooling.samples:
        return gather(starts, bins, pooling.samples, pooling.samples)
    samples = bins.ceil().clamp(min=1).long()
    pooled = feature.new_empty(len(bins), pooling.size, pooling.size, channels)
    for grid in set(map(tuple, samples.tolist())):
        members = (samples == samples.new_tensor(grid)).all(1)
        pooled[members] = gather(starts[members], bins[members], *grid)
    return pooled


def _pairs(y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """(R, S, I) and (R, S, J), to broadcast as (R, S, S, I × J). A long last axis vectorises."""
    return y.repeat_interleave(x.shape[2], 2)[:, :, None], x.repeat(1, 1, y.shape[2])[:, None]


def _taps(
    starts: Tensor, bins: Tensor, size: int, samples: int, cells: int
) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells that each bin reads and their weights: (R, S, 2 × samples).

    A sample up to one cell outside the map takes the edge's value; one further out is zero.
    """
    steps = (torch.arange(size * samples) + 0.5) / samples
    points = starts[:, None] + bins[:, None] * steps
    share = ((points >= -1) & (points <= cells)) / samples
    points = points.clamp(0, cells - 1)
    below, fraction = points.int(), points.frac()
    indices = torch.stack([below, (below + 1).clamp(max=cells - 1)], 2)
    weights = torch.stack([(1 - fraction) * share, fraction * share], 2)
    return indices.view(-1, size, 2 * samples), weights.view(-1, size, 2 * samples)


def _max_by_gather(feature: Tensor, cell_boxes: Tensor, size: int) -> Tensor:
    """Any bin is covered by four blocks whose sides are powers of two, one in each corner."""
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
        half, below = 1 << (j - 1), table[0, j - 1]
        torch.maximum(below[:, :-half], below[:, half:], out=table[0, j, :, :-half])
    for i in range(1, y_levels):
        half, below = 1 << (i - 1), table[i - 1]
        torch.maximum(below[:, :-half], below[:, half:], out=table[i, :, :-half])
    return table
