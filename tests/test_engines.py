"""Choosing an engine and a precision."""

import copy
import os
import subprocess
import sys
from itertools import product

import pytest
import torch
from torch import nn

import frcnn
from frcnn.model.engines import choice
from frcnn.model.engines.hardware import cores, has_bf16, has_fast_int8
from frcnn.model.engines.openvino.engine import PIXELS, convert, openvino_stage, ov
from frcnn.model.engines.openvino.quantize import measuring_ranges
from frcnn.model.engines.openvino.rewrites import Front, slice_wide_layers
from frcnn.model.engines.openvino.winograd import Winograd, use_winograd
from frcnn.model.networks.backbones.classic import vgg16, zf
from frcnn.model.networks.backbones.resnet import ResNet
from frcnn.model.networks.network import load_network
from frcnn.model.ops.devices import CPU
from frcnn.model.spec import ResNetShape
from frcnn.weights.loading import load_model
from tests.support import CAT, rows_of


@pytest.mark.parametrize(
    ("vnni", "bf16", "calibrated", "expected"),
    [
        (True, True, True, "int8"),
        (True, False, True, "int8"),
        (True, True, False, "bf16"),
        (True, False, False, "fp32"),
        (False, False, True, "fp32"),
    ],
)
def test_the_default_precision_follows_the_cpu(monkeypatch, vnni, bf16, calibrated, expected):
    monkeypatch.setattr(choice, "has_fast_int8", lambda: vnni)
    monkeypatch.setattr(choice, "has_bf16", lambda _: bf16)
    assert choice.precisions(CPU, openvino=True, calibrated=calibrated)[0] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [({"precision": "int8"}, "cannot run in int8"), ({"device": "cuda:99"}, "no device 'cuda:99'")],
)
def test_what_was_asked_for_is_never_swapped(checkpoint, options, message):
    with pytest.raises(frcnn.ModelError, match=message):
        frcnn.load(checkpoint, **options)


@pytest.fixture
def half_by_default(monkeypatch):
    monkeypatch.setattr(choice, "precisions", lambda *_, **__: ["bf16", "fp32"])


@pytest.mark.usefixtures("half_by_default")
def test_half_precision_keeps_boxes_in_float32(checkpoint):
    detector = frcnn.load(
        checkpoint, device="cpu", engine="torch", precision="bf16", short_side=192
    )
    assert {x.dtype for x in detector.engine.trunk(torch.zeros(1, 3, 64, 64))} == {torch.float32}
    rows = torch.tensor(rows_of(detector.detect(CAT, score_threshold=0.05)))
    assert len(rows)
    assert rows.isfinite().all()


@pytest.mark.usefixtures("half_by_default")
def test_half_precision_that_loses_the_answers_is_not_chosen(state, tmp_path, caplog):
    # Two huge terms that cancel in fp32 swallow the signal in bf16.
    lateral = "backbone.fpn.inner_blocks.{}.0.bias".format
    fragile = state | {lateral(0): state[lateral(0)] - 3000, lateral(1): state[lateral(1)] + 3000}
    torch.save(fragile, path := tmp_path / "fragile.pth")
    assert frcnn.load(path, device="cpu", engine="torch").engine.precision == "fp32"
    assert "using fp32" in caplog.text


needs_int8 = pytest.mark.skipif(not has_fast_int8(), reason="int8 is not offered on this CPU")


def kernels(module, ranges, precision="outputPrecisions"):
    """Each kernel that OpenVINO runs for a module in int8: its kind, and one of its precisions."""
    compiled = ov.compile_model(convert(module, PIXELS, "int8", ranges), "CPU")
    facts = [x.rt_info for x in compiled.get_runtime_model().get_ordered_ops()]
    return [(x["layerType"].value, x[precision].value) for x in facts]


@needs_int8
@pytest.mark.parametrize("rounds_up", [False, True])
def test_a_max_pool_and_the_layer_after_it_run_in_integers(rounds_up):
    pool = nn.MaxPool2d(2, ceil_mode=rounds_up)
    layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), pool, nn.Conv2d(8, 8, 3))
    ranges = {"0": (0, 1), "3": (0, 1)}
    assert {("Convolution", "u8"), ("Pooling", "u8")} <= set(kernels(layers, ranges))
    computed = kernels(layers, ranges, "runtimePrecision")
    assert [precision for kind, precision in computed if kind == "Convolution"] == ["u8", "u8"]


