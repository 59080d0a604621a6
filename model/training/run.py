"""One training run, from a dataset to a calibrated model."""

import hashlib
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor
from tqdm import tqdm

from frcnn.model.data.dataset import Dataset, Sample
from frcnn.model.model import Model
from frcnn.model.optimize.calibration import calibrate
from frcnn.model.spec import Spec
from frcnn.model.training.classic import classic_spec, untrained_classic
from frcnn.model.training.lite import lite_spec, untrained_lite
from frcnn.model.training.loop import Trainer
from frcnn.model.training.recipes import RECIPES, continued, recipe_for
from frcnn.model.training.teacher import Teacher
from frcnn.model.training.views import mixed_schedule, random_view, schedule

Arch = Literal["resnet50-lite", "vgg16", "zf"]
PASSES = 4
PROPOSALS_PER_OBJECT, MAX_PROPOSALS = 2, 2000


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
        facts = repr((truth, settings, RECIPES, *weights))
        return out.with_name(f"{out.name}.{hashlib.sha256(facts.encode()).hexdigest()[:8]}.resume")


def default_steps(dataset: Dataset, arch: Arch) -> int:
    """A few passes over the data, within limits."""
    recipe = RECIPES["detr" if arch == "resnet50-lite" else arch]
    return min(max(PASSES * len(dataset.samples), recipe.min_steps), 100_000)


def with_room_for(data: Dataset, spec: Spec) -> Spec:
    """Raise the number of proposals, if the most crowded image needs more."""
    most_objects = max(len(sample.boxes) for sample in data.samples)
    needed = min(PROPOSALS_PER_OBJECT * most_objects, MAX_PROPOSALS)
    if needed <= spec.proposals.post_nms:
        return spec
    counts = {"post_nms": needed, "pre_nms": max(spec.proposals.pre_nms, 2 * needed)}
    return spec.model_copy(update={"proposals": spec.proposals.model_copy(update=counts)})


def train(
    plan: Plan,
    published: Mapping[str, Tensor],
    teacher: Teacher | None,
    device: torch.device,
    checkpoint: Path,
) -> Model:
    """Train over the `published` weights of the architecture's backbone."""
    for path in tqdm(plan.unlabelled, "Checking", unit="image", disable=not plan.unlabelled):
        Sample.of(path, []).load()  # A damaged file fails now, rather than hours into the run.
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
    spec = with_room_for(data, spec)
    samples = schedule(data.samples, min(recipe_for(spec).calibration_images, plan.steps), seed=1)
    if plan.start:
        start = continued(plan.start, spec, published)
    else:
        rng, shown = random.Random(0), tqdm(samples, "Preparing", unit="image")
        start = untrained(spec, published, (random_view(x, spec, rng)[0] for x in shown))
    order = mixed_schedule(data.samples, plan.unlabelled, plan.steps, plan.seed)
    model = Trainer(start, teacher, device, checkpoint).fit(order, held_out, plan.seed)
    stored = {name: tensor.half() for name, tensor in model.tensors.items()}
    images = (sample.path for sample in tqdm(samples, "Calibrating", unit="image"))
    calibrated = calibrate(replace(model, tensors={**stored, **published}), images)
    # The frozen layers keep the ranges that the others were trained behind.
    return replace(calibrated, ranges={**calibrated.ranges, **model.ranges})
