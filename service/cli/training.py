"""Subcommands that read labelled data."""

import logging
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators
from safetensors.torch import load_file

from frcnn.model.engines.hardware import find_device
from frcnn.model.images import find_images
from frcnn.model.training.evaluation import evaluate
from frcnn.model.training.formats import read_dataset
from frcnn.model.training.run import checkpoint_path, default_steps, train_lite
from frcnn.service.cli.flags import (
    AUTOMATIC,
    NOTHING_STATED,
    ModelFlag,
    OverrideFlags,
    RuntimeFlags,
)
from frcnn.service.cli.models import check_output
from frcnn.weights.catalogue import DETR
from frcnn.weights.importers.detr import import_teacher
from frcnn.weights.loading import load_detector
from frcnn.weights.modelfile import published_trunk, write_model

log = logging.getLogger(__name__)

DataFlag = Annotated[
    Path, Parameter(help="A COCO JSON file or its folder; a Pascal VOC folder or image-set list.")
]


def train(
    *,
    data: DataFlag,
    out: Path,
    steps: Annotated[int | None, Parameter(validator=validators.Number(gte=8))] = None,
    validation: Annotated[float, Parameter(validator=validators.Number(gte=0, lt=1))] = 0.05,
    unlabelled: Path | None = None,
    device: str = "auto",
) -> None:
    """Train resnet50-lite. After a kill, the same command carries on where it stopped.

    Args:
        out: The .safetensors file to write.
        steps: Photographs to draw. Default: eight passes over the data, and at least 1,500.
        validation: The share of the data that is held out and scored along the way.
        unlabelled: For COCO's classes only: more photographs. DETR labels them, and teaches.
        device: cpu, cuda or cuda:N. auto takes a GPU where there is one.
    """
    check_output(out)
    dataset, target = read_dataset(data), find_device(device)
    steps = steps or default_steps(dataset)
    log.info("%d photographs, %d classes", len(dataset.samples), len(dataset.categories))
    checkpoint = checkpoint_path(out, dataset, steps, validation)
    teacher = import_teacher(load_file(DETR.fetch()), dataset.categories) if unlabelled else None
    more = find_images(unlabelled) if unlabelled else []
    model = train_lite(
        dataset, published_trunk(), steps, validation, target, checkpoint, teacher, more
    )
    write_model(model, out, with_trunk=False)
    checkpoint.unlink(missing_ok=True)
    log.info("Wrote %s", out)


def eval_(
    *,
    data: DataFlag,
    model: ModelFlag = None,
    runtime: RuntimeFlags = AUTOMATIC,
    overrides: OverrideFlags = NOTHING_STATED,
) -> None:
    """Print COCO mAP on labelled data, for each class and overall."""
    dataset = read_dataset(data)
    scores = evaluate(load_detector(model, overrides, runtime), dataset)
    for name, ap in sorted(scores.per_class.items(), key=lambda item: -item[1]):
        print(f"{ap:5.1f}  {name}")
    print(scores)
