"""ResNet-50 FPN on a 640×480 photograph, which is 800×1088 on a GPU: us against torchvision."""

import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch
from torch.profiler import profile
from torchvision.transforms.functional import to_tensor

from benchmarks.gpu.bench import Bench, photo
from benchmarks.harness import serving
from frcnn.model.engines.cuda.graphs import RECURRENCES
from frcnn.model.engines.hardware import describe
from frcnn.model.model import Model
from frcnn.model.results import Options
from frcnn.model.stopwatch import Stopwatch
from frcnn.weights.loading import load_model
from tests.references.torchvision_models import build
from tests.support import encoded


def through_python(bench: Bench) -> None:
    image, reference = photo(), torch.load(_pickled(bench), weights_only=False).to(bench.device)

    @torch.inference_mode()
    def eager(autocast: bool) -> None:
        with torch.autocast(bench.device.type, enabled=autocast):
            reference([to_tensor(image).to(bench.device)])[0]["boxes"].cpu()

    theirs = _milliseconds(bench, lambda: eager(False))
    print(f"  torchvision, fp32: {theirs:.1f} ms")
    print(f"  torchvision, autocast: {_milliseconds(bench, lambda: eager(True)):.1f} ms")
    for precision in bench.precisions:
        detector = bench.detector(_model(bench), precision)
        ours = _milliseconds(bench, partial(detector.detect, image, score_threshold=0.05))
        list(detector.detect_many([image] * bench.count(100)))  # To meet each batch size once.
        start = time.perf_counter()
        count = len(list(detector.detect_many([image] * bench.count(400))))
        rate = count / (time.perf_counter() - start)
        print(f"  frcnn, {precision}: {ours:.1f} ms, {theirs / ours:.1f}×; {rate:.1f} images/s")


def through_http(bench: Bench) -> None:
    checkpoint, jpeg = _pickled(bench), encoded(photo(), "JPEG")
    on_device = ("--device", bench.device)
    engine = ("--engine", "cuda" if bench.is_gpu else "torch")
    peer = ("benchmarks.peers", "eager", "pickled", checkpoint, *on_device)
    contenders = {
        "frcnn": (("frcnn", "serve", "--model", checkpoint, *on_device, *engine), 2000),
        "torchvision, fp32": (peer, 200),
        "torchvision, autocast": ((*peer, "--autocast"), 200),
    }
    if not (bench.is_gpu or describe().bf16):
        del contenders["torchvision, autocast"]  # Emulated, it would take minutes.
    for name, (command, requests) in contenders.items():
        with serving(*command) as server:
            latency = _milliseconds(bench, partial(server.send, "/detect", jpeg))
            server.throughput([jpeg], 32, bench.count(100))
            rate = server.throughput([jpeg], 32, bench.count(requests))
        print(f"  {name}: {latency:.1f} ms alone, {rate:.1f} images/s with 32 clients")


def profile_a_request(bench: Bench) -> None:
    """It is profiled before its graph exists, so that each kernel shows with its operator."""
    detector, jpeg = bench.detector(_model(bench)), encoded(photo(), "JPEG")
    engine = detector.engine
    engine.graphs.room = 0
    detector.detect(jpeg)
    every_thread = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    with profile(experimental_config=every_thread, acc_events=True) as profiler:
        detector.run(jpeg, Options(), timed := Stopwatch())
    profiler.export_chrome_trace(str(bench.report / "request.trace.json"))
    order = "self_device_time_total" if bench.is_gpu else "self_cpu_time_total"
    table = profiler.key_averages().table(sort_by=order, row_limit=40)
    (bench.report / "request.txt").write_text(table)
    print(" ", ", ".join(f"{stage} {1000 * s:.1f} ms" for stage, s in timed.seconds.items()))
    print(f"  Wrote request.txt and request.trace.json in {bench.report}")


def _pickled(bench: Bench) -> Path:
    """The seeded torchvision model, pickled whole, so that it carries its input size."""
    path = bench.scratch / "resnet50-fpn.pth"
    if path.exists():
        return path
    sides = {"min_size": bench.short_side, "max_size": bench.short_side * 5 // 3}
    proposals = bench.proposals or 1000
    model = build(
        "fasterrcnn_resnet50_fpn", num_classes=91, rpn_post_nms_top_n_test=proposals, **sides
    )
    torch.save(model, path)
    return path


def _model(bench: Bench) -> Model:
    return load_model(_pickled(bench))


def _milliseconds(bench: Bench, run: Callable[[], object]) -> float:
    timeit.repeat(run, number=1, repeat=5 * RECURRENCES if bench.is_gpu else 1)
    return 1000 * median(timeit.repeat(run, number=1, repeat=bench.count(100)))
