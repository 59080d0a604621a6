"""COCO's mean average precision, computed by pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tqdm import tqdm

from frcnn.model.data.dataset import Dataset
from frcnn.model.detector import Detector
from frcnn.model.errors import DataError, naming
from frcnn.model.results import Detection

SCORE_THRESHOLD = 0.01


class Mistake(NamedTuple):
    """A true box that nothing matched, or a detection that matched nothing, at IoU 0.5."""

    image: int
    label: str
    xywh: list[float]
    missed: bool


@dataclass(frozen=True)
class Scores:
    """In percent. A class with no true boxes has no AP and does not count."""

    map: float
    ap50: float
    ap75: float
    per_class: dict[str, float]
    curves: dict[str, NDArray[np.float64]]
    """(101, 2) precisions from 0 to 1: at even steps of recall, for IoU 0.5 and 0.75."""
    threshold: float
    """The score threshold with the best F1 at IoU 0.5. The last three fields hold at it."""
    precision: float
    recall: float
    mistakes: list[Mistake]

    def __str__(self) -> str:
        return f"mAP {self.map:.1f}  AP50 {self.ap50:.1f}  AP75 {self.ap75:.1f}"


def evaluate(detector: Detector, dataset: Dataset) -> Scores:
    """Run a detector over a dataset. Classes are matched by name."""
    names = {category.name for category in dataset.categories}
    if not names & {category.name for category in detector.spec.categories}:
        raise DataError(f"{detector.name} knows none of the dataset's classes: {sorted(names)}")
    found = []
    for sample in tqdm(dataset.samples, "Evaluating", unit="image", leave=False):
        with naming(sample.path):
            found.append(detector.detect(sample.path, score_threshold=SCORE_THRESHOLD).detections)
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
    known = {n: precision[..., k] for k, n in enumerate(names) if precision[..., k].max() >= 0}
    return Scores(
        _mean(precision),
        _mean(precision[0]),
        _mean(precision[5]),
        {name: _mean(table) for name, table in known.items()},
        {name: table[[0, 5]].T for name, table in known.items()},
        *_best_threshold(judge, names),
    )


def _best_threshold(judge: COCOeval, names: list[str]) -> tuple[float, float, float, list[Mistake]]:
    """From the matches at IoU 0.5 that pycocotools keeps for each image and class."""
    guesses, truth = [], []  # Each with the id of its match, or 0.
    for case in filter(None, judge.evalImgs):
        rows = zip(case["dtIds"], case["dtMatches"][0], case["dtIgnore"][0], strict=True)
        guesses += [(judge.cocoDt.anns[id_], match) for id_, match, skip in rows if not skip]
        rows = zip(case["gtIds"], case["gtMatches"][0], case["gtIgnore"], strict=True)
        truth += [(judge.cocoGt.anns[id_], match) for id_, match, skip in rows if not skip]
    thresholds = np.arange(1, 100) / 100
    above = np.array([guess["score"] for guess, _ in guesses]) > thresholds[:, None]
    right = (above & np.array([match > 0 for _, match in guesses], bool)).sum(1)
    f1 = right / np.maximum(above.sum(1) + len(truth), 1)
    ties = np.flatnonzero(f1 == f1.max())
    best = ties[len(ties) // 2]
    kept = [pair for pair, is_above in zip(guesses, above[best], strict=True) if is_above]
    found = {match for _, match in kept}
    wrong = [(box, True) for box, _ in truth if box["id"] not in found]
    wrong += [(box, False) for box, match in kept if not match]
    return (
        float(thresholds[best]),
        float(100 * right[best] / max(len(kept), 1)),
        float(100 * right[best] / max(len(truth), 1)),
        [Mistake(b["image_id"], names[b["category_id"]], b["bbox"], missed) for b, missed in wrong],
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
