"""Wrappers, labels, overrides, our own file, and files that must be refused."""

import argparse
import collections
import os
import pickle
import re
import shutil
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import frcnn
from frcnn import ModelError
from frcnn.weights.catalogue import BUILT_IN, DETR
from frcnn.weights.loading import load_model
from frcnn.weights.modelfile import write_model
from frcnn.weights.overrides import Overrides
from tests.support import CAT

NAMES = ["RBC", "white cell", "Plättchen"]


def prefixed(state, prefix):
    return {prefix + name: tensor for name, tensor in state.items()}


def old_names(state):
    return {
        re.sub(r"(_blocks\.\d)\.0|(head\.conv)\.0\.0", r"\1\2", name): tensor
        for name, tensor in state.items()
    }


def names_of(model):
    return [category.name for category in model.spec.categories]


def assert_same_tensors(model, other):
    assert model.tensors.keys() == other.tensors.keys()
    assert all(torch.equal(tensor, other.tensors[name]) for name, tensor in model.tensors.items())


@pytest.fixture(scope="module")
def plain(checkpoint):
    return load_model(checkpoint)


WRAPPERS = {
    "reference script": lambda s: {"model": s, "args": argparse.Namespace(lr=0.02), "epoch": 3},
    "lightning": lambda s: {"state_dict": prefixed(s, "model.") | {"metric.total": torch.ones(1)}},
    "tutorial": lambda s: {"model_state_dict": s, "losses": np.arange(3.0), "best": np.float64(1)},
    "data parallel": lambda s: prefixed(s, "module."),
    "compiled": lambda s: prefixed(s, "module._orig_mod."),
    "old names": old_names,
    "parameters": lambda s: {k: torch.nn.Parameter(v, False) for k, v in s.items()},
    "training objects": lambda s: {
        "model": s,
        "history": collections.defaultdict(list, loss=collections.deque([1.0])),
        "seen": {torch.float16, torch.device("cpu"), range(3)},
    },
}


@pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}]
)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_every_wrapper_gives_the_same_model(state, plain, tmp_path, wrapper, options):
    torch.save(WRAPPERS[wrapper](state), path := tmp_path / "wrapped.ckpt", **options)
    assert_same_tensors(load_model(path), plain)


def test_a_state_dictionary_in_safetensors(state, checkpoint, tmp_path):
    save_file(state, path := tmp_path / "model.safetensors")
    assert_same_tensors(load_model(path), load_model(checkpoint))


@pytest.mark.parametrize("plain_pickle", [False, True])
def test_no_code_from_the_file_runs(state, tmp_path, plain_pickle):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path, content = tmp_path / "model.pkl", {"model": state, "hook": MakesAFolder()}
    if plain_pickle:
        path.write_bytes(
            pickle.dumps(content | {"model": {k: v.numpy() for k, v in state.items()}})
        )
    else:
        torch.save(content, path)
    assert len(load_model(path).spec.classes) == 3
    assert not (tmp_path / "ran").exists()


