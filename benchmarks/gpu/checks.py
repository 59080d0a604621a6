"""Each check prints what it saw, and fails by raising."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import torch
from PIL import Image

from benchmarks.gpu.bench import Bench, photo
from frcnn.model.detector import Detector
from frcnn.model.engines.checks import MAX_DRIFT, drift
from frcnn.model.engines.cuda.graphs import RECURRENCES
from frcnn.model.engines.pytorch import torch_engine
from frcnn.model.networks.network import load_network
from frcnn.model.results import Result
from tests.references.families import seeded_model
from tests.support import rows_of

MIXED_SIZES = [(640, 480), (480, 640), (1280, 720), (333, 500), (500, 500), (3000, 2000), (900, 90)]
CAP_BYTES = 8 * 10**9
MIN_EXACT, MIN_ALIKE = 0.95, 0.7
"""The shares of boxes that must match in fp32 and in 16 bits. Seeded scores have many near ties."""


def family_agrees_with_the_cpu(bench: Bench, family: str) -> None:
    model = seeded_model(family, min(bench.short_side, 320), bench.proposals)
    expected = _detect(Detector(model, torch_engine(load_network(model))), photo())
    for precision in bench.precisions:
        detector = bench.detector(model, precision)
        launched = _detect(detector, photo())
        _capture(detector, photo())
        replayed = _detect(detector, photo())
        exact, error = precision == "fp32", drift(detector.engine, model)
        share = min(_matched(found, expected, exact) for found in (launched, replayed))
        print(f"  {precision}: dense outputs {error:.2%} off, {share:.0%} of boxes match")
        assert detector.engine.graphs.graphs, "no graph was captured"
        assert _matched(replayed, launched, exact) >= MIN_EXACT, "the graph gives other answers"
        if exact or error < MAX_DRIFT:  # Otherwise `auto` would not pick this precision.
            assert share >= (MIN_EXACT if exact else MIN_ALIKE)


def mixed_sizes_under_load(bench: Bench) -> None:
    _load(bench, bench.detector(seeded_model("resnet50-fpn", bench.short_side, bench.proposals)))


def eight_gigabytes(bench: Bench) -> None:
    """The heaviest model, told of the cap, and then with a budget that ignores it."""
    model = seeded_model("resnet50-fpn-v2", bench.short_side, bench.proposals)
    if not bench.is_gpu:
        return _load(bench, bench.detector(model, memory_gb=8))
    total = torch.cuda.get_device_properties(bench.device).total_memory
    try:
        for cap, memory_gb in ((CAP_BYTES, 8), (CAP_BYTES / 3, None)):
            torch.cuda.set_per_process_memory_fraction(min(1.0, cap / total), bench.device.index)
            _load(bench, bench.detector(model, memory_gb=memory_gb))
            print(f"  {torch.cuda.max_memory_reserved(bench.device) / 1e9:.1f} GB at the peak")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, bench.device.index)
    return None


def a_failed_capture(bench: Bench) -> None:
    detector = bench.detector(seeded_model("resnet50-fpn", bench.short_side, bench.proposals))
    graphs, card = detector.engine.graphs, detector.engine.card
    wide, tall = photo(), photo((480, 640))
    expected = [_detect(detector, image) for image in (wide, tall)]
    _capture(detector, wide)

    def reading_on_the_host(stage, inputs, capture=card.capture):
        def illegal(**tensors):
            tensors["im_info"].sum().item()  # CUDA refuses this, and spoils the capture.
            return stage(**tensors)

        return capture(illegal, inputs)

    with patch.object(card, "capture", reading_on_the_host):
        _capture(detector, tall)
    assert (len(graphs.graphs), graphs.room) == (1, 0), "the capture did not fail"
    card.release_cache()
    for image, before in zip((wide, tall), expected, strict=True):
        assert _matched(_detect(detector, image), before, exact=False) >= MIN_EXACT
    print("  The earlier graph and the launched kernels both give their old answers")


def _load(bench: Bench, detector: Detector) -> None:
    images = [photo(size) for size in MIXED_SIZES]
    alone = [_detect(detector, image) for image in images]
    turns = [index % len(images) for index in range(len(images) * bench.count(60))]
    with ThreadPoolExecutor(detector.engine.workers) as threads:
        answers = list(threads.map(lambda index: _detect(detector, images[index]), turns))
    worst = min(_matched(x, alone[index], False) for x, index in zip(answers, turns, strict=True))
    engine = detector.engine
    print(
        f"  {len(answers)} answers, of which the worst has {worst:.0%} of its boxes when sent "
        f"alone. Batches of up to {engine.batcher.limit}; {len(engine.graphs.graphs)} graphs"
    )
    assert worst >= MIN_ALIKE


def _detect(detector: Detector, image: Image.Image) -> Result:
    return detector.detect(image, score_threshold=0)


def _capture(detector: Detector, image: Image.Image) -> None:
    for _ in range(RECURRENCES):
        detector.detect(image)
    detector.engine.graphs.finish_capture()


def _matched(found: Result, expected: Result, exact: bool) -> float:
    """The share of the best 50 expected boxes that were found, with their class and score."""
    ours, theirs = torch.tensor(rows_of(found)), torch.tensor(rows_of(expected))[:50]
    score, pixels = (1e-3, 0.5) if exact else (0.05, 0.01 * expected.image.width)
    close = (theirs[:, None] - ours).abs() <= torch.tensor([0, score, *[pixels] * 4])
    return close.all(2).any(1).float().mean().item()
