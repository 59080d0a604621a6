"""Scoring a detector on labelled data."""

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import frcnn
from frcnn.model.data.formats import read_dataset
from frcnn.model.evaluation.scores import score


def test_accuracy_through_http_as_pycocotools_scores_it(shared, client):
    dataset, truth = read_dataset(shared / "coco/test"), COCO(shared / "coco/test.json")
    found, rows = [], []
    for sample, image in zip(dataset.samples, truth.dataset["images"], strict=True):
        response = client.post("/detect?score_threshold=0.01", content=sample.path.read_bytes())
        found.append(frcnn.Result(**response.json()).detections)
        for d in found[-1]:
            x, y, right, bottom = d.box.corners
            rows.append([image["id"], x, y, right - x, bottom - y, d.score, d.class_id])
    judge = COCOeval(truth, truth.loadRes(torch.tensor(rows, dtype=torch.float64).numpy()), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    assert 100 * judge.stats[0] >= 34
    assert score(found, dataset).map == pytest.approx(100 * judge.stats[0], abs=0.01)