def test_the_files_own_metadata_is_used_and_flags_beat_it(state, tmp_path, caplog):
    args = argparse.Namespace(model="fasterrcnn_mobilenet_v3_large_320_fpn")
    content = {
        "model_state_dict": state,
        "args": args,
        "data": {"CLASSES": ["__background__", *NAMES]},
    }
    torch.save(content, path := tmp_path / "best.pth")
    model = load_model(path)
    assert (names_of(model), model.spec.resize.short_side) == (NAMES, 320)
    assert not {"classes", "resize.short_side"} & set(model.assumed)
    assert "anchors.ratios = (0.5, 1.0, 2.0)" in caplog.text

    (spec := tmp_path / "spec.yaml").write_text(
        "anchors: {ratios: [1, 2, 3]}\nresize: {short_side: 64}"
    )
    model = load_model(path, Overrides(labels="a,b,c", spec=spec, short_side=500))
    assert (names_of(model), model.spec.resize.short_side) == (["a", "b", "c"], 500)
    assert model.spec.anchors.ratios == (1, 2, 3)
    assert "anchors.ratios" not in model.assumed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("resize: {short_sid: 500}", r"resize\.short_sid"),
        ("anchors: {ratios: [1]}", "15 anchors in each cell, not 5"),
        ("pooling: {size: 5}", "do not fit its spec"),
        ("a: [", "cannot read"),
        ("resize: {short_side: 500}\nresize: {long_side: 900}", "resize twice"),
        ("anchors: {ratios: [1:2, 1, 2]}", "cannot read"),
        ("pixels: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}", "0–255 scale"),
        ("pixels: {mean: [0, 0, 0], std: [1, 1, 1]}", "0–255 scale"),
    ],
)
def test_a_wrong_spec_file_is_refused(checkpoint, tmp_path, text, message):
    (spec := tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(ModelError, match=message):
        load_model(checkpoint, Overrides(spec=spec))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"fc.weight": torch.ones(2, 2)}, "no Faster R-CNN"),
        (lambda s: s | {"backbone.attention.weight": torch.ones(2)}, "not supported.*attention"),
        (
            lambda s: {k: v for k, v in s.items() if "cls_logits" not in k},
            "cls_logits.* is missing",
        ),
        (lambda s: {k: v for k, v in s.items() if ".fpn." not in k}, "no feature pyramid"),
        (lambda s: s | {"rpn.head.cls_logits.bias": torch.full((15,), torch.nan)}, "NaN"),
    ],
)
def test_an_unsupported_checkpoint_is_refused(state, tmp_path, change, message):
    torch.save(change(state), path := tmp_path / "other.pth")
    with pytest.raises(ModelError, match=message):
        load_model(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda whole: whole[: len(whole) // 2], "cut off"),
        (lambda whole: whole[:9_000_000] + b"flipped" + whole[9_000_007:], "checksum"),
        (lambda _: b"", "not a .pth"),
        (lambda _: b"<html>Sign in</html>", "not a .pth"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(checkpoint, tmp_path, content, message):
    (path := tmp_path / "model.pth").write_bytes(content(checkpoint.read_bytes()))
    with pytest.raises(ModelError, match=message):
        load_model(path)


def test_torchscript_is_never_run(tmp_path):
    """torch 2.16 cannot write one, so this has the entry that `torch.load` knows one by."""
    torch.save({}, path := tmp_path / "scripted.pt")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("scripted/constants.pkl", pickle.dumps(()))
    with pytest.raises(ModelError, match="TorchScript"):
        load_model(path)


def test_an_unknown_name_lists_the_catalogue():
    with pytest.raises(ModelError, match="resnet50-lite, resnet50-fpn-v2"):
        load_model("resnet51")


def test_our_file_keeps_everything(tmp_path, checkpoint):
    for model in (load_model(checkpoint, Overrides(labels=NAMES)), load_model(BUILT_IN)):
        write_model(model, path := tmp_path / "converted.safetensors")
        again = load_model(path)
        assert_same_tensors(again, model)
        assert (again.spec, again.ranges, again.assumed) == (
            model.spec,
            model.ranges,
            model.assumed,
        )


def test_a_newer_format_asks_for_a_newer_release(tmp_path):
    save_file({}, path := tmp_path / "new.safetensors", {"frcnn": '{"format_version": 99}'})
    with pytest.raises(ModelError, match="version 99, which needs a newer"):
        load_model(path)


def test_a_model_file_with_a_damaged_header_is_refused(checkpoint, tmp_path):
    write_model(load_model(checkpoint), path := tmp_path / "ours.safetensors")
    path.write_bytes(path.read_bytes().replace(b"pixels.mean", b"pi:els.mean"))
    with pytest.raises(ModelError, match="damaged"):
        load_model(path)


def test_overwriting_its_file_leaves_a_loaded_model_alone(checkpoint, tmp_path):
    write_model(load_model(checkpoint), path := tmp_path / "model.safetensors")
    detector = frcnn.load(path, device="cpu", engine="torch")
    before = detector.detect(CAT, score_threshold=0.05)
    path.write_bytes(bytes(path.stat().st_size))
    assert before.detections
    assert detector.detect(CAT, score_threshold=0.05) == before


def test_overwriting_or_truncating_the_cached_trunk_leaves_a_model_alone(tmp_path, monkeypatch):
    shutil.copy(DETR.fetch(), copy := tmp_path / "detr.safetensors")
    monkeypatch.setattr(type(DETR), "fetch", lambda _: copy)
    model = load_model(BUILT_IN)
    before = model.digest()
    with copy.open("r+b") as file:
        file.write(bytes(copy.stat().st_size))
    assert model.digest() == before
    os.truncate(copy, 0)
    assert model.digest() == before


def test_of_two_sets_of_weights_the_log_names_one_and_a_flag_picks_the_other(
    state, tmp_path, caplog
):
    bias = "rpn.head.cls_logits.bias"
    torch.save({"ema": state | {bias: torch.ones(15)}, "model": state}, path := tmp_path / "a.pt")
    assert torch.equal(load_model(path).tensors["trunk.rpn.scores.bias"], state[bias])
    assert "Serving model; --weights picks ema" in caplog.text
    assert load_model(path, Overrides(weights="ema")).tensors["trunk.rpn.scores.bias"].sum() == 15
    with pytest.raises(ModelError, match="must be model or ema"):
        load_model(path, Overrides(weights="best"))


def test_channels_last_weights_give_the_same_model(state, plain, tmp_path):
    last = {k: v.to(memory_format=torch.channels_last) for k, v in state.items() if v.dim() == 4}
    torch.save(state | last, path := tmp_path / "last.pth")
    assert load_model(path).digest() == plain.digest()


def test_lightnings_hyperparameters_are_used_and_the_rest_is_assumed(state, tmp_path):
    noted = {"min_size": 512, "kwargs": {"image_mean": [0.2] * 3, "box_nms_thresh": 0.3}}
    torch.save({"state_dict": state, "hyper_parameters": noted}, path := tmp_path / "last.ckpt")
    model = load_model(path)
    assert (model.spec.resize.short_side, model.spec.pixels.mean) == (512, (51, 51, 51))
    assert model.spec.postprocess.iou_threshold == 0.3
    assert {"pixels.order", "proposals.iou_threshold", "proposals.pre_nms"} <= set(model.assumed)
    assert "postprocess.iou_threshold" not in model.assumed
