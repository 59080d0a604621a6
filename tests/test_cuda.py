"""The GPU engine's budget, batches, graphs and failures, against a fake of CUDA."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from frcnn.model.detector import Detector
from frcnn.model.engines import choice, cuda
from frcnn.model.engines.base import Engine
from frcnn.model.engines.cuda import engine as engine_module
from frcnn.model.engines.cuda import support
from frcnn.model.engines.cuda.batching import Batcher
from frcnn.model.engines.cuda.budget import HEADROOM, UPLOAD_BYTES, Budget, plan_budget
from frcnn.model.engines.cuda.engine import CudaEngine, Item
from frcnn.model.engines.cuda.graphs import MAX_GRAPHS, RECURRENCES, WINDOW, Graphs
from frcnn.model.engines.cuda.start import start_engine
from frcnn.model.engines.pytorch import torch_engine
from frcnn.model.engines.runtime import Runtime
from frcnn.model.engines.tf32 import without_tf32
from frcnn.model.errors import ModelError, NonFiniteError
from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.networks.backbones.classic import WithinChannelNorm
from frcnn.model.networks.network import load_network
from frcnn.model.ops import nms
from frcnn.model.ops.devices import CPU
from tests.fake_cuda import FakeCuda, FakeGraph
from tests.references.families import seeded_model
from tests.servers import DUMMY_SPEC, DummyStages
from tests.support import CAT, assert_same_detections, rows_of

RED, GREEN = (Image.new("RGB", (64, 64), colour) for colour in ("red", "lime"))


@given(st.floats(1e9, 200e9), st.integers(10**7, 2 * 10**9))
def test_batches_and_graphs_fit_the_budget_together(available, image_bytes):
    batch_size, graph_images = plan_budget(available, image_bytes)
    assert batch_size in (1, 2)
    if batch_size > 1 or graph_images:
        assert UPLOAD_BYTES + (batch_size + graph_images) * HEADROOM * image_bytes <= available


def test_a_batch_is_what_came_while_the_last_one_ran():
    batches, running, go = [], threading.Event(), threading.Event()

    def run(items):
        batches.append(" ".join(items))
        running.set()
        assert go.wait(30)
        if "b1" in items:
            raise MemoryError
        return [KeyError() if item == "a3" else item.upper() for item in items]

    batcher, futures = Batcher(run, limit=4), {}
    for item in "a0 a1 b1 a2 a3 b2 a4 a5 a6 a7".split():
        futures[item] = batcher.submit(item[0], item)
        assert running.wait(30)
    go.set()
    failures = {item: type(f.exception()) for item, f in futures.items() if f.exception()}
    assert failures == {"b1": MemoryError, "b2": MemoryError, "a3": KeyError}
    assert all(f.result() == item.upper() for item, f in futures.items() if item not in failures)
    assert batches == ["a0", "a1 a2 a3 a4", "b1 b2", "a5 a6", "a7"]


class Doubling:
    """Graphs of a trivial stage."""

    def __init__(self, room):
        self.cuda = FakeCuda()
        self.graphs = Graphs(lambda pixels: {"twice": 2 * pixels}, self.cuda.card(), room)

    def send(self, width, times=RECURRENCES, batch=1, wait=True):
        for _ in range(times):
            pixels = torch.randn(batch, width)
            assert self.graphs(pixels=pixels)["twice"].equal(2 * pixels)
        if wait:
            self.graphs.finish_capture()

    def widths(self):
        return [shape[1] for shape in self.graphs.graphs]


def test_only_shapes_that_recur_get_a_graph():
    doubling = Doubling(room=100)
    doubling.send(1, times=RECURRENCES - 1)
    doubling.send(3, batch=2)
    assert doubling.widths() == [3]
    doubling.send(3, times=2, batch=2)
    assert doubling.cuda.replays == 2


@pytest.mark.parametrize("room", [3, 100])
def test_an_idle_graph_is_evicted_and_one_in_use_is_not(room):
    doubling, most = Doubling(room), min(room, MAX_GRAPHS)
    for width in range(1, most + 2):
        doubling.send(width)
    assert doubling.widths() == list(range(1, most + 1))
    oldest = weakref.ref(doubling.graphs.graphs[1, 1])
    doubling.send(2, times=WINDOW)
    doubling.send(50)
    assert sorted(doubling.widths()) == [*range(2, most + 1), 50]
    assert oldest() is None


def test_no_two_live_graphs_share_a_stream_however_many_come_and_go():
    doubling = Doubling(room=2)
    for width in range(2, 40):
        doubling.send(1, times=WINDOW)
        doubling.send(width)
        first, second = doubling.graphs.graphs.values()
        assert first.stream is not second.stream


def test_batches_go_on_while_a_graph_is_captured():
    doubling = Doubling(room=8)
    doubling.cuda.may_capture.clear()
    doubling.send(1, times=20, wait=False)
    assert doubling.widths() == []
    doubling.cuda.may_capture.set()
    doubling.graphs.finish_capture()
    assert doubling.widths() == [1]


def test_a_failed_capture_keeps_the_other_graphs_and_ends_capturing(caplog):
    doubling = Doubling(room=8)
    doubling.send(1)
    doubling.cuda.capture_fails = True
    doubling.send(2)
    assert "No more CUDA graphs" in caplog.text
    doubling.send(3)
    doubling.send(1, times=1)
    assert (doubling.widths(), doubling.cuda.replays) == ([1], 1)
    assert (len(doubling.cuda.capture_streams), doubling.cuda.capturing) == (2, False)


def test_a_failed_capture_restores_the_threads_stream():
    fake = FakeCuda()
    fake.capture_fails, before = True, fake.current_stream()
    with pytest.raises(RuntimeError, match="capture"):
        fake.card().capture(lambda x: {"y": x + 1}, {"x": torch.ones(1)})
    assert fake.current_stream() is before


def dummy_engine(fault=lambda outputs: outputs, budget=(8, 8)):
    """The dummy stages on a fake card. `fault` may change the fast trunk's outputs, or raise."""
    exact = DummyStages().detector.engine
    chain = replace(exact.chain, trunk=lambda pixels: fault(exact.chain.trunk(pixels=pixels)))
    engine = CudaEngine(Engine("fast", CPU, "fp16", chain), exact, FakeCuda().card())
    engine.keep_to(Budget(*budget))
    return engine


