"""What training minimises.

Both stages learn a score that says how well the moved box fits, not only that an object is near.
Sorting by such a score puts the best-placed box first, which is what NMS and mAP reward.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, generalized_box_iou_loss

from frcnn.model.networks.heads import BoxHead
from frcnn.model.networks.network import Maps
from frcnn.model.ops.anchors import anchors_at
from frcnn.model.ops.boxes import decode, encode
from frcnn.model.pipeline.pooling import pool_features, pool_patches
from frcnn.model.spec import DeltaWeights, Spec
from frcnn.model.training.recipes import recipe_for
from frcnn.model.training.targets import NEGATIVE, inside_any, match_anchors, sample_regions
from frcnn.model.training.teacher import Advice
from frcnn.model.training.views import View

MIN_POSITIVES = 24
"""A floor under the divisor of each loss, so that an image with one object does not dominate."""
REFINED = 32


def rpn_loss(maps: Maps, view: View, spec: Spec) -> Tensor:
    """Quality focal loss (Li et al., 2020) over every labelled anchor, plus the box loss."""
    anchors = torch.cat(
        [
            anchors_at(
                torch.arange(x.numel(), device=x.device),
                spec,
                level,
                (x.shape[0], x.shape[1]),
                view.info.padded_size,
            )
            for level, x in enumerate(maps.objectness)
        ]
    )
    logits = torch.cat([x.flatten() for x in maps.objectness])
    deltas = torch.cat([x.reshape(-1, 4) for x in maps.deltas])
    matches = match_anchors(anchors, view.boxes, *recipe_for(spec).anchor_ious)
    positive = matches >= 0
    box_loss, iou = _box_loss(
        deltas[positive],
        anchors[positive],
        view.boxes[matches[positive]],
        spec.proposals.delta_weights,
    )
    targets = torch.zeros_like(logits).masked_scatter(positive, iou)
    counted = positive | ((matches == NEGATIVE) & ~inside_any(anchors, view.crowds))
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    focal = (entropy * (logits.sigmoid() - targets).square() * counted).sum()
    return (focal + 0.5 * box_loss) / max(len(iou), 2 * MIN_POSITIVES)


def head_loss(
    head: BoxHead, maps: Maps, proposals: Tensor, view: View, spec: Spec, advice: Advice | None
) -> Tensor:
    """The loss of the first guess at sampled regions, and of the refiner on the likelier ones."""
    regions, matches = sample_regions(proposals, view.boxes, view.crowds)
    hidden, *guess = head.first_guess(*pool_features(maps, regions, spec))
    logits, deltas = (x.float() for x in guess)
    loss = _region_loss(logits, deltas, regions, matches, view, spec)
    if advice:
        loss = loss + _distillation(logits[:, 1:], regions, advice) / 32
    if head.refiner and len(regions):
        # Picking by score, not by label, shows it the false alarms that it will meet in service.
        chances = 1.02 - logits.detach().softmax(1)[:, 0]
        rows = chances.multinomial(min(REFINED, len(regions))).sort().values
        patches = pool_patches(maps, regions[rows], spec)
        logits, deltas = head.refiner(
            patches, hidden[rows], logits[rows].detach(), deltas[rows].detach()
        )
        matches = matches[rows[rows < len(matches)]]
        loss = loss + _region_loss(logits, deltas, regions[rows], matches, view, spec)
    return loss


def _region_loss(
    logits: Tensor, deltas: Tensor, regions: Tensor, matches: Tensor, view: View, spec: Spec
) -> Tensor:
    """Cross-entropy over all regions, plus the box loss of the positive ones, which come first."""
    positives, slots = torch.arange(len(matches), device=logits.device), view.slots[matches]
    by_class = torch.unflatten(deltas, 1, (-1, 4))
    box_loss, iou = _box_loss(
        by_class[positives, 0 if spec.architecture.class_agnostic else slots],
        regions[positives],
        view.boxes[matches],
        spec.postprocess.delta_weights,
    )
    targets = torch.zeros_like(logits)
    targets[positives, 1 + slots] = ((iou - 0.35) / 0.5).clamp(0, 1)
    targets[:, 0] = 1 - targets.sum(1)
    entropy = functional.cross_entropy(logits, targets, reduction="sum")
    return entropy / 64 + box_loss / max(len(iou), MIN_POSITIVES)


def _distillation(logits: Tensor, regions: Tensor, advice: Advice) -> Tensor:
    """How far each region's softened class scores lie from the teacher's for the same object.

    They say how much a dog looks like a bear, so every photograph teaches the rare classes too.
    """
    iou = box_iou(regions, advice.boxes)
    fit, query = ((iou > 0.5) * iou * advice.scores**0.25).max(1)
    ours, theirs = ((x[fit > 0] / 3).log_softmax(1) for x in (logits, advice.logits[query]))
    return functional.kl_div(ours, theirs, reduction="sum", log_target=True)


def _box_loss(
    deltas: Tensor, anchors: Tensor, boxes: Tensor, weights: DeltaWeights
) -> tuple[Tensor, Tensor]:
    """The summed GIoU and L1 loss, and the IoU that each moved anchor reaches."""
    moved = decode(deltas, anchors, weights)
    distance = ((deltas - encode(boxes, anchors, weights)) / deltas.new_tensor(weights)).abs()
    loss = 1.5 * generalized_box_iou_loss(moved, boxes, reduction="sum") + 0.5 * distance.sum()
    return loss, box_iou(moved.detach(), boxes).diagonal()
