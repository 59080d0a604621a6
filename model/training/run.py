"""One training run, from a dataset to a calibrated model."""

import hashlib
import logging
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor
from tqdm import tqdm

from frcnn.model.data.dataset import Dataset
from frcnn.model.engines.hardware import cores
from frcnn.model.model import Model
from frcnn.model.optimize.calibration import calibrate
from frcnn.model.training.classic import classic_spec, untrained_classic
from frcnn.model.training.frozen import frozen_stage
from frcnn.model.training.lite import lite_spec, untrained_lite
from frcnn.model.training.loop import Trainer
from frcnn.model.training.recipes import continued, recipe_for
from frcnn.model.training.teacher import Teacher, label
from frcnn.model.training.views import random_view, rarities, schedule

log = logging.getLogger(__name__)

Arch = Literal["resnet50-lite", "vgg16", "zf"]


@dataclass(frozen=True)
class Plan:
    """All that decides what a run gives."""

    dataset: Dataset
    arch: Arch
    steps: int
    validation: float | Dataset
    """The share of the dataset to hold out, or a set of the user's own."""
    short_side: int | None
    unlabelled: list[Path]
    start: Model | None
    seed: int

    def checkpoint(self, out: Path) -> Path:
        """Where the run keeps its progress. Another plan gives another name."""
        truth = [(s.path.name, s.boxes.tolist(), s.slots.tolist()) for s in self.dataset.samples]
        weights = [self.start.digest()] if self.start else []
        share = 0.0 if isinstance(self.validation, Dataset) else self.validation
        settings = replace(self, dataset=replace(self.dataset, samples=[]), validation=share)
        facts = repr((truth, settings, *weights))
        return out.with_name(f"{out.name}.{hashlib.sha256(facts.encode()).hexdigest()[:8]}.resume")


def default_steps(dataset: Dataset) -> int:
    """Four passes over the data, within limits."""
    return min(max(4 * len(dataset.samples), 1200), 100_000)


def train(
    plan: Plan,
    published: Mapping[str, Tensor],
    teacher: Teacher | None,
    device: torch.device,
    checkpoint: Path,
) -> Model:
    """Train over the `published` weights of the architecture's backbone."""
    torch.manual_seed(plan.seed)
    if isinstance(plan.validation, Dataset):
        data, held_out = plan.dataset, plan.validation
    else:
        data, held_out = plan.dataset.split(plan.validation)
    if plan.arch == "resnet50-lite":
        spec, untrained = lite_spec(data.categories, plan.short_side), untrained_lite
    else:
        spec = classic_spec(plan.arch, data.categories, plan.short_side)
        untrained = untrained_classic
    samples = schedule(data.samples, min(recipe_for(spec).calibration_images, plan.steps), seed=1)
    if plan.start:
        start = continued(plan.start, spec)
    else:
        rng, shown = random.Random(0), tqdm(samples, "Preparing", unit="image")
        start = untrained(spec, published, (random_view(x, spec, rng)[0] for x in shown))
    if plan.unlabelled:
        stage = frozen_stage(start, teacher, device, cores())
        more = [label(x, stage, spec) for x in tqdm(plan.unlabelled, "Labelling", unit="image")]
        rare = [s for s, r in zip(more, rarities(more, among=data.samples), strict=True) if r > 1]
        log.info("%d model-labelled photographs show a rare class, and are used", len(rare))
        data = replace(data, samples=data.samples + rare)
    model = Trainer(start, teacher, device, checkpoint).fit(data, held_out, plan.steps, plan.seed)
    stored = {name: tensor.half() for name, tensor in model.tensors.items()}
    images = (sample.path for sample in tqdm(samples, "Calibrating", unit="image"))
    calibrated = calibrate(replace(model, tensors={**stored, **published}), images)
    # The frozen layers keep the ranges that the others were trained behind.
    return replace(calibrated, ranges={**calibrated.ranges, **model.ranges})