@needs_int8
def test_a_resnet_adds_its_shortcuts_in_integers():
    torch.manual_seed(0)
    resnet = ResNet(ResNetShape(blocks=(2, 1, 1, 1)))
    layers = nn.Sequential(resnet.stem, nn.ReLU(), *resnet.stages[:2], nn.Conv2d(512, 4, 1))
    with measuring_ranges(layers) as ranges:
        layers(torch.randn(1, 3, 32, 32))
    found = kernels(layers, ranges)
    *inner, _ = [written for kind, written in found if kind == "Convolution"]
    assert len(inner) == 12
    assert set(inner) <= {"u8", "i8"}
    assert "Eltwise" not in dict(found)


@pytest.mark.parametrize("backbone", [vgg16, zf])
def test_openvino_pools_maps_of_odd_and_even_sizes_as_torch_does(backbone):
    torch.manual_seed(0)
    pool = next(x for x in backbone().modules() if isinstance(x, nn.MaxPool2d))
    stage = openvino_stage(nn.Sequential(pool), {}, "fp32", 1)
    for size in product(range(2, 8), repeat=2):
        x = torch.randn(1, 3, *size)
        assert stage(x)[0].equal(pool(x))


@needs_int8
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_int8_finds_the_same_with_and_without_bfloat16(detector, monkeypatch, dtype):
    if dtype == torch.float16:
        older = {k: v for k, v in torch.cpu.get_capabilities().items() if "bf16" not in k}
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: older)
        detector = frcnn.load(device="cpu")
    elif not has_bf16(CPU):
        pytest.skip("this CPU has no bfloat16")
    assert detector.engine.trunk(torch.zeros(1, 3, 64, 64))[-1].dtype == dtype
    exact = frcnn.load(device="cpu", engine="torch").detect(CAT).detections[0]
    best = detector.detect(CAT).detections[0]
    assert best.label == exact.label == "cat"
    assert best.score == pytest.approx(exact.score, abs=0.05)
    assert best.box.model_dump() == pytest.approx(exact.box.model_dump(), abs=8)


def test_a_wide_layer_gives_the_same_in_slices():
    torch.manual_seed(0)
    layers, x = nn.Sequential(nn.Linear(9216, 5), nn.Linear(5, 3)), torch.randn(4, 9216)
    expected = layers(x)
    slice_wide_layers(layers)
    assert max(len(weight.T) for weight in layers.parameters() if weight.dim() == 2) < 2000
    torch.testing.assert_close(layers(x), expected)


@pytest.mark.parametrize("engine", ["torch", "openvino"])
def test_winograd_gives_a_convolution_s_values_at_odd_and_even_sizes(engine):
    torch.manual_seed(0)
    plain = nn.Sequential(
        nn.Conv2d(3, 256, 3, padding=1),
        nn.Conv2d(256, 256, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(256, 4, 3, 2, padding=1),
    )
    use_winograd(fast := copy.deepcopy(plain))
    assert [type(layer) for layer in fast] == [nn.Conv2d, Winograd, nn.ReLU, nn.Conv2d]
    stage = openvino_stage(fast, {}, "fp32", 1) if engine == "openvino" else lambda x: [fast(x)]
    for size in [*product([1, 2, 3, 8, 13], [1, 2, 7]), (2047, 2), (2048, 1)]:
        x = torch.randn(1, 3, *size)
        torch.testing.assert_close(stage(x)[0], plain(x))


def test_a_mobilenet_gives_the_same_in_two_parts(checkpoint):
    torch.manual_seed(0)
    trunk, pixels = load_network(load_model(checkpoint)).trunk, torch.randn(1, 3, 96, 128)
    expected = trunk(pixels)
    middle = Front(trunk.backbone)(pixels)
    assert middle.shape == (1, Front.channels, 24, 32)
    torch.testing.assert_close(trunk(middle), expected, atol=1e-3, rtol=1e-3)


def test_threads_follow_the_cpus_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"num_physical_cores": 64})
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3}, raising=False)
    assert cores() == 1


def test_a_misspelt_keyword_is_an_error():
    with pytest.raises(ValueError, match="precison"):
        frcnn.load(precison="fp32")


FIRST_CALLS = """
import sys, threading, torch
from frcnn.model.engines.openvino.stage import OpenVinoStage
from frcnn.model.engines.openvino.stage import ov

x = ov.opset13.parameter([1, 2], ov.Type.f32)
compiled = ov.Core().compile_model(ov.Model([ov.opset13.relu(x)], [x]), "CPU")
stage, together, pixels = OpenVinoStage(compiled), threading.Barrier(8), torch.ones(1, 2)
sys.setswitchinterval(1e-6)

def call():
    together.wait()
    sys.stdout.write(str(int(stage(pixels)[0].sum())))

for _ in range(8):
    threading.Thread(target=call).start()
"""


def test_threads_that_start_together_do_not_deadlock():
    """It needs a new process, as only OpenVINO's very first calls can."""
    assert subprocess.check_output([sys.executable, "-c", FIRST_CALLS], timeout=120) == b"2" * 8
