"""One training run, from a dataset to a calibrated model."""

import hashlib
import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from frcnn.model.calibration import calibrate
from frcnn.model.engines.hardware import cores
from frcnn.model.model import Model
from frcnn.model.training.datasets import Dataset
from frcnn.model.training.frozen import frozen_stage
from frcnn.model.training.lite import lite_spec, untrained_lite
from frcnn.model.training.loop import Trainer
from frcnn.model.training.teacher import Teacher, label
from frcnn.model.training.views import random_view, rarities, schedule

log = logging.getLogger(__name__)

CALIBRATION_IMAGES = 64


def default_steps(dataset: Dataset) -> int:
    """Eight passes over the data, within limits."""
    return min(max(8 * len(dataset.samples), 1500), 100_000)


def checkpoint_path(out: Path, dataset: Dataset, steps: int, validation: float) -> Path:
    """Where a run keeps its progress. Other data or settings give another name."""
    truth = [(s.path.name, s.boxes.tolist(), s.slots.tolist()) for s in dataset.samples]
    run = repr((truth, dataset.categories, steps, validation))
    return out.with_name(f"{out.name}.{hashlib.sha256(run.encode()).hexdigest()[:8]}.resume")


def train_lite(
    dataset: Dataset,
    detr: Mapping[str, Tensor],
    steps: int,
    validation: float,
    device: torch.device,
    checkpoint: Path,
    teacher: Teacher | None = None,
    unlabelled: Sequence[Path] = (),
) -> Model:
    """Train `resnet50-lite` over DETR's trunk, holding out a `validation` share of the data."""
    torch.manual_seed(0)
    data, held_out = dataset.split(validation)
    spec, rng = lite_spec(dataset.categories), random.Random(0)
    samples = schedule(data.samples, min(CALIBRATION_IMAGES, steps), seed=1)
    inputs = (random_view(s, spec, rng)[0] for s in tqdm(samples, "Whitening", unit="image"))
    start = untrained_lite(spec, detr, inputs)
    if unlabelled:
        stage = frozen_stage(start, teacher, device, cores())
        more = [label(path, stage, spec) for path in tqdm(unlabelled, "Labelling", unit="image")]
        rare = [s for s, r in zip(more, rarities(more, among=data.samples), strict=True) if r > 1]
        log.info("%d model-labelled photographs show a rare class, and are used", len(rare))
        data = replace(data, samples=data.samples + rare)
    model = Trainer(start, teacher, device, checkpoint).fit(data, held_out, steps)
    stored = {name: tensor.half() for name, tensor in model.tensors.items()}
    images = (sample.path for sample in tqdm(samples, "Calibrating", unit="image"))
    return calibrate(replace(model, tensors={**stored, **detr}), images)
