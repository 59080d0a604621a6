"""Views, and tiny training runs."""

import json
import random
import re
from dataclasses import replace

import pytest
import torch
from PIL import Image, ImageDraw
from torchvision.ops import box_iou

import frcnn
from frcnn.model.data.dataset import Annotation, Dataset, Sample
from frcnn.model.data.formats import read_dataset
from frcnn.model.errors import DataError, ModelError
from frcnn.model.evaluation.scores import evaluate
from frcnn.model.networks.lite.survey import CELLS_PER_UNIT, Survey
from frcnn.model.networks.network import load_network
from frcnn.model.ops.anchors import match_anchors
from frcnn.model.ops.devices import CPU
from frcnn.model.spec import Category
from frcnn.model.training import lite, loop
from frcnn.model.training.classic import classic_spec
from frcnn.model.training.frozen import frozen_stage
from frcnn.model.training.lessons import lessons
from frcnn.model.training.recipes import continued
from frcnn.model.training.run import Plan, train, with_room_for
from frcnn.model.training.teacher import Advice
from frcnn.model.training.views import View, mixed_schedule, random_view
from frcnn.service.cli.main import app
from frcnn.weights.loading import load_model
from frcnn.weights.published import detr_trunk
from frcnn.weights.teacher import detr_teacher
from tests.support import ASTRONAUT, CAT, COFFEE

SMALL = ["--short-side=128", "--device=cpu"]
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
    updates, update = [], loop.Optimizer.update

    def killed_once(optimizer, progress):
        updates.append(progress)
        if len(updates) == 3:
            raise KeyboardInterrupt
        monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0 if len(updates) < 3 else 600)
        update(optimizer, progress)

    monkeypatch.setattr(loop.Optimizer, "update", killed_once)
    out = tmp_path / "squares.safetensors"
    command = ["train", f"--data={squares}", f"--out={out}", "--steps=240", *SMALL]
    with pytest.raises(SystemExit):
        app(command)
    app(command)
    assert updates[2:4] == [18 / 240, 18 / 240]
    assert not list(tmp_path.glob("*.resume"))
    trained = frcnn.load(out, device="cpu", engine="torch")
    assert [(c.id, c.name) for c in trained.spec.categories] == list(COLOURS.items())
    assert evaluate(trained, read_dataset(squares)).ap50 > 90


def test_training_ends_with_a_score_and_a_threshold(squares, tmp_path, capsys):
    flags = [f"--data={squares}", f"--out={tmp_path / 'zf.safetensors'}", "--arch=zf", "--steps=8"]
    app(["train", *flags, "--short-side=64", "--device=cpu", "--validation=0.3"])
    *_, score, suggestion = capsys.readouterr().out.splitlines()
    assert score.startswith("Step 8: validation mAP ")
    assert suggestion.startswith("Suggested score_threshold=")


def test_training_goes_on_from_an_earlier_model(squares, tmp_path, released):
    earlier, out = load_model(start := released(1)), tmp_path / "next.safetensors"
    same_classes = continued(earlier, lite.lite_spec(earlier.spec.classes), detr_trunk())
    assert all(same_classes.tensors[name].equal(x.float()) for name, x in earlier.tensors.items())
    app(["train", f"--data={squares}", f"--out={out}", f"--start={start}", "--steps=8", *SMALL])
    trained, name = load_model(out), "head.hidden.0.weight"
    assert [category.name for category in trained.spec.categories] == ["red", "blue"]
    assert 0 < (trained.tensors[name] - earlier.tensors[name]).abs().max() < 0.01
    with pytest.raises(ModelError, match="with this --arch"):
        continued(earlier, classic_spec("zf", earlier.spec.classes), {})


def test_training_does_not_go_on_from_a_model_whose_backbone_it_would_replace():
    earlier, published = load_model("resnet50-lite"), detr_trunk()
    name = next(iter(published))
    other = replace(earlier, tensors={**earlier.tensors, name: 2 * published[name]})
    with pytest.raises(ModelError, match="was not written by `frcnn train`"):
        continued(other, earlier.spec, published)


def test_a_stopped_run_is_not_resumed_from_other_weights_of_the_same_name(squares, tmp_path):
    earlier = load_model("resnet50-lite")
    other = replace(earlier, tensors={**earlier.tensors, "head.scores.bias": torch.ones(81)})
    plan, out = Plan(read_dataset(squares), "resnet50-lite", 8, 0, None, [], earlier, 0), tmp_path
    again = load_model("resnet50-lite")
    assert plan.checkpoint(out) == replace(plan, start=again).checkpoint(out)
    assert plan.checkpoint(out) != replace(plan, start=other).checkpoint(out)


def test_the_classic_network_learns_and_eval_reports_on_it(squares, tmp_path, capsys):
    out, report = tmp_path / "zf.safetensors", tmp_path / "report"
    app(["train", f"--data={squares}", f"--out={out}", "--arch=zf", "--steps=160", *SMALL])
    app(["eval", f"--data={squares}", f"--model={out}", f"--report={report}", "--device=cpu"])
    printed = capsys.readouterr().out
    assert float(re.findall(r"AP50 ([\d.]+)", printed)[-1]) > 80
    assert "Suggested score_threshold=0." in printed
    assert {path.name for path in report.iterdir()} == {"precision-recall.png", "worst-misses.jpg"}


