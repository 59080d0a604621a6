"""What the box head reads: fixed-size features for each region, from the maps that suit it."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torchvision import ops

from frcnn.model.networks.lite.refiner import GRID, MARGIN
from frcnn.model.networks.maps import FeatureMap, Maps
from frcnn.model.ops.boxes import sizes
from frcnn.model.ops.devices import constant
from frcnn.model.ops.roi_align import roi_align, roi_align_levels
from frcnn.model.ops.roi_pool import roi_pool
from frcnn.model.spec import Pooling, Spec

CONTEXT_POOLING = Pooling(size=1, samples=3)
PATCH_POOLING = Pooling(size=GRID, samples=1)
CANONICAL_LOG_STRIDE = 4
"""A box of the spec's `canonical_side` reads the map at stride 16."""
SMALL_PYRAMID_BYTES = 4_000_000
"""Up to this size, joining the maps for one gather takes less time than a gather from each."""

Pooler = Callable[[Sequence[FeatureMap], Tensor, Pooling], Tensor]
"""Pools (B × R, S, S, C) for (B, R, 4) boxes in input pixels, each from the map that suits it."""


def pool_level_by_level(
    maps: Sequence[FeatureMap], input_boxes: Tensor, pooling: Pooling
) -> Tensor:
    """The `Pooler` for a batch of one image. It goes by level, so it copies no large map."""
    (boxes,) = input_boxes
    if len(maps) == 1:
        return _pool_one_map(maps[0].values, boxes / maps[0].stride, pooling)
    is_small = sum(values.nbytes for values, _ in maps) <= SMALL_PYRAMID_BYTES
    if is_small and _is_one_gather(pooling):
        return pool_fixed(maps, input_boxes, pooling)
    levels = pyramid_levels(boxes, maps, pooling)
    finest = maps[0].values
    allocate = finest.new_zeros if _skips_a_stride(maps) else finest.new_empty
    pooled = allocate(len(boxes), pooling.size, pooling.size, finest.shape[3])
    for level, (values, stride) in enumerate(maps):
        members = (levels == level).nonzero()[:, 0]
        if len(members) == len(boxes):
            return _pool_one_map(values, boxes / stride, pooling)
        if len(members):
            pooled.index_copy_(0, members, _pool_one_map(values, boxes[members] / stride, pooling))
    return pooled


def pool_fixed(maps: Sequence[FeatureMap], input_boxes: Tensor, pooling: Pooling) -> Tensor:
    """The `Pooler` in which no shape depends on the data."""
    levels = pyramid_levels(input_boxes, maps, pooling)
    if not _skips_a_stride(maps):
        return _pool_at_levels(maps, input_boxes, levels, pooling)
    pooled = _pool_at_levels(maps, input_boxes, levels.clamp(max=len(maps) - 1), pooling)
    return pooled * (levels < len(maps)).view(-1, 1, 1, 1)


def _is_one_gather(pooling: Pooling) -> bool:
    """Whether every bin reads the same number of cells, whatever its size."""
    return pooling.method == "align" and pooling.samples > 0


def _skips_a_stride(maps: Sequence[FeatureMap]) -> bool:
    """Then large regions get a level that has no map, and torchvision trains on zeros for them."""
    return maps[-1].stride >= maps[0].stride * int(2 ** len(maps))


def _pool_at_levels(
    maps: Sequence[FeatureMap], input_boxes: Tensor, levels: Tensor, pooling: Pooling
) -> Tensor:
    strides = constant(tuple(stride for _, stride in maps), input_boxes.device)
    cell_boxes = input_boxes / strides[levels][..., None]
    if _is_one_gather(pooling):
        return roi_align_levels([values for values, _ in maps], cell_boxes, levels, pooling)

    # Here the cells that a bin reads depend on its size, which needs torchvision's kernels. They
    # take one map, so on the other maps a region is shrunk to a point, which reads next to nothing.
    pooled = None
    for level, (values, _) in enumerate(maps):
        own = (levels == level)[..., None]
        part = _pool_by_torchvision(values, cell_boxes * own, pooling)
        pooled = part if pooled is None else part.where(own.view(-1, 1, 1, 1), pooled)
    assert pooled is not None
    return pooled


def pool_regions(
    maps: Maps, input_boxes: Tensor, spec: Spec, pooler: Pooler = pool_level_by_level
) -> dict[str, Tensor]:
    """Give all the box head's inputs for (B, R, 4) boxes."""
    inputs = pool_features(maps, input_boxes, spec, pooler)
    if spec.architecture.refiner:
        inputs["patch"] = pool_patches(maps, input_boxes, pooler)
    return inputs


def pool_features(
    maps: Maps, input_boxes: Tensor, spec: Spec, pooler: Pooler = pool_level_by_level
) -> dict[str, Tensor]:
    """Give (B × R, S, S, C) `pooled` features and, from any context maps, (B × R, C) `context`."""
    inputs = {"pooled": pooler(maps.features, input_boxes, spec.pooling)}
    if maps.context:
        means = [pooler([x], input_boxes, CONTEXT_POOLING).flatten(1) for x in maps.context]
        inputs["context"] = torch.cat(means, 1)
    return inputs


def pool_patches(maps: Maps, input_boxes: Tensor, pooler: Pooler = pool_level_by_level) -> Tensor:
    """Give the refiner's view of each region and its surroundings, from the finest map."""
    margins = MARGIN * sizes(input_boxes)
    patches = input_boxes + torch.cat([-margins, margins], 2)
    return pooler(maps.features[:1], patches, PATCH_POOLING)


def pyramid_levels(input_boxes: Tensor, maps: Sequence[FeatureMap], pooling: Pooling) -> Tensor:
    """Give each of (…, 4) boxes the index of the map that suits its size."""
    sides = sizes(input_boxes).prod(-1).sqrt()
    log_strides = (CANONICAL_LOG_STRIDE + (sides / pooling.canonical_side).log2() + 1e-6).floor()
    finest = round(math.log2(maps[0].stride))
    coarsest = round(math.log2(maps[-1].stride))
    return log_strides.nan_to_num().clamp(finest, coarsest).long() - finest


def _pool_one_map(values: Tensor, cell_boxes: Tensor, pooling: Pooling) -> Tensor:
    """Pool (R, S, S, C) from a (1, H, W, C) map, with the fastest kernel that applies."""
    if values.is_cpu and pooling.method == "align":
        return roi_align(values[0], cell_boxes, pooling)
    if values.is_cpu and not values.requires_grad:
        return roi_pool(values[0], cell_boxes, pooling.size)
    return _pool_by_torchvision(values, cell_boxes[None], pooling)


def _pool_by_torchvision(values: Tensor, cell_boxes: Tensor, pooling: Pooling) -> Tensor:
    """Its kernels need the map in the boxes' type, and boxes need float32."""
    planes = values.permute(0, 3, 1, 2).float()
    arguments = (planes, list(cell_boxes), pooling.size)
    pooled: Tensor
    if pooling.method == "max":
        pooled = ops.roi_pool(*arguments)
    else:
        pooled = ops.roi_align(*arguments, sampling_ratio=pooling.samples, aligned=pooling.aligned)
    return pooled.permute(0, 2, 3, 1).to(values.dtype)
