"""How far two engines' detections agree, where there are no labels to score them against."""

from collections.abc import Sequence

import torch
from torchvision.ops import box_iou

from frcnn.model.results import Detection

SURE, PRESENT, MIN_IOU = 0.5, 0.35, 0.7
"""A box scored above `SURE` by either side must be found by the other, above `PRESENT`."""


def count_agreement(left: Sequence[Detection], right: Sequence[Detection]) -> tuple[int, int]:
    """Of the sure boxes on both sides: how many the other side has too, and how many there are."""
    matched = total = 0
    for ours, theirs in ((left, right), (right, left)):
        for sure in (d for d in ours if d.score > SURE):
            rivals = [
                d.box.corners for d in theirs if d.class_id == sure.class_id and d.score > PRESENT
            ]
            overlaps = box_iou(torch.tensor([sure.box.corners]), torch.tensor(rivals).view(-1, 4))
            matched += bool((overlaps > MIN_IOU).any())
            total += 1
    return matched, total