def test_attention_that_is_added_to_an_earlier_model_changes_no_answer_yet(released):
    earlier = load_model(released(2))
    grown = continued(earlier, lite.lite_spec(earlier.spec.classes), detr_trunk())
    generator = torch.Generator().manual_seed(0)
    shapes = [(1, 96, 12, 20), (1, 256, 6, 10), (1, 768, 3, 5)]
    maps = [torch.randn(shape, generator=generator) for shape in shapes]
    before, after = (load_network(model).trunk.above_backbone(maps) for model in (earlier, grown))
    torch.testing.assert_close(after, before)


@torch.no_grad()
def test_a_survey_reports_how_far_away_it_looks():
    survey = Survey()
    for parameter in survey.parameters():
        parameter.zero_()  # Every cell then attends evenly, and so looks at the map's centre.
    survey.output.weight.copy_(torch.eye(256))
    answer = survey(torch.zeros(1, 256, 3, 5), torch.zeros(1, 256, 3, 5)) * CELLS_PER_UNIT
    assert answer[0, :2, 0, 0].tolist() == pytest.approx([1, 2])
    assert answer[0, :2, 1, 4].tolist() == pytest.approx([0, -2], abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_anchors_are_matched_by_torchvisions_iou(seed):
    generator = torch.Generator().manual_seed(seed)
    corners, sides = (torch.rand(505, 2, generator=generator) * 50 + 20 for _ in range(2))
    boxes, anchors = torch.cat([corners, corners + sides], 1).split([5, 500])
    iou, best_box = box_iou(boxes, anchors).max(0)
    expected = torch.where(iou > 0.55, best_box, torch.where(iou < 0.4, -1, -2))
    expected[box_iou(boxes, anchors).argmax(1)] = torch.arange(5)
    assert match_anchors(anchors, boxes, 0.55, 0.4).equal(expected)


@pytest.mark.parametrize(("objects", "proposals"), [(20, 128), (150, 300), (5000, 2000)])
def test_crowded_data_gets_more_proposals(objects, proposals):
    classes = [Category(id=1, name="cell")]
    data = Dataset([Sample.of(CAT, [Annotation((0, 0, 9, 9), 0)] * objects)], classes)
    assert with_room_for(data, lite.lite_spec(classes)).proposals.post_nms == proposals


def test_unlabelled_photographs_take_half_of_the_steps_alone_or_in_fours(squares):
    samples, photos = read_dataset(squares).samples, [f"{n}.jpg" for n in range(50)]
    order = mixed_schedule(samples, photos, 1000, seed=0)
    unlabelled = [shown for shown in order if not isinstance(shown, Sample)]
    assert len(unlabelled) == pytest.approx(500, abs=50)
    assert {len(shown) for shown in unlabelled} == {1, 4}
    assert {path for shown in unlabelled for path in shown} == set(photos)
    assert all(isinstance(shown, Sample) for shown in mixed_schedule(samples, [], 50, seed=0))


def test_a_damaged_unlabelled_photograph_is_named_before_training_starts(squares, tmp_path):
    (damaged := tmp_path / "cut.jpg").write_bytes(CAT.read_bytes()[:2000])
    plan = Plan(read_dataset(squares), "resnet50-lite", 8, 0, None, [CAT, damaged], None, 0)
    with pytest.raises(DataError, match=r"cut\.jpg"):
        train(plan, {}, None, CPU, tmp_path / "unused.resume")


def test_the_teacher_moves_only_large_boxes_that_it_agrees_with():
    truth = torch.tensor([[0.0, 0, 200, 200], [300, 0, 340, 40], [0, 300, 200, 500]])
    theirs = torch.tensor([[10.0, 0, 200, 220], [302, 0, 340, 42], [0, 400, 200, 600]])
    view = View(None, truth, torch.zeros(3), torch.ones(3), truth[:0])
    steadied = Advice(torch.zeros(3, 80), torch.ones(3), theirs).steady(view)
    assert steadied.boxes.tolist() == [[5, 0, 200, 210], *truth[1:].tolist()]


def test_the_teacher_labels_a_photograph_and_a_mosaic():
    model = load_model("resnet50-lite")
    stage = frozen_stage(model, detr_teacher(model.spec.categories), CPU, threads=2)
    order = [[CAT], [CAT, COFFEE, COFFEE, ASTRONAUT]]
    alone, mosaic = (lesson.view for lesson in lessons(order, 0, 0, model.spec, stage, CPU))

    def sure_labels(view):
        return {model.spec.categories[slot].name for slot in view.slots[view.chances > 0.7]}

    assert sure_labels(alone) == {"cat"}
    height, width = alone.info.input_size
    assert box_iou(alone.boxes[:1], torch.tensor([[0, 0, width, height]])) > 0.8
    assert sure_labels(mosaic) >= {"cup", "person"}
    with pytest.raises(DataError, match="'RBC' is not one"):
        detr_teacher([Category(id=1, name="RBC")])
