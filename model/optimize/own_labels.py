"""Model-labelled truth, for images that have no labels.

Most of what differs between two versions of a model is NMS choosing another near tie, and unsure
boxes that come and go. So the labels are the model's sure boxes in a mirrored copy of each image,
each averaged over its near ties. The original model misses those by its own noise, and only what a
changed model misses beyond that counts as harm. The RPN has a say in which boxes are sure, because
it doubts many of the box head's false alarms.
"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image, ImageOps

from frcnn.model.data.dataset import Annotation, Dataset, Sample
from frcnn.model.detector import Detector
from frcnn.model.imaging.transform import plan_resize
from frcnn.model.ops.nms import nms
from frcnn.model.optimize.guard import is_small
from frcnn.model.pipeline.selection import Found, select_detections, vote
from frcnn.model.results import Options
from frcnn.model.stopwatch import Stopwatch

SURE, LIKELY = 0.65, 0.3
"""Every sure box is a label. Likely ones fill up the classes and sizes that have too few."""
ENOUGH_IN_ALL, ENOUGH_IN_A_PART = 400, 60
MIN_VOTE = 0.15
"""A box with a lower score would count for next to nothing in an average."""
SAME_IOU = 0.5
OBJECTNESS_POWER = 0.5
"""At 0, losing false alarms counts as harm. At 1, the harm of too few proposals is missed."""


class _Candidate(NamedTuple):
    score: float
    path: Path
    annotation: Annotation
    is_small: bool


def own_labels(detector: Detector, paths: Iterable[Path]) -> Dataset:
    """Label images with what the detector finds in their mirror images."""
    labels: dict[Path, list[Annotation]] = {}
    candidates = []
    for path in paths:
        labels[path] = []
        candidates += _candidates(detector, path)

    by_class: Counter[int] = Counter()
    small = 0
    for score, path, annotation, box_is_small in sorted(candidates, reverse=True):
        fills_a_gap = (
            by_class.total() < ENOUGH_IN_ALL
            or by_class[annotation.slot] < ENOUGH_IN_A_PART
            or (box_is_small and small < ENOUGH_IN_A_PART)
        )
        if score > SURE or (score > LIKELY and fills_a_gap):
            labels[path].append(annotation)
            by_class[annotation.slot] += 1
            small += box_is_small
    samples = [Sample.of(path, annotations) for path, annotations in labels.items()]
    return Dataset(samples, list(detector.spec.categories))


def _candidates(detector: Detector, path: Path) -> list[_Candidate]:
    image = Sample.of(path, []).load()
    found = _every_box(detector, ImageOps.mirror(image))
    candidates = []
    for class_slot in found.slots.unique().tolist():
        slot = detector.spec.categories.index(detector.spec.classes[class_slot])
        boxes, scores, groups = found.take(found.slots == class_slot)
        averaged = vote(boxes, scores[:, None])[:, 0]
        for row in nms(boxes, scores, groups, SAME_IOU, limit=len(boxes)):
            left, top, right, bottom = averaged[row].tolist()
            box = (image.width - right, top, image.width - left, bottom)
            small = is_small((right - left) * (bottom - top), min(image.size))
            candidates.append(_Candidate(float(scores[row]), path, Annotation(box, slot), small))
    return candidates


@torch.no_grad()
def _every_box(detector: Detector, image: Image.Image) -> Found:
    """Detect with no NMS, and with each score lowered by its region's objectness."""
    info = plan_resize(image.height, image.width, detector.spec.resize)
    regions = detector.engine.classify(image, info, Stopwatch())
    classes = regions.logits.softmax(1)[:, 1:] * regions.objectness[:, None] ** OBJECTNESS_POWER
    background = (1 - classes.sum(1, keepdim=True)).clamp(min=0)
    doubted = regions._replace(logits=torch.cat([background, classes], 1).log())
    options = Options(score_threshold=MIN_VOTE, iou_threshold=1, max_detections=10_000)
    return select_detections(doubted, info, detector.spec, detector.selection(options))
