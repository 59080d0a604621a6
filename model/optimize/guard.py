"""What a change to a model costs in mAP, in all, for each class and for small objects."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from frcnn.model.data.dataset import Dataset
from frcnn.model.errors import DataError
from frcnn.model.evaluation.matching import match_boxes
from frcnn.model.evaluation.resampling import Resampled, image_weights, resampled_ap
from frcnn.model.evaluation.scores import unknown_classes
from frcnn.model.results import Result

MIN_OBJECTS = 30
MIN_PART_OBJECTS = 10
"""A class with fewer objects is watched only as a share of the total."""
PART_ALLOWANCE, PART_ERRORS = 2, 2
"""A part may lose twice what the total may. There are many parts, so the excess must be clear."""
COCO_SHORT_SIDE, SMALL_AREAS = 480, (0, 32**2)
"""An object is small if COCO would call it so in an image of COCO's usual size."""
MIN_SELF_AP = 25
"""A model that scores less against its own labels is too noisy to predict anything from them."""


def is_small(area: float, image_short_side: int) -> bool:
    """Tell whether a box of some area counts as a small object in its image."""
    return area * (COCO_SHORT_SIDE / image_short_side) ** 2 < SMALL_AREAS[1]


class Loss(NamedTuple):
    """Points of AP, with their standard error over the images."""

    points: float
    error: float

    def __str__(self) -> str:
        return f"{self.points:.1f} ± {self.error:.1f}"


class Harm(NamedTuple):
    """What a changed model loses."""

    total: Loss
    parts: dict[str, Loss]

    def objection(self, allowed: float) -> str | None:
        """Say why the change must not be kept, if it must not."""
        if self.total.points > allowed:
            return "loses too much"
        for name, loss in self.parts.items():
            if loss.points - PART_ERRORS * loss.error > PART_ALLOWANCE * allowed:
                return f"loses {loss} on {name}"
        if self.total.points + self.total.error > 2 * allowed:
            return "too few images to tell"
        return None


class Guard:
    """Scores the results of a changed model against the same truth as those of the original."""

    def __init__(
        self, truth: Dataset, labels: Sequence[str], original: Sequence[Result], predicted: bool
    ):
        """`predicted` says that the truth is model-labelled, by `own_labels`."""
        self._truth, self._labels, self._predicted = truth, labels, predicted
        self._left_out = unknown_classes(truth, labels)
        self._weights = image_weights(len(truth.samples))
        self._total, self._parts = self._score(original)
        if (objects := int(self._total.objects[0])) < MIN_OBJECTS:
            raise DataError(
                f"there are too few images to tell what is harmless: {len(original)} images show "
                f"{objects} objects, and at least {MIN_OBJECTS} objects are needed"
            )
        self._slope = _slope_for(float(self._total.ap[0])) if predicted else 1

    def harm(self, results: Sequence[Result]) -> Harm:
        """Measure what a changed model loses, given its results on the same images."""
        total, parts = self._score(results)
        watched = [name for name, x in self._parts.items() if x.objects[0] >= MIN_PART_OBJECTS]
        return Harm(
            self._loss(self._total, total),
            {name: self._loss(self._parts[name], parts[name]) for name in watched},
        )

    def accept(self, results: Sequence[Result]) -> None:
        """Note the results of a change that is kept.

        A model's own labels flatter some changes, so a predicted gain never pays for a later loss.
        """
        total, _ = self._score(results)
        if self._predicted and total.ap[0] > self._total.ap[0]:
            self._total = total

    def _loss(self, before: Resampled, after: Resampled) -> Loss:
        points, *resamples = (before.ap - after.ap) * self._slope
        return Loss(float(points), float(np.std(resamples)))

    def _score(self, results: Sequence[Result]) -> tuple[Resampled, dict[str, Resampled]]:
        arguments = ([x.detections for x in results], self._truth, self._labels, self._left_out)
        cases = list(filter(None, match_boxes(*arguments).evalImgs))
        by_class = defaultdict(list)
        for case in cases:
            by_class[f"the class {self._truth.categories[case['category_id']].name}"].append(case)
        parts = {name: resampled_ap(own, self._weights) for name, own in by_class.items()}
        # Ranking all classes together is the steadier figure, so it is the better predictor.
        pooled = self._predicted or not parts
        total = resampled_ap(cases, self._weights) if pooled else _mean(list(parts.values()))

        scales = [COCO_SHORT_SIDE / min(x.image.width, x.image.height) for x in results]
        small = list(filter(None, match_boxes(*arguments, SMALL_AREAS, scales).evalImgs))
        return total, parts | {"small objects": resampled_ap(small, self._weights)}


def _slope_for(self_ap: float) -> float:
    """Give the points of true AP that are lost for each point against a model's own labels.

    The noisier the model, the more of those labels are wrong, and the less true AP it has to lose.
    docs/optimize.md has the measurements that this fits.
    """
    if self_ap < MIN_SELF_AP:
        raise DataError(
            f"the model's answers for these images and their mirror images differ too much (AP "
            f"{self_ap:.0f}) to tell what is harmless without labels; use --data"
        )
    return self_ap / 100


def _mean(classes: Sequence[Resampled]) -> Resampled:
    """Average the classes that have objects, as mAP does."""
    objects = np.array([x.objects for x in classes])
    present = np.maximum((objects > 0).sum(0), 1)
    return Resampled(np.array([x.ap for x in classes]).sum(0) / present, objects.sum(0))
