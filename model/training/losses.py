"""What training minimises.

Both stages learn a score that says how well the moved box fits, not only that an object is near.
Sorting by such a score puts the best-placed box first, which is what NMS and mAP reward.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, generalized_box_iou_loss

from frcnn.model.networks.box_head import BoxHead
from frcnn.model.networks.maps import Maps
from frcnn.model.ops.anchors import NEGATIVE, match_anchors
from frcnn.model.ops.boxes import decode, encode
from frcnn.model.pipeline.chain import Trace
from frcnn.model.pipeline.pooling import pool_patches
from frcnn.model.pipeline.proposals import Frames, every_anchor
from frcnn.model.spec import DeltaWeights, Spec
from frcnn.model.training.recipes import recipe_for
from frcnn.model.training.targets import inside_any
from frcnn.model.training.teacher import Advice
from frcnn.model.training.views import View

MIN_POSITIVES = 24
"""A floor under the divisor of each loss, so that an image with one object does not dominate."""
REGIONS_PER_UNIT = 64
"""The class loss is summed over the regions, and divided by half their usual number."""
REFINED = 32
"""How many of the regions the refiner learns from."""
MIN_CHANCE = 0.02
"""Added to each region's score when those are drawn, so that plain background is drawn too."""
WORTHLESS_IOU, PERFECT_IOU = 0.35, 0.85
"""A region's class target rises from 0 to 1 as its moved box's IoU goes between these."""
GIOU_WEIGHT, L1_WEIGHT = 1.5, 0.5
DISTILLATION_WEIGHT, TEMPERATURE = 1 / 32, 3


def rpn_loss(maps: Maps, frames: Frames, view: View, spec: Spec) -> Tensor:
    """Give the quality focal loss (Li et al., 2020) of the labelled anchors, plus the box loss."""
    anchors, logits, deltas = every_anchor(maps, frames, spec)
    matches = match_anchors(anchors, view.boxes, *recipe_for(spec).anchor_ious)
    positive = matches >= 0
    chances = view.chances[matches[positive]]
    box_losses, iou = _box_losses(
        deltas[positive],
        anchors[positive],
        view.boxes[matches[positive]],
        spec.proposals.delta_weights,
    )
    # The root favours a doubtful object: the box head can still turn it down.
    targets = torch.zeros_like(logits).masked_scatter(positive, iou * chances.sqrt())
    counted = positive | ((matches == NEGATIVE) & ~inside_any(anchors, view.crowds))
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    focal = (entropy * (logits.sigmoid() - targets).square() * counted).sum()
    return (focal + 0.5 * (box_losses * chances).sum()) / chances.sum().clamp(min=2 * MIN_POSITIVES)


def head_loss(
    head: BoxHead, trace: Trace, matches: Tensor, view: View, spec: Spec, advice: Advice | None
) -> Tensor:
    """Give the loss of the first guess at every region, and of the refiner at the likelier ones.

    The positive regions come first, and `matches` holds the true box of each.
    """
    (regions,) = trace.proposed.boxes
    if not len(regions):
        return torch.zeros((), device=regions.device)
    logits, deltas = trace.verdicts["logits"].float(), trace.verdicts["deltas"].float()
    loss = _region_loss(logits, deltas, regions, matches, view, spec)
    if advice:
        loss = loss + DISTILLATION_WEIGHT * _distillation(logits[:, 1:], regions, advice)
    if not head.refiner:
        return loss

    # Drawing by score, not by label, shows it the false alarms that it will meet in service.
    weights = 1 - logits.detach().softmax(1)[:, 0] + MIN_CHANCE
    rows = weights.multinomial(min(REFINED, len(regions))).sort().values
    refined = head.refiner(
        pool_patches(trace.maps, regions[None, rows]),
        trace.verdicts["hidden"][rows],
        logits[rows].detach(),
        deltas[rows].detach(),
    )
    matches = matches[rows[rows < len(matches)]]
    logits, deltas = refined["logits"], refined["deltas"]
    return loss + _region_loss(logits, deltas, regions[rows], matches, view, spec)


def _region_loss(
    logits: Tensor, deltas: Tensor, regions: Tensor, matches: Tensor, view: View, spec: Spec
) -> Tensor:
    """Cross-entropy over all regions, plus the box loss of the positive ones, which come first."""
    positives, slots = torch.arange(len(matches), device=logits.device), view.slots[matches]
    by_class = torch.unflatten(deltas, 1, (-1, 4))
    box_losses, iou = _box_losses(
        by_class[positives, 0 if spec.architecture.class_agnostic else slots],
        regions[positives],
        view.boxes[matches],
        spec.postprocess.delta_weights,
    )
    chances = view.chances[matches]
    fits = ((iou - WORTHLESS_IOU) / (PERFECT_IOU - WORTHLESS_IOU)).clamp(0, 1)
    targets = torch.zeros_like(logits)
    targets[positives, 1 + slots] = fits * chances
    targets[:, 0] = 1 - targets.sum(1)
    entropy = functional.cross_entropy(logits, targets, reduction="sum")
    box_loss = (box_losses * chances).sum() / chances.sum().clamp(min=MIN_POSITIVES)
    return entropy / REGIONS_PER_UNIT + box_loss


def _distillation(logits: Tensor, regions: Tensor, advice: Advice) -> Tensor:
    """How far each region's softened class scores lie from the teacher's for the same object.

    They say how much a dog looks like a bear, so every photograph teaches the rare classes too.
    """
    iou = box_iou(regions, advice.boxes)
    fit, query = ((iou > 0.5) * iou * advice.scores**0.25).max(1)
    taught = fit > 0
    ours = (logits[taught] / TEMPERATURE).log_softmax(1)
    theirs = (advice.logits[query[taught]] / TEMPERATURE).log_softmax(1)
    return functional.kl_div(ours, theirs, reduction="sum", log_target=True)


def _box_losses(
    deltas: Tensor, anchors: Tensor, boxes: Tensor, weights: DeltaWeights
) -> tuple[Tensor, Tensor]:
    """For each anchor, its GIoU and L1 loss, and the IoU that it reaches when moved."""
    moved = decode(deltas, anchors, weights)
    distance = ((deltas - encode(boxes, anchors, weights)) / deltas.new_tensor(weights)).abs()
    losses = GIOU_WEIGHT * generalized_box_iou_loss(moved, boxes) + L1_WEIGHT * distance.sum(1)
    return losses, box_iou(moved.detach(), boxes).diagonal()
