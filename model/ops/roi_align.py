"""RoIAlign as a weighted gather from channels-last maps.

torchvision's CPU kernel uses one thread and no vectors, and its GPU kernel reads one map at a time.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from frcnn.model.ops.boxes import sizes
from frcnn.model.ops.devices import constant
from frcnn.model.spec import Pooling


class _Taps(NamedTuple):
    """Along one axis, the (R, S, I) cells that each bin reads, and their weights."""

    cells: Tensor
    weights: Tensor

    def merged(self) -> "_Taps":
        """Samples at most a cell apart share their cells, so n of them need only n + 1 taps."""
        first = self.cells[:, :, :1]
        count = self.cells.shape[2] // 2 + 1
        places = (self.cells - first).clamp(max=count - 1).long()
        weights = torch.zeros(*first.shape[:2], count).scatter_add_(2, places, self.weights)
        cells = first + torch.arange(count, dtype=first.dtype)
        return _Taps(cells.clamp(max=self.cells.max()), weights)

    def take(self, regions: Tensor, count: int) -> "_Taps":
        """Keep the first `count` taps of some regions."""
        return _Taps(*(x[:, :, :count].index_select(0, regions) for x in self))


def roi_align(feature: Tensor, cell_boxes: Tensor, pooling: Pooling) -> Tensor:
    """Pool (R, S, S, C) from one (H, W, C) map, for (R, 4) boxes measured in its cells."""
    height, width, channels = feature.shape
    table = feature.flatten(0, 1)
    if pooling.samples:
        x, y = _taps(cell_boxes, constant((width, height), feature.device)[None], pooling)
        return _gather(table, x, y._replace(cells=y.cells * width))

    samples = _bin_sizes(cell_boxes, pooling).ceil()
    x, y = _taps(cell_boxes, torch.tensor([[width, height]]), pooling, samples)
    x, y = x.merged(), y.merged()
    y = y._replace(cells=y.cells * width)
    # Each gather has a fixed cost, so regions go in a few groups, padded with taps of no weight.
    padded_samples = 2 ** samples.clamp(min=2).log2().ceil().long()
    tap_counts = padded_samples + 1
    pooled = feature.new_empty(len(cell_boxes), pooling.size, pooling.size, channels)
    for across, down in set(map(tuple, tap_counts.tolist())):
        members = ((tap_counts[:, 0] == across) & (tap_counts[:, 1] == down)).nonzero()[:, 0]
        part = _gather(table, x.take(members, across), y.take(members, down))
        pooled.index_copy_(0, members, part)
    return pooled


def roi_align_levels(
    features: Sequence[Tensor], cell_boxes: Tensor, levels: Tensor, pooling: Pooling
) -> Tensor:
    """Pool (B × R, S, S, C) from several (B, H, W, C) maps, in one gather of a fixed shape.

    Each of the (B, R, 4) boxes is measured in the cells of the map that (B, R) `levels` names.
    `pooling.samples` must not be adaptive.
    """
    device = cell_boxes.device
    table = torch.cat([feature.flatten(0, 2) for feature in features])
    row_counts = [feature.shape[:3].numel() for feature in features]
    level_starts = tuple(accumulate(row_counts[:-1], initial=0))

    def of_level(values: Sequence[int]) -> Tensor:
        return constant(tuple(values), device, torch.int32)[levels]

    heights = of_level([feature.shape[1] for feature in features])
    widths = of_level([feature.shape[2] for feature in features])
    images = torch.arange(len(cell_boxes), dtype=torch.int32, device=device)[:, None]
    map_starts = of_level(level_starts) + images * heights * widths
    map_sizes = torch.stack([widths, heights], 2)
    x, y = _taps(cell_boxes.flatten(0, 1), map_sizes.flatten(0, 1), pooling)
    rows = map_starts.view(-1, 1, 1) + y.cells * widths.view(-1, 1, 1)
    return _gather(table, x, y._replace(cells=rows))


def _bin_sizes(cell_boxes: Tensor, pooling: Pooling) -> Tensor:
    return sizes(cell_boxes).clamp(min=0 if pooling.aligned else 1) / pooling.size


def _taps(
    cell_boxes: Tensor, map_sizes: Tensor, pooling: Pooling, samples: Tensor | None = None
) -> tuple[_Taps, _Taps]:
    """Give the taps along x and along y: two for each sample.

    `map_sizes` holds widths and heights, and `samples` any adaptive counts, both as (R, 2). A
    sample up to one cell outside the map reads its edge, and one further out reads zero.
    """
    device = cell_boxes.device
    if samples is None:
        samples, most_samples = constant((pooling.samples,) * 2, device)[None], pooling.samples
    else:
        most_samples = max(1, int(samples.max()))
    starts = cell_boxes[:, :2] - 0.5 * pooling.aligned
    # The axes are now: x or y, region, bin, sample.
    starts, bins, samples, limits = (
        x.T[:, :, None, None] for x in (starts, _bin_sizes(cell_boxes, pooling), samples, map_sizes)
    )
    divisor = samples.clamp(min=1)
    slots = torch.arange(most_samples, device=device)
    bin_numbers = torch.arange(pooling.size, device=device)[:, None]
    points = starts + bins * (bin_numbers + (slots + 0.5) / divisor)
    share = ((points >= -1) & (points <= limits)) * ((slots < samples) / divisor)

    last_cells = (limits - 1).int()
    points = points.nan_to_num().clamp(min=0).minimum(last_cells)
    below, fraction = points.int(), points.frac()
    cells = torch.cat([below, (below + 1).minimum(last_cells)], 3)
    weights = torch.cat([(1 - fraction) * share, fraction * share], 3)
    return _Taps(cells[0], weights[0]), _Taps(cells[1], weights[1])


def _gather(table: Tensor, x: _Taps, y: _Taps) -> Tensor:
    """Sum the rows of a (cells, C) table. The cells of `y` are where its map rows start."""
    cells = torch.add(*_pairs(y.cells, x.cells))
    weights = torch.mul(*_pairs(y.weights, x.weights)).to(table.dtype)
    sums = functional.embedding_bag(
        cells.flatten(0, 2), table, per_sample_weights=weights.flatten(0, 2), mode="sum"
    )
    return sums.view(*cells.shape[:3], table.shape[1])


def _pairs(y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Make (R, S, I) and (R, S, J) broadcast as (R, S, S, I × J). A long last axis vectorises."""
    return y.repeat_interleave(x.shape[2], 2)[:, :, None], x.repeat(1, 1, y.shape[2])[:, None]
