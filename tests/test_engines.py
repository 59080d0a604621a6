"""Choosing an engine and a precision."""

import copy
import os
import subprocess
import sys
from dataclasses import replace
from itertools import product

import pytest
import torch
from PIL import Image
from torch import nn
from torchvision.ops import box_iou

import frcnn
from frcnn.model.engines import choice, openvino, pytorch
from frcnn.model.engines.hardware import Hardware, cores, describe
from frcnn.model.engines.openvino.conversion import PIXELS, convert
from frcnn.model.engines.openvino.engine import _AsPixels, openvino_stage
from frcnn.model.engines.openvino.library import ov
from frcnn.model.engines.openvino.rewrites import convolve_dense_layers, slice_wide_layers
from frcnn.model.engines.openvino.target import Target
from frcnn.model.engines.openvino.winograd import Winograd, use_winograd
from frcnn.model.errors import NonFiniteError
from frcnn.model.imaging.transform import plan_resize
from frcnn.model.networks.backbones.classic import vgg16, zf
from frcnn.model.networks.backbones.resnet import ResNet
from frcnn.model.networks.hints import weighted_layers
from frcnn.model.networks.network import load_network
from frcnn.model.optimize.calibration import measuring_ranges
from frcnn.model.spec import ResNetShape
from frcnn.model.stopwatch import Stopwatch
from frcnn.weights.loading import load_model
from tests.support import ASTRONAUT, CAT, rows_of

FP32, INT8 = Target(describe(), "fp32", 1), Target(describe(), "int8", 1)
ZEN_3 = {"avx2": True, "avx512_vnni": False}
ICE_LAKE = {"avx2": True, "avx512_vnni": True}
ZEN_4 = ICE_LAKE | {"avx512_bf16": True}


def compiled(layers):
    """A function that runs some layers in OpenVINO."""
    stage = openvino_stage(_AsPixels(layers), {}, FP32)
    return lambda x: stage(pixels=x)["pixels"]


@pytest.mark.parametrize(
    ("capabilities", "cap", "calibrated", "plain", "vnni"),
    [
        (ZEN_4, "", "int8", "bf16", True),
        (ZEN_4, "AVX512_CORE_VNNI", "int8", "fp32", True),
        (ZEN_4, "avx2", "int8", "fp32", False),
        (ICE_LAKE, "", "int8", "fp32", True),
        (ZEN_3, "", "int8", "fp32", False),
        (ZEN_3, "SSE41", "fp32", "fp32", False),
        ({"architecture": "arm64", "neon": True, "bf16": True}, "", "fp32", "fp32", False),
        ({}, "", "fp32", "fp32", False),
    ],
)
def test_the_precision_follows_the_cpu(monkeypatch, capabilities, cap, calibrated, plain, vnni):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    hardware = describe()
    assert openvino.precisions(hardware, calibrated=True)[0] == calibrated
    assert openvino.precisions(hardware, calibrated=False)[0] == plain
    assert (hardware.vnni, hardware.cores >= 1) == (vnni, True)


def test_on_a_gpu_every_precision_gets_the_cuda_engine():
    gpu = Hardware(torch.device("cuda"), bf16=True)
    offers = [(kind.name, kind.precisions(gpu, True)) for kind in choice.KINDS]
    assert offers[:2] == [("cuda", ["fp16", "bf16", "fp32"]), ("openvino", [])]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"precision": "int8"}, "cannot run in int8"), ({"device": "cuda:99"}, "no device 'cuda:99'")],
)
def test_what_was_asked_for_is_never_swapped(checkpoint, options, message):
    with pytest.raises(frcnn.ModelError, match=message):
        frcnn.load(checkpoint, **options)


@pytest.fixture
def half_by_default(monkeypatch):
    kind = pytorch.KIND._replace(precisions=lambda *_: ["bf16", "fp32"])
    monkeypatch.setattr(choice, "KINDS", [kind])


@pytest.mark.usefixtures("half_by_default")
def test_half_precision_keeps_boxes_in_float32(checkpoint):
    detector = frcnn.load(
        checkpoint, device="cpu", engine="torch", precision="bf16", short_side=192
    )
    noise, info = Image.effect_noise((64, 64), 64), plan_resize(64, 64, detector.spec.resize)
    regions = detector.engine.classify(noise.convert("RGB"), info, Stopwatch())
    assert {x.dtype for x in regions} == {torch.float32}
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


needs_int8 = pytest.mark.skipif(not describe().int8, reason="int8 is not offered on this CPU")


def kernels(module, ranges, precision="outputPrecisions"):
    """Each kernel that OpenVINO runs for a module in int8: its kind, and one of its precisions."""
    ranges = {f"layers.{name}": extremes for name, extremes in ranges.items()}
    graph = ov.compile_model(convert(_AsPixels(module), PIXELS, INT8, ranges), "CPU")
    facts = [x.rt_info for x in graph.get_runtime_model().get_ordered_ops()]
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
    stage = compiled(pool)
    for size in product(range(2, 8), repeat=2):
        x = torch.randn(1, 3, *size)
        assert stage(x).equal(pool(x))


