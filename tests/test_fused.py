"""The GPU engine's logic, on the CPU: fixed shapes, batching and the start-up check."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import ops

from frcnn.model.detector import Detector
from frcnn.model.engines.base import Engine
from frcnn.model.engines.choice import with_fused_pass
from frcnn.model.engines.cuda import fused as fused_module
from frcnn.model.engines.cuda.batching import Batcher
from frcnn.model.engines.cuda.fused import Fused, fixed_pass
from frcnn.model.engines.pytorch import torch_engine
from frcnn.model.imaging.transform import plan_resize, to_input
from frcnn.model.networks.network import Network, load_network
from frcnn.model.ops import boxes as box_ops
from frcnn.model.ops.devices import CPU
from frcnn.model.training.classic import classic_spec
from frcnn.model.training.lite import lite_spec
from frcnn.weights.loading import load_model
from frcnn.weights.overrides import Overrides
from tests.servers import until
from tests.support import CAT, COFFEE, PHOTOS, assert_same_detections, rows_of


@pytest.fixture(scope="module")
def model():
    return load_model("resnet50-lite", Overrides(short_side=192))


@pytest.fixture(scope="module")
def plain(model):
    return torch_engine(load_network(model), CPU, "fp32")


@given(st.integers(0, 10**6), st.floats(0.1, 0.9))
def test_masked_nms_is_torchvisions(seed, threshold):
    rng = torch.Generator().manual_seed(seed)
    corners = 40 * torch.rand(2, 80, 2, generator=rng)
    boxes = torch.cat([corners, corners + 10 + 30 * torch.rand(2, 80, 2, generator=rng)], 2)
    usable = torch.rand(2, 80, generator=rng) > 0.2
    kept, settled = box_ops.nms_mask(boxes, usable, threshold)
    assert settled
    for row in range(2):
        places = usable[row].nonzero()[:, 0]
        expected = places[ops.nms(boxes[row, places], -places.float(), threshold)]
        assert kept[row].nonzero()[:, 0].tolist() == expected.tolist()


def test_a_chain_too_long_for_the_rounds_is_reported():
    chain = torch.tensor([0.0, 0, 10, 10]) + torch.arange(99)[:, None] * torch.tensor([3, 0, 3, 0])
    assert not box_ops.nms_mask(chain[None], torch.ones(1, 99, dtype=torch.bool), 0.5)[1]


def test_the_fused_pass_gives_the_plain_answers(model, plain, monkeypatch):
    fast = with_fused_pass(plain, model)
    assert fast.fused
    for rounds in (box_ops.NMS_ROUNDS, 1):  # With one, every image is handed to the plain path.
        monkeypatch.setattr(box_ops, "NMS_ROUNDS", rounds)
        for photo in PHOTOS:
            results = (Detector(model, e).detect(photo, score_threshold=0) for e in (fast, plain))
            assert_same_detections(*map(rows_of, results), threshold=0, at_least=3)


def test_an_answer_does_not_depend_on_the_batch(model, plain):
    batch = []
    for photo, width in ((CAT, 250), (COFFEE, 230)):
        with Image.open(photo) as image:
            info = plan_resize(192, width, model.spec.resize)
            batch.append((to_input(image.resize((width, 192)), info, model.spec), info))
    fused = Fused(plain, model.spec)
    for item, together in zip(batch, fused.run(batch), strict=True):
        (alone,) = fused.run([item])
        assert (alone.batch_size, together.batch_size) == (1, 2)
        for ours, expected in zip(together[:4], alone[:4], strict=True):
            torch.testing.assert_close(ours[:50], expected[:50], atol=1e-2, rtol=1e-3)


class NoHostTensors(TorchDispatchMode):
    """A graph cannot record a copy from the host."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert not any(isinstance(x, torch.Tensor) and x.is_cpu and x.dim() for x in args), function
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("family", ["lite", "zf", "mobilenet"])
def test_the_pass_never_reads_its_data(family, checkpoint):
    """Meta tensors have shapes and no values, so anything that would wait for a GPU raises."""
    spec = load_model(checkpoint).spec
    spec = {"lite": lite_spec(spec.classes), "zf": classic_spec("zf", spec.classes)}.get(
        family, spec
    )
    with torch.device("meta"):
        network, inputs = Network(spec), (torch.empty(2, 3, 320, 416), torch.empty(2, 3))
    engine = Engine("meta", torch.device("meta"), "fp32", network.trunk, network.head, spec)
    fixed_pass(engine, spec, *inputs)  # The first run uploads the constants.
    with NoHostTensors():
        boxes, _, logits, _, settled = fixed_pass(engine, spec, *inputs)
    assert boxes.shape == (2, spec.proposals.post_nms, 4)
    assert (logits.shape[2], settled.shape) == (4, (2,))


def test_a_fused_pass_that_is_wrong_is_not_used(model, plain, monkeypatch, caplog):
    first = {}

    def stale(engine, spec, pixels, im_info):  # As a graph that ignores its inputs would be.
        return first.setdefault(len(pixels), fixed_pass(engine, spec, pixels, im_info))

    monkeypatch.setattr(fused_module, "fixed_pass", stale)
    assert with_fused_pass(plain, model) == replace(plain, fused=None)
    assert "failed its check" in caplog.text


def test_a_batch_is_what_came_while_the_last_one_ran():
    batches, go = [], threading.Event()

    def run(items):
        batches.append(items)
        assert go.wait(30)
        if "b1" in items:
            raise MemoryError
        return [item.upper() for item in items]

    batcher, futures = Batcher(run, limit=4), {}
    with ThreadPoolExecutor(10) as threads:
        for item in "a0 a1 b1 a2 a3 b2 a4 a5 a6 a7".split():
            futures[item] = threads.submit(batcher, item[0], item)
            until(lambda: len(batcher) == len(futures))
        go.set()
    assert [" ".join(batch) for batch in batches] == ["a0", "a1 a2 a3 a4", "b1 b2", "a5 a6", "a7"]
    for item, future in futures.items():
        if item[0] == "a":
            assert future.result() == item.upper()
        else:
            assert isinstance(future.exception(), MemoryError)
