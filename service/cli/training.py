"""Subcommands that read labelled data."""

import json
import logging
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from frcnn.model.cache import replacing
from frcnn.model.data.coco import is_coco
from frcnn.model.data.formats import Source
from frcnn.model.data.splits import SCORING, split_of_folder
from frcnn.model.data.validation import read_for_training
from frcnn.model.engines.cuda.support import find_device
from frcnn.model.errors import FrcnnError
from frcnn.model.evaluation.scores import Scores, evaluate, unknown_classes
from frcnn.model.imaging.folders import find_images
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
    Path, Parameter(help="A COCO, Pascal VOC or YOLO dataset: its folder, or its main file.")
]


def train(
    *,
    data: DataFlag,
    out: Path,
    arch: run.Arch = "resnet50-lite",
    steps: Annotated[int | None, Parameter(validator=validators.Number(gte=8))] = None,
    short_side: int | None = None,
    validation: float | Path | None = None,
    unlabelled: Path | None = None,
    start: str | None = None,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Train a model on your classes. After a kill, the same command carries on where it stopped.

    Args:
        out: The .safetensors file to write.
        arch: vgg16 and zf are the networks of the Faster R-CNN paper.
        steps: Views to learn from. Default: four passes over the data, and at least 1,800, or
            1,200 for vgg16 and zf.
        short_side: The side that images are resized to. Default: 640, or 600 for vgg16 and zf.
        validation: What is scored along the way: a dataset, or a share of the data to hold out.
            Default: the validation split if there is one, and otherwise 0.05.
        unlabelled: More photographs, for COCO's classes only. DETR labels them, and teaches.
        start: A model to go on from: resnet50-lite, or a file that this command wrote.
        seed: Decides the order of the photographs, and how each is varied.
        device: cpu, cuda or cuda:N. auto takes a GPU where there is one.
    """
    check_output(out)
    target = find_device(device)
    dataset, held_out = read_for_training(data, validation)
    if not isinstance(held_out, float):  # Fails now, rather than a quarter of the way through.
        unknown_classes(held_out, [category.name for category in dataset.categories])
    more = find_images(unlabelled) if unlabelled else []
    if unlabelled and not (more and arch == "resnet50-lite"):
        raise FrcnnError("--unlabelled needs a folder of images, and --arch resnet50-lite")
    steps = steps or run.default_steps(dataset, arch)
    earlier = load_model(start) if start else None
    plan = run.Plan(dataset, arch, steps, held_out, short_side, more, earlier, seed)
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
    split: str | None = None,
    out: Path | None = None,
    report: Path | None = None,
    runtime: RuntimeFlags = AUTOMATIC,
    overrides: OverrideFlags = NOTHING_STATED,
) -> None:
    """Print COCO mAP on labelled data, for each class and overall, and a score threshold.

    Args:
        split: train, valid, trainval or test. Default: test if there is one, and otherwise valid.
        out: A JSON file for the scores.
        report: A folder for precision-recall curves and the worst misses.
    """
    pictures = [report / "precision-recall.png", report / "worst-misses.jpg"] if report else []
    if out and (out.suffix.lower() != ".json" or (out.is_file() and is_coco(out))):
        raise FrcnnError(f"--out needs a .json file that is not a dataset, and {out} will not do")
    for path in filter(None, [out, *pictures]):
        check_output(path)
    source = Source(data)
    dataset = source.read((split_of_folder(split) or split) if split else source.choose(SCORING))
    scores = evaluate(load_detector(model, overrides, runtime), dataset)
    _print_scores(scores)
    if out:
        with replacing(out) as scratch:
            scratch.write_text(json.dumps(scores.as_json(), indent=2) + "\n")
    if pictures:
        # Imported here, as matplotlib is slow to load.
        from frcnn.model.evaluation.report import draw_curves, draw_misses

        draw_curves(scores, pictures[0])
        draw_misses(scores, dataset, pictures[1])
        log.info("Wrote %s and %s", *pictures)


def _print_scores(scores: Scores) -> None:
    for name, ap in sorted(scores.per_class.items(), key=lambda item: -item[1]):
        print(f"{ap:5.1f}  {name}")
    if scores.unknown:
        print(f"Left out of the mean, as the model lacks them: {', '.join(scores.unknown)}")
    print(scores)
    print(scores.suggestion())
