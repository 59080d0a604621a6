"""The proposal layer: from the RPN's maps to the regions worth classifying."""

from collections.abc import Sequence

import torch
from torch import Tensor

from frcnn.model import boxes as box_ops
from frcnn.model.anchors import anchors_at
from frcnn.model.spec import Spec
from frcnn.model.transform import ImInfo


def propose(
    objectness: Sequence[Tensor], deltas: Sequence[Tensor], info: ImInfo, spec: Spec
) -> tuple[Tensor, Tensor]:
    """(R, 4) proposals in input pixels and their (R,) scores, best first.

    Each map gives (H, W, A) `objectness` logits and (H, W, 4A) `deltas`.
    """
    rules, inclusive = spec.proposals, spec.inclusive_boxes
    candidates = [
        _best_of_level(level, *maps, info, spec)
        for level, maps in enumerate(zip(objectness, deltas, strict=True))
    ]
    boxes, logits, levels = (torch.cat(column) for column in zip(*candidates, strict=True))
    usable = box_ops.sizes(boxes, inclusive).amin(1) >= rules.min_input_size
    usable &= logits.sigmoid() >= rules.min_score
    boxes, logits, levels = boxes[usable], logits[usable], levels[usable]
    kept = box_ops.nms(boxes, logits, levels, rules.iou_threshold, rules.post_nms, inclusive)
    return boxes[kept], logits[kept].sigmoid()


def _best_of_level(
    level: int, objectness: Tensor, deltas: Tensor, info: ImInfo, spec: Spec
) -> tuple[Tensor, Tensor, Tensor]:
    """The boxes, logits and level numbers of one map's best anchors."""
    rules, inclusive = spec.proposals, spec.inclusive_boxes
    height, width, _ = objectness.shape
    # Where small boxes go before the best are picked, any anchor may be needed.
    count = objectness.numel() if rules.min_image_size else min(rules.pre_nms, objectness.numel())
    logits, indices = objectness.flatten().topk(count)
    anchors = anchors_at(indices, spec, level, (height, width), info.padded_size)
    boxes = box_ops.decode(deltas.reshape(-1, 4)[indices], anchors, rules.delta_weights, inclusive)
    boxes = box_ops.clip(boxes, *info.input_size, inclusive)
    if rules.min_image_size:
        large = box_ops.sizes(boxes, inclusive).amin(1) >= rules.min_image_size * info.scale
        boxes, logits = boxes[large][: rules.pre_nms], logits[large][: rules.pre_nms]
    return boxes, logits, torch.full_like(logits, level, dtype=torch.int64)
