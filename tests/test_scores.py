"""Scoring a detector on labelled data."""

import json
import random
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from frcnn.model.data.formats import Source, read_dataset
from frcnn.model.errors import DataError
from frcnn.model.evaluation.scores import score
from frcnn.model.results import Detection
from frcnn.model.spec import Category
from frcnn.service.cli import training
from frcnn.service.cli.main import app
from tests.labelled import SCENES, only, roboflow, scenes_of, voc


def guess(label, box, score_=0.9):
    corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return Detection(label=label, class_id=0, score=score_, box=corners)


def test_the_suggested_threshold_has_the_best_f1(tmp_path):
    voc(tmp_path, tmp_path)
    found = [[guess(name, box, 0.605) for name, box in objects] for objects in SCENES.values()]
    found[0] += [guess("cat", (0, 0, 9, 9)), *[guess("cat", (0, 0, 9, 9), 0.595)] * 5]
    found[1][0].score = 0.1
    scores = score(found, read_dataset(tmp_path))
    assert (scores.threshold, scores.precision, scores.recall) == (0.6, 75, 75)
    assert [(m.image, m.missed) for m in scores.mistakes] == [(1, True), (0, False)]


def test_a_class_that_the_model_lacks_is_left_out_and_one_that_it_misses_is_not(tmp_path):
    box = [10, 10, 50, 50]
    voc(tmp_path, tmp_path, {"a": [(name, box) for name in ("Sofa", "diningtable", "dog", "RBC")]})
    dataset, found = read_dataset(tmp_path), [[guess("couch", box), guess("dining table", box)]]
    scores = score(found, dataset, ["couch", "dining table", "dog", "cat"])
    assert scores.per_class == pytest.approx({"Sofa": 100, "diningtable": 100, "dog": 0})
    assert (scores.map, scores.unknown) == (pytest.approx(200 / 3), ["RBC"])
    with pytest.raises(DataError, match="knows none"):
        score([[]], dataset, ["class_1"])


def test_eval_scores_one_split_and_writes_json(tmp_path, monkeypatch, capsys):
    detector = SimpleNamespace(
        spec=SimpleNamespace(categories=[Category(id=1, name="cat")]),
        detect=lambda *_, **__: SimpleNamespace(detections=[guess("cat", SCENES["c"][0][1])]),
    )
    monkeypatch.setattr(training, "load_detector", lambda *_: detector)
    voc(tmp_path / "test", tmp_path / "test")
    objects = [("Cat", SCENES["c"][0][1]), ("whisker", [1, 1, 9, 9])]
    voc(tmp_path / "val", tmp_path / "val", {"a": objects})
    app(["eval", f"--data={tmp_path}", "--split=val", f"--out={tmp_path / 'scores.json'}"])
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["ap50"], scores["unknown_classes"]) == (pytest.approx(100), ["whisker"])
    assert scores["per_class"] == {"Cat": scores["map"]}
    assert f"lacks them: whisker\nmAP {scores['map']:.1f}" in capsys.readouterr().out


def test_train_is_given_the_validation_set(tmp_path, monkeypatch):
    def stop(plan, *_):
        raise InterruptedError(plan)

    def plan_with(*flags):
        with pytest.raises(InterruptedError) as stopped:
            app(["train", f"--data={root}", f"--out={root}/a.safetensors", "--arch=zf", *flags])
        return stopped.value.args[0]

    monkeypatch.setattr(training.run, "train", stop)
    root = roboflow(tmp_path, "yolo", {"train": only("a"), "valid": only("b"), "test": only("c")})
    assert scenes_of(plan_with().dataset) == only("a")
    assert scenes_of(plan_with().validation) == only("b")
    assert scenes_of(plan_with(f"--validation={root / 'test'}").validation) == only("c")
    assert plan_with("--validation=0").validation == 0


@pytest.mark.parametrize("form", ["coco", "voc", "yolo"])
def test_bccd_gives_the_same_samples_and_scores_in_every_form(shared, tmp_path, form):
    bccd, classes = shared / "bccd", ["Platelets", "RBC", "WBC"]

    def objects_of(stem):
        for element in ElementTree.parse(bccd / f"Annotations/{stem}.xml").iter("object"):
            x, y, right, bottom = (int(side.text) for side in element.find("bndbox"))
            if x < right:  # Two boxes are stray clicks.
                yield element.findtext("name"), [x - 1, y - 1, right, bottom]

    def link(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(bccd / "JPEGImages" / path.name)

    splits = {}
    for split, name in {"train": "train", "valid": "val", "test": "test"}.items():
        stems = (bccd / f"ImageSets/Main/{name}.txt").read_text().split()
        splits[split] = {stem: list(objects_of(stem)) for stem in stems}
    root = roboflow(tmp_path, form, splits, (640, 480), classes, link)
    assert {split: scenes_of(Source(root).read(split)) for split in splits} == splits
    assert scenes_of(read_dataset(bccd)) == splits["test"]

    rng = random.Random(0)
    found = {
        stem: [guess(n, [x + rng.gauss(0, 3) for x in box], rng.random()) for n, box in objects]
        for stem, objects in splits["test"].items()
    }
    ours, theirs = (
        score([found[sample.path.stem] for sample in dataset.samples], dataset)
        for dataset in map(read_dataset, (root, bccd))
    )
    assert 30 < theirs.map < 90
    assert ours.per_class == pytest.approx(theirs.per_class, abs=1e-6)
