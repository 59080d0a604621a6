"""Subcommands that read labelled data."""

import logging
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from frcnn.model.data.formats import read_dataset
from frcnn.model.engines.hardware import find_device
from frcnn.model.errors import FrcnnError
from frcnn.model.evaluation.report import draw_curves, draw_misses
from frcnn.model.evaluation.scores import evaluate
from frcnn.model.imaging.decoding import find_images
from frcnn.model.training import run
from frcnn.service.cli.flags import (
    AUTOMATIC,
    NOTHING_STATED,
    ModelFlag,
    OverrideFlags,
    RuntimeFlags,
)
from frcnn.service.cli.models import check_output
from frcnn.weights.loading import load_detector, load_model
from frcnn.weights.modelfile import write_model
from frcnn.weights.published import detr_trunk, imagenet_vgg16
from frcnn.weights.teacher import detr_teacher

log = logging.getLogger(__name__)

DataFlag = Annotated[
    Path, Parameter(help="A COCO JSON file or its folder; a Pascal VOC folder or image-set list.")
]


def train(
    *,
    data: DataFlag,
    out: Path,
    arch: run.Arch = "resnet50-lite",
    steps: Annotated[int | None, Parameter(validator=validators.Number(gte=8))] = None,
    short_side: int | None = None,
    validation: Annotated[float, Parameter(validator=validators.Number(gte=0, lt=1))] = 0.05,
    unlabelled: Path | None = None,
    start: str | None = None,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Train a model on your classes. After a kill, the same command carries on where it stopped.

    Args:
        out: The .safetensors file to write.
        arch: vgg16 and zf are the networks of the Faster R-CNN paper.
        steps: Photographs to draw. Default: four passes over the data, and at least 1,200.
        short_side: The side that images are resized to. Default: 608, or 600 for vgg16 and zf.
        validation: The share of the data that is held out and scored along the way.
        unlabelled: More photographs, for COCO's classes only. DETR labels them, and teaches.
        start: A model to go on from: resnet50-lite, or a file that this command wrote.
        seed: Decides the order of the photographs, and how each is varied.
        device: cpu, cuda or cuda:N. auto takes a GPU where there is one.
    """
    check_output(out)
    dataset, target = read_dataset(data), find_device(device)
    more = find_images(unlabelled) if unlabelled else []
    if unlabelled and not (more and arch == "resnet50-lite"):
        raise FrcnnError("--unlabelled needs a folder of images, and --arch resnet50-lite")
    log.info("%d photographs, %d classes", len(dataset.samples), len(dataset.categories))
    steps = steps or run.default_steps(dataset)
    earlier = load_model(start) if start else None
    plan = run.Plan(dataset, arch, steps, validation, short_side, more, earlier, seed)
    published = detr_trunk() if arch == "resnet50-lite" else {}
    published |= imagenet_vgg16() if arch == "vgg16" else {}
    teacher = detr_teacher(dataset.categories) if more else None
    model = run.train(plan, published, teacher, target, checkpoint := plan.checkpoint(out))
    write_model(model, out, with_trunk=False)
    checkpoint.unlink(missing_ok=True)
    log.info("Wrote %s", out)


def eval_(
    *,
    data: DataFlag,
    model: ModelFlag = None,
    report: Path | None = None,
    runtime: RuntimeFlags = AUTOMATIC,
    overrides: OverrideFlags = NOTHING_STATED,
) -> None:
    """Print COCO mAP on labelled data, for each class and overall, and a score threshold.

    Args:
        report: A folder for precision-recall curves and the worst misses.
    """
    pictures = [report / "precision-recall.png", report / "worst-misses.jpg"] if report else []
    for picture in pictures:
        check_output(picture)
    dataset = read_dataset(data)
    scores = evaluate(load_detector(model, overrides, runtime), dataset)
    for name, ap in sorted(scores.per_class.items(), key=lambda item: -item[1]):
        print(f"{ap:5.1f}  {name}")
    print(scores)
    print(
        f"Suggested score_threshold={scores.threshold:.2f}: "
        f"precision {scores.precision:.0f}%, recall {scores.recall:.0f}%"
    )
    if pictures:
        draw_curves(scores, pictures[0])
        draw_misses(scores, dataset, pictures[1])
        log.info("Wrote %s and %s", *pictures)
