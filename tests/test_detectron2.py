"""Detectron2 checkpoints give the answers that `references/record_detectron2.py` recorded."""

import pickle
import shutil
from functools import cache

import pytest
import torch
import yaml

import frcnn
from frcnn.model.imaging.transform import plan_resize
from frcnn.weights.loading import load_model
from tests.references.seeded import replayed
from tests.support import CAT, COFFEE, PHOTOS, ROOT, assert_same_detections, rows_of

pytestmark = pytest.mark.usefixtures("empty_cache")


@cache
def recorded(case):
    return replayed(ROOT / f"tests/references/detectron2/{case}.json")


def write_config(path, changes):
    config = {"_BASE_": "../Base-RCNN-FPN.yaml"}
    for key, value in changes.items():
        *groups, last = key.split(".")
        node = config
        for group in groups:
            node = node.setdefault(group, {})
        node[last] = value
    path.write_text(yaml.safe_dump(config))


@pytest.fixture
def custom(tmp_path):
    """A training run's output folder."""
    recording, tensors = recorded("custom")
    torch.save({"model": tensors, "iteration": 9}, tmp_path / "model_final.pth")
    write_config(tmp_path / "config.yaml", recording["changes"])
    return tmp_path / "model_final.pth"


# Not the astronaut: two of its proposals overlap by 0.7000, so rounding decides their NMS.
@pytest.mark.parametrize(
    ("engine", "photo", "protocol"), [("torch", COFFEE, 2), ("openvino", CAT, 5)]
)
def test_a_model_zoo_pkl_needs_no_config(tmp_path, engine, photo, protocol):
    recording, tensors = recorded("zoo")
    content = {"model": {k: v.numpy() for k, v in tensors.items()}, "__author__": "a zoo"}
    (path := tmp_path / "model_final.pkl").write_bytes(pickle.dumps(content, protocol))
    detector = frcnn.load(path, device="cpu", engine=engine, precision="fp32")
    result = detector.detect(photo, score_threshold=0.05)
    assert_same_detections(rows_of(result), recording["found"][photo.name])
    assert detector.spec.classes[16].model_dump() == {"id": 16, "name": "dog"}
    assert "architecture.resnet.stride_in_1x1" in detector.assumed


def test_a_users_pth_is_read_with_the_config_beside_it(custom):
    detector = frcnn.load(custom, device="cpu", engine="torch")
    for photo in PHOTOS:
        result = detector.detect(photo, score_threshold=0.05)
        assert_same_detections(rows_of(result), recorded("custom")[0]["found"][photo.name])
    assert detector.assumed == ("classes",)


def test_unusual_anchors_without_the_config_stop_the_load(custom):
    custom.with_name("config.yaml").unlink()
    with pytest.raises(frcnn.ModelError, match="4 anchors in each cell, not 3"):
        load_model(custom)


def test_anchors_saved_by_older_releases_are_used(tmp_path):
    name = "proposal_generator.anchor_generator.cell_anchors.{}".format
    cell = torch.tensor([[-8, -2, 8, 2], [-4, -4, 4, 4], [-16, -4, 16, 4], [-8, -8, 8, 8.0]])
    buffers = {name(level): cell * 2**level for level in range(5)}
    torch.save({"model": recorded("custom")[1] | buffers}, path := tmp_path / "old.pth")
    anchors = load_model(path).spec.anchors
    assert (anchors.ratios, anchors.sizes[0], anchors.sizes[4]) == ((0.25, 1), (8, 16), (128, 256))


def test_a_config_builds_on_its_base_and_may_hold_python_tuples(custom):
    custom.with_name("config.yaml").rename(custom.with_name("base.yaml"))
    custom.with_name("config.yaml").write_text(
        "_BASE_: base.yaml\nMODEL:\n  PIXEL_STD: !!python/tuple [2, 3, 4]\n"
        "  PIXEL_MEAN: (5, 6, 7)\n"
    )
    spec = load_model(custom).spec
    assert (spec.pixels.std, spec.pixels.mean, spec.resize.short_side) == (
        (2, 3, 4),
        (5, 6, 7),
        416,
    )


def test_a_setting_that_would_change_the_answers_is_refused(custom):
    write_config(custom.with_name("config.yaml"), {"MODEL.FPN.FUSE_TYPE": "avg"})
    with pytest.raises(frcnn.ModelError, match="FUSE_TYPE to avg"):
        load_model(custom)


def test_an_rgb_mean_is_not_served_as_bgr(tmp_path):
    mean = {"pixel_mean": torch.tensor([123.675, 116.28, 103.53])}
    torch.save({"model": recorded("zoo")[1] | mean}, path := tmp_path / "old.pth")
    model = load_model(path)
    assert (model.spec.pixels.order, "pixels.order" in model.assumed) == ("rgb", True)


def test_a_test_size_of_zero_turns_the_resize_off(custom):
    changes = recorded("custom")[0]["changes"] | {"INPUT.MIN_SIZE_TEST": 0}
    write_config(custom.with_name("config.yaml"), changes)
    assert plan_resize(700, 1500, load_model(custom).spec.resize).input_size == (700, 1500)


def test_a_lazy_config_gives_the_spec_that_its_yacs_twin_does(custom):
    expected = load_model(custom).spec
    shutil.copy(ROOT / "tests/references/detectron2/lazy.yaml", custom.with_name("config.yaml"))
    assert load_model(custom).spec == expected
