"""What the box head reads: fixed-size features for each region, from the maps that suit it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from frcnn.model.networks.lite.refiner import GRID, MARGIN
from frcnn.model.networks.network import Maps
from frcnn.model.ops.boxes import sizes
from frcnn.model.ops.roi import pool
from frcnn.model.spec import Pooling, Spec

CONTEXT_POOLING = Pooling(size=1, samples=3)
PATCH_POOLING = Pooling(size=GRID, samples=1)


def pool_regions(maps: Maps, input_boxes: Tensor, spec: Spec, masked: bool = False) -> list[Tensor]:
    """All the box head's inputs."""
    inputs = pool_features(maps, input_boxes, spec, masked)
    return [*inputs, pool_patches(maps, input_boxes, spec)] if spec.architecture.refiner else inputs


def pool_patches(maps: Maps, input_boxes: Tensor, spec: Spec) -> Tensor:
    """The refiner's view of each region and its surroundings."""
    margins = MARGIN * sizes(input_boxes)
    patches = input_boxes + torch.cat([-margins, margins], 1)
    return pool(maps.features[0], patches / spec.architecture.strides[0], PATCH_POOLING)


def pool_features(
    maps: Maps, input_boxes: Tensor, spec: Spec, masked: bool = False
) -> list[Tensor]:
    """(R, S, S, C) from the features, then (R, C) from any context maps.

    With `masked`, no shape depends on the data: every map pools every region, shrunk to a point
    where it belongs to another map.
    """
    strides = spec.architecture.pooled_strides
    size, channels = spec.pooling.size, maps.features[0].shape[2]
    levels = pyramid_levels(input_boxes, strides)
    pooled = maps.features[0].new_empty(len(input_boxes), size, size, channels)
    for level, (feature, stride) in enumerate(zip(maps.features, strides, strict=True)):
        if masked:
            own = (levels == level)[:, None]
            part = pool(feature, input_boxes * own / stride, spec.pooling)
            pooled = part.where(own[:, None, None], pooled)
        elif len(members := (levels == level).nonzero()[:, 0]):
            part = pool(feature, input_boxes[members] / stride, spec.pooling)
            pooled = part if len(part) == len(pooled) else pooled.index_copy_(0, members, part)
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
