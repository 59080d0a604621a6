"""Datasets, scoring, and a tiny training run."""

import json
import random

import pytest
import torch
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import frcnn
from frcnn.model.errors import DataError
from frcnn.model.spec import Resize
from frcnn.model.training import lite, loop, run
from frcnn.model.training.evaluation import evaluate, score
from frcnn.model.training.formats import read_dataset
from frcnn.model.training.views import random_view
from frcnn.service.cli.main import app

COLOURS = {3: "red", 7: "blue"}


@pytest.fixture
def squares(tmp_path):
    """A COCO file with gaps in its ids, an image with no objects and a box with no area."""
    rng, images, annotations = random.Random(0), [], []
    (tmp_path / "images").mkdir()
    for id_ in range(0, 80, 10):
        image = Image.new("RGB", (192, 128), "white")
        for half, category in enumerate(rng.sample(list(COLOURS), 2) if id_ else []):
            x, y, side = 96 * half + rng.randint(2, 30), rng.randint(2, 60), rng.randint(40, 60)
            ImageDraw.Draw(image).rectangle((x, y, x + side - 1, y + side - 1), COLOURS[category])
            annotations.append(
                {"image_id": id_, "category_id": category, "bbox": [x, y, side, side]}
            )
        image.save(tmp_path / "images" / f"{id_}.png")
        images.append({"id": id_, "file_name": f"{id_}.png"})
    annotations.append({"image_id": 10, "category_id": 3, "bbox": [5, 5, 0, 9]})
    categories = [{"id": id_, "name": name} for id_, name in COLOURS.items()]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (tmp_path / "squares.json").write_text(json.dumps(content))
    return tmp_path / "squares.json"


def test_a_coco_file_or_its_folder_is_read(squares):
    for path in (squares, squares.parent):
        assert [len(sample.boxes) for sample in read_dataset(path).samples] == [0] + [2] * 7
    (squares.parent / "images" / "30.png").unlink()
    with pytest.raises(DataError, match=r"30\.png"):
        read_dataset(squares)


def test_a_voc_image_set_is_read(shared):
    dataset = read_dataset(shared / "bccd/ImageSets/Main/test.txt")
    assert len(dataset.samples) == 72
    assert [category.name for category in dataset.categories] == ["Platelets", "RBC", "WBC"]
    first = read_dataset(shared / "bccd").samples[0]
    assert (first.boxes[0].tolist(), first.slots[0]) == ([260, 177, 491, 376], 2)


@pytest.mark.parametrize("seed", range(12))
def test_boxes_follow_their_objects_through_every_view(squares, seed):
    dataset = read_dataset(squares)
    pixels, view = random_view(
        dataset.samples[1], lite.lite_spec(dataset.categories), random.Random(seed)
    )
    assert len(view.boxes)
    for box, slot in zip(view.boxes.round().int(), view.slots, strict=True):
        inside = pixels[0, box[1] + 8 : box[3] - 8, box[0] + 8 : box[2] - 8]
        assert (inside[..., 1] < -1.9).all()
        assert (inside.argmax(2) == 2 * slot).all()


def test_training_survives_a_kill_and_learns_a_tiny_dataset(squares, tmp_path, monkeypatch):
    small = Resize(short_side=128, long_side=192, method="antialiased")
    monkeypatch.setattr(
        run, "lite_spec", lambda c: lite.lite_spec(c).model_copy(update={"resize": small})
    )
    updates, update = [], loop.Optimizer.update

    def killed_once(optimizer, progress):
        updates.append(progress)
        if len(updates) == 3:
            raise KeyboardInterrupt
        monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0 if len(updates) < 3 else 600)
        update(optimizer, progress)

    monkeypatch.setattr(loop.Optimizer, "update", killed_once)
    out = tmp_path / "squares.safetensors"
    command = ["train", f"--data={squares}", f"--out={out}", "--steps=160", "--device=cpu"]
    with pytest.raises(SystemExit):
        app(command)
    app(command)
    assert updates[2:4] == [12 / 160, 12 / 160]
    assert not list(tmp_path.glob("*.resume"))
    trained = frcnn.load(out, device="cpu", engine="torch")
    assert [(c.id, c.name) for c in trained.spec.categories] == list(COLOURS.items())
    assert evaluate(trained, read_dataset(squares)).ap50 > 90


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
    assert 100 * judge.stats[0] >= 24
    assert score(found, dataset).map == pytest.approx(100 * judge.stats[0], abs=0.01)