@needs_int8
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_int8_finds_the_same_with_and_without_bfloat16(monkeypatch, dtype):
    if dtype == torch.float16:
        older = {k: v for k, v in torch.cpu.get_capabilities().items() if "bf16" not in k}
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: older)
    elif not describe().bf16:
        pytest.skip("this CPU has no bfloat16")
    detector = frcnn.load(device="cpu")
    maps = detector.engine.chain.trunk(pixels=torch.zeros(1, 3, 64, 64))
    assert maps["features_0"].dtype == dtype
    reference = frcnn.load(device="cpu", engine="torch")
    # The cat fades into blur on the right, and int8 moves that edge: see the model card.
    for photo, label, edges in ((ASTRONAUT, "person", [0, 1, 2, 3]), (CAT, "cat", [0, 1, 3])):
        best, exact = (x.detect(photo).detections[0] for x in (detector, reference))
        assert best.label == exact.label == label
        assert best.score == pytest.approx(exact.score, abs=0.05)
        ours, theirs = (torch.tensor([x.box.corners]) for x in (best, exact))
        assert (ours - theirs)[0, edges].abs().max() <= 8
        assert box_iou(ours, theirs) > 0.95


def test_a_wide_layer_gives_the_same_in_slices():
    torch.manual_seed(0)
    layers, x = nn.Sequential(nn.Linear(9216, 5), nn.Linear(5, 3)), torch.randn(4, 9216)
    expected = layers(x)
    slice_wide_layers(layers)
    assert max(len(weight.T) for weight in layers.parameters() if weight.dim() == 2) < 2000
    torch.testing.assert_close(layers(x), expected)


@pytest.mark.parametrize("shape", [(1, 8), (5, 8), (1, 5, 8), (2, 3, 4, 8)], ids=str)
def test_a_dense_layer_gives_the_same_as_a_convolution(shape):
    torch.manual_seed(0)
    layers, x = nn.Sequential(nn.Linear(8, 6, bias=False), nn.Linear(6, 3)), torch.randn(shape)
    expected = layers(x)
    convolve_dense_layers(layers, ["0"])
    assert [layer.weight.dim() for _, layer in weighted_layers(layers)] == [4, 2]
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
    stage = compiled(fast) if engine == "openvino" else fast
    for size in [*product([1, 2, 3, 8, 13], [1, 2, 7]), (2047, 2), (2048, 1)]:
        x = torch.randn(1, 3, *size)
        torch.testing.assert_close(stage(x), plain(x))


@pytest.mark.parametrize(
    "geometry",
    [
        {"padding": 0},
        {"padding": (1, 0)},
        {"padding": 2, "dilation": 2},
        {"padding": 1, "dilation": 2},
        {"padding": 1, "padding_mode": "reflect"},
    ],
)
def test_winograd_leaves_other_geometries_alone(geometry):
    layers = nn.Sequential(nn.Conv2d(256, 4, 3, **geometry))
    use_winograd(layers)
    assert type(layers[0]) is nn.Conv2d


@needs_int8
@pytest.mark.parametrize("low", [0, -1])
@pytest.mark.parametrize(
    ("channels", "kernel", "groups"),
    [(3, 7, 1), (64, 1, 1), (64, 3, 1), (20, 3, 1), (128, 3, 32), (64, None, 1)],
)
def test_int8_never_saturates(channels, kernel, groups, low):
    """The largest inputs meet large weights, in each place where a kernel could pair them."""
    torch.manual_seed(0)
    layer = nn.Conv2d(channels, 128, kernel, groups=groups) if kernel else nn.Linear(channels, 128)
    rows = layer.requires_grad_(False).weight.zero_().view(128, channels // groups, -1)
    for output in range(64):
        rows[output, [output % rows.shape[1], (output + 1) % rows.shape[1]]] = 1
    rows[64:80], rows[80:96, ::2], rows[96:112, 1::2], rows[112:] = 1, 1, 1, -1
    shape = (1, channels, -1, -1) if kernel else (-1, channels)
    x = torch.ones([9 if side < 0 else side for side in shape])
    graph = convert(_AsPixels(layer), {"pixels": shape}, INT8, {"layers": (low, 1)})
    actual = ov.compile_model(graph, "CPU", INT8.settings)(x.numpy())[0]
    torch.testing.assert_close(torch.from_numpy(actual), layer(x), atol=0, rtol=0.03)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("output", ["objectness_0", "deltas_0", "features_0"])
def test_outputs_that_are_not_finite_are_an_error_and_never_an_empty_list(stages, output, value):
    def trunk(pixels):
        outputs = stages.trunk(pixels)
        outputs[output].fill_(value)
        return outputs

    engine = stages.detector.engine
    engine.chain = replace(engine.chain, trunk=trunk)
    with pytest.raises(NonFiniteError):
        stages.detector.detect(CAT)


def test_a_mobilenet_gives_the_same_in_two_parts(checkpoint):
    torch.manual_seed(0)
    trunk, pixels = load_network(load_model(checkpoint)).trunk, torch.randn(1, 3, 96, 128)
    expected = trunk(pixels)
    front = trunk.backbone.detach_front()
    middle = front.layers(pixels)
    assert middle.shape == (1, front.channels, 24, 32)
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
from frcnn.model.engines.openvino.stage import OpenVinoStage, name_ports, ov

x = ov.opset13.parameter([1, 2], ov.Type.f32)
name_ports(graph := ov.Model([ov.opset13.relu(x)], [x]), ["x"], ["y"])
compiled = ov.Core().compile_model(graph, "CPU")
stage, together, pixels = OpenVinoStage(compiled), threading.Barrier(8), torch.ones(1, 2)
sys.setswitchinterval(1e-6)

def call():
    together.wait()
    sys.stdout.write(str(int(stage(x=pixels)["y"].sum())))

for _ in range(8):
    threading.Thread(target=call).start()
"""


def test_threads_that_start_together_do_not_deadlock():
    """It needs a new process, as only OpenVINO's very first calls can."""
    assert subprocess.check_output([sys.executable, "-c", FIRST_CALLS], timeout=120) == b"2" * 8
