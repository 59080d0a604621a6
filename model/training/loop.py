"""The training loop.

A second thread runs a frozen backbone on fresh views, in the precision that it will serve in.
"""

import random
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from frcnn.model.cache import replacing
from frcnn.model.data.dataset import Dataset, Sample
from frcnn.model.detector import Detector
from frcnn.model.engines.base import Engine
from frcnn.model.engines.hardware import describe
from frcnn.model.evaluation.scores import Scores, evaluate
from frcnn.model.model import Model
from frcnn.model.networks.lite.detr import PUBLISHED
from frcnn.model.networks.network import load_network
from frcnn.model.ops.devices import CPU
from frcnn.model.pipeline.chain import Chain
from frcnn.model.training.frozen import frozen_stage
from frcnn.model.training.learner import above_frozen, lesson_loss
from frcnn.model.training.lessons import Lesson, lessons
from frcnn.model.training.optimizer import Optimizer
from frcnn.model.training.recipes import recipe_for
from frcnn.model.training.teacher import Teacher
from frcnn.model.training.views import Unlabelled

RECENT_VIEWS = 300
VALIDATIONS = 4
CHECKPOINT_SECONDS = 60


class Trainer:
    """Trains all of a model that its recipe does not freeze."""

    def __init__(
        self, start: Model, teacher: Teacher | None, device: torch.device, checkpoint: Path
    ):
        """Carries on from `checkpoint`, if a stopped run left one."""
        self.start = start
        self.checkpoint = checkpoint
        self.hardware = describe(device)
        self.recipe = recipe_for(start.spec)
        self.network = load_network(start)
        saved = torch.load(checkpoint, CPU, weights_only=True) if checkpoint.exists() else {}
        self.network.load_state_dict(saved.get("tensors", {}), strict=False)
        self.done: int = saved.get("step", 0)

        cores = self.hardware.cores
        self.threads = max(1, cores // 2) if self.recipe.frozen_backbone else cores
        self.frozen = frozen_stage(start, teacher, device, self.threads)
        for part in self._trained_parts():
            part.requires_grad_(True).to(device)
            part.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = Optimizer(self.network, self.hardware)
        if saved:
            self.optimizer.restore(saved["momenta"])

    def fit(self, order: Sequence[Sample | Unlabelled], validation: Dataset, seed: int) -> Model:
        """Take a step on each item of `order`, but for those that a stopped run has taken."""
        steps = len(order)
        fresh = lessons(order, self.done, seed, self.start.spec, self.frozen, self.hardware.device)
        recent: deque[Lesson] = deque(maxlen=RECENT_VIEWS)
        losses: deque[float] = deque(maxlen=200)
        rng, saved_at = random.Random(self.done), time.monotonic()
        bar = tqdm(desc="Training", initial=self.done, total=steps, unit="step", mininterval=1)
        with _torch_threads(self.threads), bar:
            for step, lesson in enumerate(fresh, self.done + 1):
                loss, proposals = self._learn(lesson)
                losses.append(loss)
                for _ in range(self.recipe.lessons_per_step - 1):
                    recent.append(lesson._replace(proposals=proposals))
                    self._learn(rng.choice(recent))
                if step % self.recipe.steps_per_update == 0:
                    self.optimizer.update(step / steps)
                    if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                        self._save(step)
                        saved_at = time.monotonic()
                ends_a_part = step * VALIDATIONS % steps < VALIDATIONS
                if validation.samples and ends_a_part:
                    scores = self._validate(validation)
                    bar.write(f"Step {step}: validation {scores}")
                    if step == steps:
                        bar.write(scores.suggestion())
                bar.set_postfix(loss=f"{sum(losses) / len(losses):.3f}", refresh=False)
                bar.update()
        state = self.network.state_dict()
        return replace(self.start, tensors={k: v.cpu().contiguous() for k, v in state.items()})

    def _trained_parts(self) -> list[nn.Module]:
        trunk = self.network.trunk
        if not self.recipe.frozen_backbone:
            return [trunk, self.network.head]
        return [part for part in (trunk.pyramid, trunk.rpn, self.network.head) if part]

    def _learn(self, lesson: Lesson) -> tuple[float, Tensor]:
        """Add one view's gradients. Gives its loss and its proposals."""
        bf16 = self.hardware.bf16
        with torch.autocast(self.hardware.device.type, torch.bfloat16, enabled=bf16):
            dtype = torch.bfloat16 if bf16 else torch.float32
            loss, proposals = lesson_loss(self.network, lesson, dtype)
        views_per_update = self.recipe.lessons_per_step * self.recipe.steps_per_update
        if loss.requires_grad:  # It does not where a crowd covers every region.
            torch.autograd.backward(loss / views_per_update)
        return loss.item(), proposals

    def _validate(self, validation: Dataset) -> Scores:
        def trunk(pixels: Tensor) -> Mapping[str, Tensor]:
            maps = {name: x.float() for name, x in self.frozen(pixels=pixels).items()}
            return above_frozen(self.network, True, **maps)

        chain = Chain(self.start.spec, self.network.trunk.strides, trunk, self.network.head)
        engine = Engine("training", self.hardware.device, "fp32", chain)
        return evaluate(Detector(self.start, engine), validation)

    def _save(self, step: int) -> None:
        state = self.network.state_dict()
        tensors = {name: x for name, x in state.items() if not name.startswith(PUBLISHED)}
        with replacing(self.checkpoint) as scratch:
            progress = {"step": step, "tensors": tensors, "momenta": self.optimizer.state()}
            torch.save(progress, scratch)


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
