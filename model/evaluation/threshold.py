"""The score threshold that suits a dataset best, and the mistakes that are made at it."""

from typing import NamedTuple

import numpy as np
from pycocotools.cocoeval import COCOeval

IOU_50, IOU_75 = 0, 5
"""Their places among COCO's ten IoU thresholds."""


class Mistake(NamedTuple):
    """A true box that nothing matched, or a detection that matched nothing, at IoU 0.5."""

    image: int
    label: str
    xywh: list[float]
    missed: bool


def best_threshold(judge: COCOeval, names: list[str]) -> tuple[float, float, float, list[Mistake]]:
    """The threshold with the best F1, and the precision, recall and mistakes at it.

    They come from the matches at IoU 0.5 that pycocotools keeps for each image and class.
    """
    guesses, truth = [], []  # Each box is paired with the id of its match, or with 0.
    for case in filter(None, judge.evalImgs):
        rows = zip(case["dtIds"], case["dtMatches"][IOU_50], case["dtIgnore"][IOU_50], strict=True)
        guesses += [(judge.cocoDt.anns[id_], match) for id_, match, skip in rows if not skip]
        rows = zip(case["gtIds"], case["gtMatches"][IOU_50], case["gtIgnore"], strict=True)
        truth += [(judge.cocoGt.anns[id_], match) for id_, match, skip in rows if not skip]
    thresholds = np.arange(1, 100) / 100
    above = np.array([guess["score"] for guess, _ in guesses]) > thresholds[:, None]
    right = (above & np.array([match > 0 for _, match in guesses], bool)).sum(1)
    f1 = 2 * right / np.maximum(above.sum(1) + len(truth), 1)
    ties = np.flatnonzero(f1 == f1.max())  # The middle one is the safest on other images.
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
