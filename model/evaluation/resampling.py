"""Average precision under a bootstrap of the images, which shows how far it can be trusted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 50


class Resampled(NamedTuple):
    """One value for the images as they are, then one for each resample."""

    ap: NDArray[np.float64]
    """In percent, averaged over COCO's ten IoU thresholds, with no interpolation."""
    objects: NDArray[np.float64]
    """How many true boxes it rests on."""


def image_weights(images: int) -> NDArray[np.float64]:
    """Count how often each image is drawn: once each, and then in a row for each resample."""
    rng = np.random.default_rng(0)
    draws = rng.multinomial(images, np.full(images, 1 / images), RESAMPLES)
    return np.vstack([np.ones(images), draws])


def resampled_ap(cases: Sequence[dict[str, Any]], weights: NDArray[np.float64]) -> Resampled:
    """Rank together the detections of pycocotools' `evalImgs`, each one image and one class."""
    objects = np.zeros(len(weights))
    for case in cases:
        objects += weights[:, case["image_id"]] * np.count_nonzero(case["gtIgnore"] == 0)
    if not cases:
        return Resampled(objects, objects)
    order = np.argsort(-np.concatenate([case["dtScores"] for case in cases]), kind="stable")
    images = np.repeat([x["image_id"] for x in cases], [len(x["dtScores"]) for x in cases])[order]
    # Each of these has a row for each IoU threshold.
    counted = ~np.hstack([case["dtIgnore"] for case in cases]).astype(bool)[:, order]
    right = counted & (np.hstack([case["dtMatches"] for case in cases])[:, order] > 0)

    areas = []
    for drawn in weights[:, images]:
        precision = (drawn * right).cumsum(1) / np.maximum((drawn * counted).cumsum(1), 1)
        areas.append((drawn * right * precision).sum(1).mean())
    return Resampled(100 * np.array(areas) / np.maximum(objects, 1), objects)
