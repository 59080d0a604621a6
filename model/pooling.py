"""RoI pooling: a fixed-size feature for each region, from channels-last maps."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from frcnn.model.boxes import sizes
from frcnn.model.networks.network import Maps
from frcnn.model.spec import Pooling, Spec

CONTEXT_POOLING = Pooling(size=1, samples=3)


def pool_regions(maps: Maps, input_boxes: Tensor, spec: Spec, masked: bool = False) -> list[Tensor]:
    """The box head's inputs: (R, S, S, C) from the features, then (R, C) from any context maps.

    With `masked`, no shape depends on the data: every map pools every region, shrunk to a point
    where it belongs to another map.
    """
    strides = spec.architecture.pooled_strides
    size, channels = spec.pooling.size, maps.features[0].shape[2]
    levels = pyramid_levels(input_boxes, strides)
    pooled = input_boxes.new_empty(len(input_boxes), size, size, channels)
    for level, (feature, stride) in enumerate(zip(maps.features, strides, strict=True)):
        if masked:
            own = (levels == level)[:, None]
            part = pool(feature, input_boxes * own / stride, spec.pooling)
            pooled = part.where(own[:, None, None], pooled)
        elif len(members := (levels == level).nonzero()[:, 0]):
            pooled[members] = pool(feature, input_boxes[members] / stride, spec.pooling)
    means = [
        pool(feature, input_boxes / stride, CONTEXT_POOLING).flatten(1)
        for feature, stride in zip(maps.context, spec.architecture.context_strides, strict=True)
    ]
    return [pooled, torch.cat(means, 1)] if means else [pooled]


def pyramid_levels(input_boxes: Tensor, strides: Sequence[int]) -> Tensor:
    """(R,) indices into `strides`: a 224-pixel box reads stride 16, one twice as large 32."""
    log_stride = (4 + (sizes(input_boxes).prod(1).sqrt() / 224).log2() + 1e-6).floor()
    finest, coarsest = (stride.bit_length() - 1 for stride in (strides[0], strides[-1]))
    return log_stride.clamp(finest, coarsest).long() - finest


def pool(feature: Tensor, cell_boxes: Tensor, pooling: Pooling) -> Tensor:
    """(R, S, S, C) from one (H, W, C) map, for (R, 4) boxes measured in its cells."""
    if pooling.method == "align" and feature.is_cpu:
        return _align_by_gather(feature, cell_boxes, pooling)
    arguments = (feature.permute(2, 0, 1)[None], [cell_boxes], pooling.size)
    pooled: Tensor = (
        ops.roi_pool(*arguments)
        if pooling.method == "max"
        else ops.roi_align(*arguments, sampling_ratio=pooling.samples, aligned=pooling.aligned)
    )
    return pooled.permute(0, 2, 3, 1)


def _align_by_gather(feature: Tensor, cell_boxes: Tensor, pooling: Pooling) -> Tensor:
    """RoIAlign as a weighted sum of the map's rows, which a CPU does far faster than its op."""
    height, width, channels = feature.shape
    starts = cell_boxes[:, :2] - 0.5 * pooling.aligned
    bins = sizes(cell_boxes).clamp(min=0 if pooling.aligned else 1) / pooling.size

    def gather(starts: Tensor, bins: Tensor, x_samples: int, y_samples: int) -> Tensor:
        x, x_weights = _taps(starts[:, 0], bins[:, 0], pooling.size, x_samples, width)
        y, y_weights = _taps(starts[:, 1], bins[:, 1], pooling.size, y_samples, height)
        cells = (y * width)[:, :, None, :, None] + x[:, None, :, None, :]
        weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
        taps = 4 * x_samples * y_samples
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
