"""RoIAlign and RoI max pooling on one channels-last map.

torchvision's CPU kernels use one thread and no vectors, so there both are gathers of whole cells.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from frcnn.model.ops.boxes import sizes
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


class _Taps(NamedTuple):
    """Along one axis, the (R, S, I) cells that each bin reads, and their weights."""

    cells: Tensor
    weights: Tensor

    def merged(self) -> "_Taps":
        """Samples at most a cell apart share their cells, so n of them need only n + 1 taps."""
        first, count = self.cells[:, :, :1], self.cells.shape[2] // 2 + 1
        places = (self.cells - first).clamp(max=count - 1).long()
        weights = torch.zeros(*first.shape[:2], count).scatter_add_(2, places, self.weights)
        cells = first + torch.arange(count, dtype=first.dtype)
        return _Taps(cells.clamp(max=self.cells.max()), weights)

    def take(self, regions: Tensor, count: int) -> "_Taps":
        """The first `count` taps of some regions."""
        return _Taps(*(x[:, :, :count].index_select(0, regions) for x in self))


def _align_by_gather(feature: Tensor, cell_boxes: Tensor, pooling: Pooling) -> Tensor:
    """RoIAlign as a weighted sum of the map's rows."""
    height, width, channels = feature.shape
    starts = cell_boxes[:, :2] - 0.5 * pooling.aligned
    bins = sizes(cell_boxes).clamp(min=0 if pooling.aligned else 1) / pooling.size
    samples = torch.full((1, 2), pooling.samples) if pooling.samples else bins.ceil()
    x = _taps(starts[:, 0], bins[:, 0], samples[:, 0], pooling.size, width)
    y = _taps(starts[:, 1], bins[:, 1], samples[:, 1], pooling.size, height)
    if pooling.samples:
        return _gather(feature, x, y)

    # Each gather has a fixed cost, so regions go in a few groups, padded with taps of no weight.
    x, y, counts = x.merged(), y.merged(), 2 ** samples.clamp(min=2).log2().ceil().long() + 1
    pooled = feature.new_empty(len(bins), pooling.size, pooling.size, channels)
    for across, down in set(map(tuple, counts.tolist())):
        members = ((counts[:, 0] == across) & (counts[:, 1] == down)).nonzero()[:, 0]
        part = _gather(feature, x.take(members, across), y.take(members, down))
        pooled.index_copy_(0, members, part)
    return pooled


def _taps(starts: Tensor, bins: Tensor, samples: Tensor, size: int, cells: int) -> _Taps:
    """Two taps a sample. One up to a cell outside the map reads the edge; further out is zero."""
    starts, bins, samples = (x[:, None, None] for x in (starts, bins, samples))
    divisor = samples.clamp(min=1)
    slots = torch.arange(int(divisor.max()))
    points = starts + bins * (torch.arange(size)[:, None] + (slots + 0.5) / divisor)
    share = ((points >= -1) & (points <= cells)) * ((slots < samples) / divisor)
    points = points.clamp(0, cells - 1)
    below, fraction = points.int(), points.frac()
    indices = torch.cat([below, (below + 1).clamp(max=cells - 1)], 2)
    return _Taps(indices, torch.cat([(1 - fraction) * share, fraction * share], 2))


def _gather(feature: Tensor, x: _Taps, y: _Taps) -> Tensor:
    cells = torch.add(*_pairs(y.cells * feature.shape[1], x.cells))
    weights = torch.mul(*_pairs(y.weights, x.weights)).to(feature.dtype)
    sums = functional.embedding_bag(
        cells.flatten(0, 2),
        feature.flatten(0, 1),
        per_sample_weights=weights.flatten(0, 2),
        mode="sum",
    )
    return sums.view(*cells.shape[:3], feature.shape[2])


def _pairs(y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """(R, S, I) and (R, S, J), to broadcast as (R, S, S, I × J). A long last axis vectorises."""
    return y.repeat_interleave(x.shape[2], 2)[:, :, None], x.repeat(1, 1, y.shape[2])[:, None]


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
