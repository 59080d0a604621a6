"""Matching detections with true boxes, by pycocotools and COCO's rules."""

import io
from collections.abc import Collection, Sequence
from contextlib import redirect_stdout
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from frcnn.model.data.dataset import Dataset
from frcnn.model.labels.names import match_names
from frcnn.model.results import Detection

ANY_SIZE = (0.0, float("inf"))


def match_boxes(
    found: Sequence[Sequence[Detection]],
    dataset: Dataset,
    labels: Sequence[str],
    left_out: Collection[str] = (),
    areas: tuple[float, float] = ANY_SIZE,
    scales: Sequence[float] | None = None,
) -> COCOeval:
    """Match one list of detections for each sample. The model's `labels` match classes by name.

    Only true boxes within `areas` count, once each image's sides are multiplied by its scale.
    """
    names = [category.name for category in dataset.categories]
    slot_of = {label: names.index(name) for label, name in match_names(labels, names).items()}
    truth, guesses = [], []
    for image, (sample, detections) in enumerate(zip(dataset.samples, found, strict=True)):
        scale = scales[image] if scales else 1
        columns = (sample.boxes.tolist(), sample.slots.tolist(), sample.crowd.tolist())
        truth += [
            _entry(image, names.index(names[slot]), box, scale, iscrowd=crowd)
            for box, slot, crowd in zip(*columns, strict=True)
            if names[slot] not in left_out
        ]
        guesses += [
            _entry(image, slot_of[d.label], d.box.corners, scale, score=d.score)
            for d in detections
            if d.label in slot_of
        ]
    with redirect_stdout(io.StringIO()):
        judge = COCOeval(_index(truth, dataset), _index(guesses, dataset), "bbox")
        judge.params.areaRng, judge.params.maxDets = [list(areas)], [100]
        judge.evaluate()
        judge.accumulate()
    return judge


def _entry(
    image: int, slot: int, box: Sequence[float], scale: float, **more: float
) -> dict[str, Any]:
    width, height = box[2] - box[0], box[3] - box[1]
    bbox, area = [*box[:2], width, height], width * height * scale**2
    return {"image_id": image, "category_id": slot, "bbox": bbox, "area": area, **more}


def _index(entries: list[dict[str, Any]], dataset: Dataset) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(dataset.samples))],
        "categories": [{"id": slot} for slot in range(len(dataset.categories))],
        "annotations": [{"id": id_, **entry} for id_, entry in enumerate(entries, 1)],
    }
    coco.createIndex()
    return coco