def items(engine, *images):
    info = plan_resize(64, 64, DUMMY_SPEC.resize)
    return [
        Item(engine.card.upload(lambda x=x: to_input(x, info, DUMMY_SPEC)), info) for x in images
    ]


def capture_a_graph(engine):
    for _ in range(RECURRENCES):
        engine.run(items(engine, RED))
    engine.graphs.finish_capture()


def colours(answers):
    return [(int(a.regions.logits.argmax()), a.batch_size) for a in answers]


def labels(engine, images):
    detector = DummyStages().detector
    detector.engine = engine
    with ThreadPoolExecutor(8) as threads:
        return [result.detections[0].label for result in threads.map(detector.detect, images)]


def test_threads_with_mixed_sizes_each_get_their_own_answer():
    images = [x.resize((64 + 32 * (i % 3), 64)) for i in range(30) for x in (RED, GREEN)]
    assert labels(dummy_engine(), images) == ["red", "green"] * 30


def test_uploads_have_their_own_stream_which_compute_waits_for():
    engine = dummy_engine()
    (item,) = items(engine, RED)
    with engine.card.computing([item.pixels]):
        compute = engine.card._cuda.current_stream()
    assert compute.awaited == [item.pixels.ready] != [compute]


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")], ids=type
)
def test_out_of_memory_means_a_smaller_batch(error):
    def room_for_two(outputs):
        if len(outputs["features_0"]) > 2:
            raise error
        return outputs

    engine = dummy_engine(room_for_two)
    assert colours(engine.run(items(engine, *[RED, GREEN] * 4))) == [(1, 2), (2, 2)] * 4
    assert engine.batcher.limit == 2


def test_out_of_memory_for_one_image_gives_up_the_graphs():
    def no_room_beside_graphs(outputs):
        if engine.graphs.graphs:
            raise torch.OutOfMemoryError
        return outputs

    engine = dummy_engine(no_room_beside_graphs)
    capture_a_graph(engine)
    assert engine.graphs.graphs
    assert labels(engine, [GREEN.resize((128, 64))]) == ["green"]
    assert (engine.graphs.graphs, engine.graphs.room) == ({}, 0)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("illegal")], ids=type)
def test_an_error_that_nothing_can_help_reaches_the_caller(error):
    def fail(_):
        raise error

    with pytest.raises(type(error)):
        labels(dummy_engine(fail), [RED])


def test_an_image_that_finds_no_memory_to_upload_into_waits_on_the_host(monkeypatch):
    def full_card(image, info, spec, *device):
        if device:
            raise torch.OutOfMemoryError
        return to_input(image, info, spec)

    monkeypatch.setattr(engine_module, "to_input", full_card)
    assert labels(dummy_engine(), [RED, GREEN.resize((2000, 2000))]) == ["red", "green"]


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("output", ["objectness_0", "deltas_0", "features_0"])
def test_an_image_that_overflows_runs_again_in_fp32_and_alone(output, value):
    def overflow_in_the_second(outputs):
        outputs[output][1] = value
        return outputs

    engine = dummy_engine(overflow_in_the_second)
    assert colours(engine.run(items(engine, RED, GREEN))) == [(1, 2), (2, 1)]


def test_an_image_that_is_not_finite_in_fp32_fails_alone():
    engine = dummy_engine()
    good, bad = items(engine, RED, GREEN)
    bad.pixels.tensor.fill_(torch.nan)
    first, second = engine.run([good, bad])
    assert colours([first]) == [(1, 2)]
    assert isinstance(second, NonFiniteError)


