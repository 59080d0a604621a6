"""The proposal layer: from the RPN's maps to the regions worth classifying."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from frcnn.model.imaging.transform import ImInfo
from frcnn.model.networks.network import Maps
from frcnn.model.ops import boxes as box_ops
from frcnn.model.ops.anchors import anchors_at
from frcnn.model.spec import Spec


class Frame(NamedTuple):
    """What the layer needs of `ImInfo`. A CUDA graph can vary only what it gets as tensors."""

    input_size: tuple[int, int] | Tensor
    scale: float | Tensor
    padded_size: tuple[int, int]


def propose(
    maps: Maps, info: ImInfo, spec: Spec, nms: box_ops.GroupedNms = box_ops.torchvision_nms
) -> tuple[Tensor, Tensor]:
    """(R, 4) proposals in input pixels and their (R,) scores, best first."""
    rules, frame = spec.proposals, Frame(info.input_size, info.scale, info.padded_size)
    boxes, logits, usable = _candidates(maps, frame, spec)
    levels, boxes, logits = usable.nonzero()[:, 0], boxes[usable], logits[usable]
    kept = box_ops.nms(
        boxes, logits, levels, rules.iou_threshold, rules.post_nms, spec.inclusive_boxes, nms
    )
    return boxes[kept], logits[kept].sigmoid()


def propose_padded(maps: Maps, frame: Frame, spec: Spec) -> tuple[Tensor, Tensor, Tensor]:
    """`propose` with no shape that depends on the data, so that a GPU never waits for its host.

    Spare rows come last, with a score of −1. The third value says whether the rows are exact.
    """
    rules = spec.proposals
    boxes, logits, usable = _candidates(maps, frame, spec)
    kept, settled = box_ops.nms_mask(boxes, usable, rules.iou_threshold, spec.inclusive_boxes)
    count = min(rules.post_nms, logits.numel())
    best, rows = logits.where(kept, -math.inf).flatten().topk(count)
    return boxes.flatten(0, 1)[rows], best.sigmoid().where(best > -math.inf, -1), settled


def _candidates(maps: Maps, frame: Frame, spec: Spec) -> tuple[Tensor, Tensor, Tensor]:
    """For L maps: (L, R, 4) boxes, their (L, R) logits, best first, and which are usable."""
    rules = spec.proposals
    found = [_best_of_level(level, maps, frame, spec) for level in range(len(maps.objectness))]
    boxes = pad_sequence([boxes for boxes, _ in found], batch_first=True)
    logits = pad_sequence([logits for _, logits in found], True, padding_value=-math.inf)
    usable = box_ops.sizes(boxes, spec.inclusive_boxes).amin(2) >= rules.min_input_size
    return boxes, logits, usable & (logits > -math.inf) & (logits.sigmoid() >= rules.min_score)


def _best_of_level(level: int, maps: Maps, frame: Frame, spec: Spec) -> tuple[Tensor, Tensor]:
    rules, inclusive = spec.proposals, spec.inclusive_boxes
    height, width, _ = maps.objectness[level].shape
    logits, deltas = maps.objectness[level].flatten(), maps.deltas[level].reshape(-1, 4)

    def boxes_at(indices: Tensor) -> Tensor:
        anchors = anchors_at(indices, spec, level, (height, width), frame.padded_size)
        boxes = box_ops.decode(deltas[indices], anchors, rules.delta_weights, inclusive)
        return box_ops.clip(boxes, frame.input_size, inclusive)

    if rules.min_image_size:  # Small boxes go before the best are picked, so all are decoded.
        sizes = box_ops.sizes(boxes_at(torch.arange(len(logits), device=logits.device)), inclusive)
        logits = logits.where(sizes.amin(1) >= rules.min_image_size * frame.scale, -math.inf)
    logits, indices = logits.topk(min(rules.pre_nms, len(logits)))
    return boxes_at(indices), logits
