"""COCO's mean average precision, computed by pycocotools."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from frcnn.model.data.dataset import Dataset
from frcnn.model.detector import Detector
from frcnn.model.errors import DataError, naming
from frcnn.model.evaluation.matching import match_boxes
from frcnn.model.evaluation.threshold import IOU_50, IOU_75, Mistake, best_threshold
from frcnn.model.labels.names import match_names
from frcnn.model.results import Detection

SCORE_THRESHOLD = 0.01
"""Average precision needs the unsure detections too."""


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
    """The score threshold with the best F1 at IoU 0.5. The next three fields hold at it."""
    precision: float
    recall: float
    mistakes: list[Mistake]
    unknown: list[str] = field(default_factory=list)
    """The classes that have true boxes but that the model lacks. They do not count either."""

    def __str__(self) -> str:
        return f"mAP {self.map:.1f}  AP50 {self.ap50:.1f}  AP75 {self.ap75:.1f}"

    def suggestion(self) -> str:
        """The threshold to serve with, and what it gives."""
        return (
            f"Suggested score_threshold={self.threshold:.2f}: "
            f"precision {self.precision:.0f}%, recall {self.recall:.0f}%"
        )

    def as_json(self) -> dict[str, object]:
        """The figures, under the names that `frcnn eval --out` gives them."""
        return {
            "map": self.map,
            "ap50": self.ap50,
            "ap75": self.ap75,
            "per_class": self.per_class,
            "unknown_classes": self.unknown,
            "score_threshold": self.threshold,
            "precision": self.precision,
            "recall": self.recall,
        }


def unknown_classes(dataset: Dataset, labels: Iterable[str]) -> list[str]:
    """The classes with true boxes that match none of a model's labels. It must know one."""
    matched = set(match_names(labels, (category.name for category in dataset.categories)).values())
    slots = {slot for sample in dataset.samples for slot in sample.slots.tolist()}
    present = [dataset.categories[slot].name for slot in sorted(slots)]
    unknown = [name for name in present if name not in matched]
    if unknown and unknown == present:
        raise DataError(f"the model knows none of the dataset's classes: {', '.join(unknown)}")
    return unknown


def evaluate(detector: Detector, dataset: Dataset) -> Scores:
    """Run a detector over a dataset, and score the classes that it knows."""
    labels = [category.name for category in detector.spec.categories]
    unknown_classes(dataset, labels)  # Fails before the long part.
    found = []
    for sample in tqdm(dataset.samples, "Evaluating", unit="image", leave=False):
        with naming(sample.path):
            found.append(detector.detect(sample.path, score_threshold=SCORE_THRESHOLD).detections)
    return score(found, dataset, labels)


def score(
    found: Sequence[Sequence[Detection]], dataset: Dataset, labels: Sequence[str] | None = None
) -> Scores:
    """Score one list of detections for each sample. Classes are matched by name.

    Given all of the model's `labels`, the classes that it lacks are left out.
    """
    names = [category.name for category in dataset.categories]
    unknown = unknown_classes(dataset, labels) if labels else []
    used = labels or sorted({d.label for detections in found for d in detections})
    judge = match_boxes(found, dataset, used, unknown)
    precision = judge.eval["precision"][..., 0, 0]  # (IoU threshold, recall, class)
    known = {n: precision[..., k] for k, n in enumerate(names) if precision[..., k].max() >= 0}
    return Scores(
        _mean(precision),
        _mean(precision[IOU_50]),
        _mean(precision[IOU_75]),
        {name: _mean(table) for name, table in known.items()},
        {name: table[[IOU_50, IOU_75]].T for name, table in known.items()},
        *best_threshold(judge, names),
        unknown,
    )


def _mean(precision: NDArray[np.float64]) -> float:
    measured = precision[precision >= 0]
    return 100 * float(measured.mean()) if measured.size else 0.0
