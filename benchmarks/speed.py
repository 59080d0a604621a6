"""Whole HTTP requests: us against the alternatives, on the same weights, in one run."""

import json
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path

import cyclopts
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.contenders import contenders
from benchmarks.harness import Answer, Server, serving
from frcnn.model.data.dataset import Dataset, Sample
from frcnn.model.data.formats import read_dataset
from frcnn.model.evaluation.scores import score
from frcnn.model.labels.standard import COCO_80
from frcnn.model.results import Box, Detection
from frcnn.weights.catalogue import BUILT_IN
from tests.support import encoded

MODELS = (BUILT_IN, "resnet50-fpn", "mobilenet-v3-fpn", "vgg16")
DETECT = "/detect?score_threshold=0.05"
"""torchvision's own threshold, so that all report the same boxes."""
SETTLE_SECONDS = 0.2
"""ONNX Runtime's threads spin on after a request, and would take a core from the next server."""

Row = dict[str, float]


def resized(sample: Sample, size: tuple[int, int]) -> bytes:
    """With a sensor's noise, which makes 12 megapixels the 3 or 4 MB that a phone writes."""
    noise = np.random.default_rng(0).integers(-8, 9, (size[1], size[0], 1), np.int16)
    pixels = (np.array(sample.load().resize(size)) + noise).clip(0, 255).astype(np.uint8)
    return encoded(Image.fromarray(pixels), "JPEG", quality=90)


def detections(answer: Answer, labels: list[str]) -> list[Detection]:
    return [
        Detection(**d)
        if "label" in d
        else Detection(
            label=labels[d["slot"] - 1],
            class_id=d["slot"],
            score=d["score"],
            box=dict(zip(Box.model_fields, d["box"], strict=True)),
        )
        for d in json.loads(answer.body)["detections"]
    ]


def race(
    commands: dict[str, list[object]],
    inputs: dict[str, list[bytes]],
    truth: Dataset | None,
    labels: list[str] = COCO_80,
) -> dict[str, Row]:
    """The servers take turns at each image, so that a host's slow spell falls on all alike."""
    photos, servers = inputs["p50"], {}
    with ExitStack() as running:
        for name, command in commands.items():
            if name.startswith(("frcnn", "OpenVINO")):
                with serving(*command):  # The first start fills its cache.
                    pass
            servers[name] = running.enter_context(serving(*command))
            servers[name].throughput(photos, 16, len(photos), DETECT)  # To meet each shape once.
        answers = {name: {size: [] for size in inputs} for name in servers}
        for size, files in inputs.items():
            for file, (name, server) in product(files, servers.items()):
                time.sleep(SETTLE_SECONDS)
                answers[name][size].append(server.send(DETECT, file))
        rates = {name: [] for name in servers}
        for name in [*servers, *reversed(servers)]:
            time.sleep(SETTLE_SECONDS)
            rates[name].append(servers[name].throughput(photos, 16, len(photos), DETECT))
        return {
            name: summary(server, answers[name], np.mean(rates[name]), truth, labels)
            for name, server in servers.items()
        }


def summary(
    server: Server,
    answers: dict[str, list[Answer]],
    rate: float,
    truth: Dataset | None,
    labels: list[str],
) -> Row:
    assert {a.status for batch in answers.values() for a in batch} == {200}
    ms = {size: [1000 * a.seconds for a in batch] for size, batch in answers.items()}
    row = {"p50": np.median(ms["p50"]), "p99": np.percentile(ms["p50"], 99)}
    row |= {size: np.median(values) for size, values in ms.items()}
    row |= {"Images/s": rate, "Peak MB": server.megabytes("VmHWM"), "Start s": server.start_seconds}
    usual = answers["p50"]
    row["Boxes"] = np.median([len(json.loads(a.body)["detections"]) for a in usual])
    if usual[0].stages:
        dense = [(a.stages["trunk"] + a.stages["head"]) / a.seconds for a in usual]
        row["Not dense %"] = 100 - 100 * np.median(dense)
    if truth:
        row["mAP"] = score([detections(answer, labels) for answer in usual], truth, labels).map
    return row


def print_table(model: str, rows: dict[str, Row]) -> None:
    columns = list(next(iter(rows.values())))
    digits = dict.fromkeys(columns, 0) | {"Images/s": 2, "Start s": 1, "mAP": 1}
    print(f"\n| `{model}` | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for name, row in rows.items():
        cells = (f"{row[c]:.{digits[c]}f}" if c in row else "" for c in columns)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def draw_chart(results: dict[str, dict[str, Row]], path: Path) -> None:
    figure = Figure((3 + 2.2 * len(results), 2.6), layout="constrained")
    charts = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, (model, rows) in zip(charts, results.items(), strict=True):
        colours = ["tab:blue" if name.startswith("frcnn") else "silver" for name in rows]
        bars = axes.barh(list(rows), [row["p50"] for row in rows.values()], color=colours)
        axes.bar_label(bars, fmt="%.0f", padding=2)
        axes.set(title=model, xticks=[], xmargin=0.3, ylim=(len(rows) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Milliseconds for one request (median; shorter is better)", size=10)
    figure.savefig(path, dpi=110)


def main(
    data: Path,
    *,
    model: tuple[str, ...] = MODELS,
    requests: int = 16,
    only: str = "",
    keep: Path | None = None,
    chart: Path | None = None,
) -> None:
    """Print a table for each model: milliseconds with one client, and throughput with 16.

    Args:
        data: COCO-sized photographs with their labels.
        model: Repeatable.
        requests: For each COCO-sized figure. The other sizes get half as many.
        only: Run only the contenders whose names hold this.
        keep: A folder that keeps the exported models for the next run.
        chart: A picture to write.
    """
    dataset, results = read_dataset(data), {}
    timed = replace(dataset, samples=dataset.samples[:requests])
    inputs = {"p50": [sample.path.read_bytes() for sample in timed.samples]}
    for label, size in {"320×320": (320, 320), "12 MP": (4000, 3000)}.items():
        inputs[label] = [resized(sample, size) for sample in timed.samples[: requests // 2]]
    with tempfile.TemporaryDirectory() as scratch:
        for name in model:
            others = [sample.path for sample in dataset.samples[-4:]]
            commands = contenders(name, keep or Path(scratch), others)
            chosen = {who: command for who, command in commands.items() if only in who}
            results[name] = race(chosen, inputs, timed if name == BUILT_IN else None)
            print_table(name, results[name])
    if chart:
        draw_chart(results, chart)


if __name__ == "__main__":
    cyclopts.run(main)