def test_an_engine_that_is_dropped_is_freed_with_its_graphs():
    engine = dummy_engine()
    capture_a_graph(engine)
    graph = weakref.ref(next(iter(engine.graphs.graphs.values())))
    del engine
    gc.collect()
    assert graph() is None


def test_local_response_normalisation_does_not_overflow_in_fp16():
    x = torch.full((1, 1, 5, 5), 300.0)
    centre = WithinChannelNorm()(x.half())[0, 0, 2, 2]
    assert centre == pytest.approx(300 * (1 + 5e-5 * 300**2) ** -0.75, rel=1e-3)


def test_tf32_is_off_until_the_last_thread_leaves_and_then_is_the_users_again():
    convolutions = torch.backends.cudnn.conv
    first, second = without_tf32(), without_tf32()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert convolutions.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"
    second.__exit__(None, None, None)
    assert convolutions.fp32_precision == "tf32"
    assert torch.backends.cudnn.allow_tf32


@pytest.fixture(scope="module")
def model():
    model = seeded_model("zf", short_side=128)
    proposals = model.spec.proposals.model_copy(update={"pre_nms": 300, "post_nms": 60})
    return replace(model, spec=model.spec.model_copy(update={"proposals": proposals}))


@pytest.mark.parametrize(
    ("free", "flag", "budget"), [(80e9, None, (2, 188)), (80e9, 3, (2, 4)), (1.5e9, 8, (1, 0))]
)
def test_the_budget_follows_the_free_memory_and_the_flag(model, free, flag, budget):
    engine = start_engine(model, FakeCuda(free).card(), "fp32", flag)
    assert (engine.batcher.limit, engine.graphs.room) == budget


@pytest.mark.parametrize("rounds", [nms.MASK_ROUNDS, 1])
def test_a_started_engine_gives_the_plain_answers_even_if_nms_does_not_settle(
    model, rounds, monkeypatch
):
    engine = start_engine(model, FakeCuda().card(), "fp32")
    monkeypatch.setattr(nms, "MASK_ROUNDS", rounds)
    engines = (engine, torch_engine(load_network(model)))
    results = (Detector(model, x).detect(CAT, score_threshold=0.05) for x in engines)
    assert_same_detections(*map(rows_of, results))


def test_a_card_that_cannot_capture_starts_without_graphs(model):
    fake = FakeCuda()
    fake.capture_fails = True
    engine = start_engine(model, fake.card(), "fp32")
    assert (engine.batcher.limit, engine.graphs.room) == (2, 0)


def test_a_card_too_small_for_one_image_is_one_line(model, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(CudaEngine, "_run", full)
    with pytest.raises(ModelError, match="too little free memory"):
        start_engine(model, FakeCuda().card(), "fp32")


def test_an_engine_that_fails_its_check_is_replaced_only_under_auto(model, monkeypatch, caplog):
    on_the_fake = cuda.KIND._replace(
        precisions=lambda *_: ["fp32"],
        build=lambda model, *_: start_engine(model, FakeCuda().card(), "fp32"),
    )
    monkeypatch.setattr(choice, "KINDS", (on_the_fake, choice.KINDS[-1]))
    assert choice.build_engine(model, Runtime(device="cpu")).name == "cuda"
    monkeypatch.setattr(FakeGraph, "replay", lambda _: None)  # Its outputs go stale.
    assert choice.build_engine(model, Runtime(device="cpu")).name == "torch"
    assert "Using the torch engine" in caplog.text
    with pytest.raises(ModelError, match="fp32's"):
        choice.build_engine(model, Runtime(device="cpu", engine="cuda"))


CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update.\n"


@pytest.mark.parametrize(
    ("kernels", "card", "advice"),
    [
        (CUDA_13, (8, 9), None),
        (CUDA_13, (13, 0), None),
        (CUDA_12, (6, 1), None),
        (CUDA_13, (7, 0), "no kernels for the card .sm_70.*whl/cu126$"),
        (CUDA_12, (12, 0), "whl/cu130$"),
        (CUDA_13, RuntimeError(OLD_DRIVER), "too old .found version 12020.*whl/cu126$"),
        ([], (8, 9), "has no CUDA.*whl/cu130$"),
    ],
)
def test_a_gpu_that_torch_cannot_use_gets_one_line(kernels, card, advice, monkeypatch, caplog):
    def properties(_):
        if isinstance(card, Exception):
            raise card
        return SimpleNamespace(name="card", major=card[0], minor=card[1])

    monkeypatch.setattr(support, "_count_gpus", lambda: 1)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: bool(kernels))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: kernels)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    find_device = support.find_device.__wrapped__
    if advice is None:
        assert find_device("auto").type == find_device("cuda:0").type == "cuda"
        return
    with pytest.raises(ModelError, match=advice) as refusal:
        find_device("cuda")
    assert find_device("auto") == CPU
    assert caplog.messages == [f"Using the CPU, and by default the CPU's model, as {refusal.value}"]
    assert "\n" not in str(refusal.value)
