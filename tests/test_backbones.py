"""Any torchvision backbone gives torchvision's answers: live, pickled whole, or with a spec."""

import json
import os
import subprocess
import sys
from functools import cache

import pytest
import torch
from torch import nn
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import frcnn
from frcnn.model.optimize.calibration import calibrate
from frcnn.weights.loading import load_model
from frcnn.weights.modelfile import write_model
from frcnn.weights.overrides import Overrides
from tests.references.torchvision_models import predict, seeded
from tests.references.variants import SIZES, SMALL_SPEC, VARIANTS, alone, detector, resnet
from tests.support import CAT, PHOTOS, assert_same_detections, rows_of

pytestmark = pytest.mark.usefixtures("empty_cache")


@cache
def reference(variant):
    return seeded(VARIANTS[variant][0]())


def assert_agrees(source, module, **options):
    ours = frcnn.load(source, device="cpu", precision="fp32", **{"engine": "torch"} | options)
    found = rows_of(ours.detect(CAT, score_threshold=0.05))
    assert_same_detections(found, predict(module, CAT), at_least=10)
    return ours


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_module_and_its_state_dictionary_agree_with_torchvision(variant, tmp_path):
    module = reference(variant)
    frcnn.save(module, saved := tmp_path / "saved.safetensors", labels=["a", "b", "c"])
    assert assert_agrees(saved, module).assumed == ()

    torch.save(module.state_dict(), path := tmp_path / "state.pth")
    (spec := tmp_path / "spec.json").write_text(json.dumps(SMALL_SPEC | VARIANTS[variant][1]))
    assert_agrees(path, module, spec=spec)


@pytest.mark.parametrize("variant", ["small-objects", "one-pooled-map-and-ratios-by-level", "grey"])
def test_a_whole_pickle_records_what_a_live_module_does(variant, tmp_path):
    torch.save({"ema": reference(variant)}, path := tmp_path / "whole.pt")
    assert assert_agrees(path, reference(variant)).assumed == ("classes",)


@pytest.mark.parametrize("variant", ["convnext-fpn", "group-norm"])
def test_openvino_agrees(variant):
    assert_agrees(reference(variant), reference(variant), engine="openvino")


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="this CPU has no AVX2")
def test_group_norm_runs_where_the_instruction_set_is_capped(tmp_path):
    write_model(load_model(reference("group-norm")), path := tmp_path / "model.safetensors")
    command = [sys.executable, "-m", "frcnn", "detect", f"--model={path}", "--device=cpu"]
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    ended = subprocess.run([*command, PHOTOS[0]], env=capped, capture_output=True, check=False)
    assert ended.returncode == 0, ended.stderr


def test_only_plain_backbones_are_calibrated(tmp_path):
    def calibrated_stages(variant):
        model = calibrate(load_model(reference(variant)), PHOTOS[:1])
        write_model(model, path := tmp_path / f"{variant}.safetensors")
        return [name for name in load_model(path).ranges if "backbone" in name]

    assert len(calibrated_stages("resnet-cut")) == 15
    assert not calibrated_stages("mobilenet-v3-small")


def test_the_file_names_its_backbone_and_a_stock_one_keeps_our_own_network():
    body = load_model(reference("efficientnet-fpn")).spec.architecture.body
    assert (body.name, body.returned, body.changes) == ("efficientnet_b0", ("3", "5", "8"), ())
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    stock = load_model(detector(backbone, [(size,) for size in SIZES]))
    assert stock.spec.architecture.backbone == "resnet"


def test_a_module_in_training_is_left_as_it_was():
    module = resnet((1, 2)).to(memory_format=torch.channels_last).half()
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    model = load_model(nn.ModuleDict({"wrapped": module}), Overrides(labels="a,b,c"))
    assert module.training
    assert (module.roi_heads.score_thresh, module.roi_heads.box_roi_pool.scales) == (0.05, None)
    torch.testing.assert_close(dict(module.state_dict()), before, rtol=0, atol=0)
    assert len(model.digest()) == 64


class Doubling(nn.Module):
    def forward(self, x):
        return 2 * x


class Wrapper(nn.Module):
    def __init__(self, features, gain):
        super().__init__()
        self.features, self.gain = features, gain

    def forward(self, x):
        return self.gain * self.features(x)


def double(_, __, output):
    return 2 * output


def setting(path, value):
    parent, _, name = path.rpartition(".")
    return lambda module: setattr(module.get_submodule(parent), name, value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (setting("backbone.body.layer1.0.relu", Doubling()), r"layer1\.0\.relu is a .*Doubling"),
        (setting("backbone.body.bn1.track_running_stats", False), "bn1.track_running_stats"),
        (setting("backbone.fpn.extra_blocks", None), "lacks the layer backbone.fpn.extra_blocks"),
        (setting("backbone.fpn.layer_blocks.0.0.padding_mode", "reflect"), "blocks.0.0 .*reflect"),
        (setting("rpn.head.conv.0.1", nn.GELU()), r"rpn\.head\.conv\.0\.1 is a GELU"),
        (setting("rpn.anchor_generator.sizes", [(8,), (16,), (24,)]), "cell_anchors"),
        (setting("roi_heads.box_roi_pool", Doubling()), "box_roi_pool is a .*Doubling"),
        (setting("roi_heads.box_roi_pool.scales", [0.5, 0.25]), "scales"),
        (setting("transform.fixed_size", (64, 64)), "fixed_size"),
    ],
)
def test_what_we_do_not_reproduce_is_refused_by_name(change, message, tmp_path):
    change(module := resnet((1, 2)))
    torch.save(module, path := tmp_path / "whole.pt")
    for source in (module, path):
        with pytest.raises(frcnn.ModelError, match=message):
            load_model(source)


@pytest.mark.parametrize(
    ("layer", "stage"),
    [
        ("backbone.body.layer1", "backbone"),
        ("rpn.head.bbox_pred", "RPN"),
        ("roi_heads.box_roi_pool", "pooling"),
        ("roi_heads.box_head.fc7", "box head"),
    ],
)
def test_code_that_changes_an_answer_is_found_by_running_it(layer, stage, tmp_path):
    module = resnet((1, 2))
    module.get_submodule(layer).register_forward_hook(double)
    with pytest.raises(frcnn.ModelError, match=f"do not reproduce its {stage}"):
        frcnn.save(module, tmp_path / "model.safetensors")
    assert not (tmp_path / "model.safetensors").exists()
    torch.save(module, path := tmp_path / "whole.pt")
    with pytest.raises(frcnn.ModelError, match=f"{layer} has a hook"):
        load_model(path)


def test_a_users_own_backbone_class_is_taken_only_if_it_adds_nothing():
    features = reference("resnet-cut").backbone
    assert load_model(alone(Wrapper(features, 1), 256)).spec.architecture.body.name == "resnet18"
    with pytest.raises(frcnn.ModelError, match="do not reproduce its backbone"):
        load_model(alone(Wrapper(features, 2), 256))
