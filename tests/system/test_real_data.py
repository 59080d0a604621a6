"""Whole runs of the built-in model over labelled photographs."""

import shutil

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import frcnn
from frcnn.model.data.formats import read_dataset
from frcnn.model.engines.hardware import describe
from frcnn.model.evaluation.scores import score
from frcnn.model.imaging.folders import find_images
from frcnn.model.optimize import search
from frcnn.service.cli.main import app
from tests.support import CAT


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
    assert 100 * judge.stats[0] >= 39
    assert score(found, dataset).map == pytest.approx(100 * judge.stats[0], abs=0.01)


def test_optimize_writes_an_ordinary_model_file(shared, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(search, "MIN_SAVING", 0)  # So that every step is tried.
    monkeypatch.setattr(search, "FITTED_IMAGES", 3)
    monkeypatch.setattr(search, "CHANNELS", search.CHANNELS._replace(first=2 / 3, bolder=2 / 3))
    for photo in find_images(shared / "coco/train")[:30]:
        shutil.copy(photo, tmp_path)
    out = tmp_path / "fast.safetensors"
    flags = [f"--images={tmp_path}", f"--out={out}", "--short-side=192", "--max-loss=30"]
    app(["optimize", "--model=resnet50-lite", *flags])
    assert capsys.readouterr().out.count("kept") == 3 + describe().int8
    fast = frcnn.load(out, device="cpu")
    assert (fast.spec.architecture.channels, fast.spec.proposals.post_nms) == (64, 40)
    assert fast.engine.precision == ("int8" if describe().int8 else "fp32")
    assert fast.detect(CAT).detections[0].label == "cat"
