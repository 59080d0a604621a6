"""COCO's mean average precision, computed by pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pydantic import BaseModel
from tqdm import tqdm

from frcnn.model.detector import Detector
from frcnn.model.errors import DataError, ImageError
from frcnn.model.results import Detection
from frcnn.model.training.datasets import Dataset

SCORE_THRESHOLD = 0.01


class Scores(BaseModel):
    """In percent. A class with no true boxes has no AP and does not count."""

    map: float
    ap50: float
    ap75: float
    per_class: dict[str, float]

    def __str__(self) -> str:
        return f"mAP {self.map:.1f}  AP50 {self.ap50:.1f}  AP75 {self.ap75:.1f}"


def evaluate(detector: Detector, dataset: Dataset) -> Scores:
    """Run a detector over a dataset. Classes are matched by name."""
    names = {category.name for category in dataset.categories}
    if not names & {category.name for category in detector.spec.categories}:
        raise DataError(f"{detector.name} knows none of the dataset's classes: {sorted(names)}")
    found = []
    for sample in tqdm(dataset.samples, "Evaluating", unit="image", leave=False):
        try:
            found.append(detector.detect(sample.path, score_threshold=SCORE_THRESHOLD).detections)
        except ImageError as error:
            raise DataError(f"{sample.path}: {error}") from error
    return score(found, dataset)


def score(found: Sequence[Sequence[Detection]], dataset: Dataset) -> Scores:
    """Score one list of detections for each sample."""
    names = [category.name for category in dataset.categories]
    truth = [
        _entry(image, names.index(names[slot]), box, iscrowd=crowd)
        for image, s in enumerate(dataset.samples)
        for box, slot, crowd in zip(
            s.boxes.tolist(), s.slots.tolist(), s.crowd.tolist(), strict=True
        )
    ]
    guesses = [
        _entry(image, names.index(d.label), d.box.corners, score=d.score)
        for image, detections in enumerate(found)
        for d in detections
        if d.label in names
    ]
    with redirect_stdout(io.StringIO()):
        judge = COCOeval(_index(truth, dataset), _index(guesses, dataset), "bbox")
        judge.params.areaRng, judge.params.maxDets = judge.params.areaRng[:1], [100]
        judge.evaluate()
        judge.accumulate()
    precision = judge.eval["precision"][..., 0, 0]  # (IoU threshold, recall, class)
    return Scores(
        map=_mean(precision),
        ap50=_mean(precision[0]),
        ap75=_mean(precision[5]),
        per_class={
            name: _mean(precision[..., slot])
            for slot, name in enumerate(names)
            if precision[..., slot].max() >= 0
        },
    )


def _entry(image: int, slot: int, box: Sequence[float], **more: float) -> dict[str, Any]:
    width, height = box[2] - box[0], box[3] - box[1]
    bbox = [*box[:2], width, height]
    return {"image_id": image, "category_id": slot, "bbox": bbox, "area": width * height, **more}


def _index(entries: list[dict[str, Any]], dataset: Dataset) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(dataset.samples))],
        "categories": [{"id": slot} for slot in range(len(dataset.categories))],
        "annotations": [{"id": id_, **entry} for id_, entry in enumerate(entries, 1)],
    }
    coco.createIndex()
    return coco


def _mean(precision: NDArray[np.float64]) -> float:
    measured = precision[precision >= 0]
    return 100 * float(measured.mean()) if measured.size else 0.0
