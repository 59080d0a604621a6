"""The training loop.

A second thread runs a frozen backbone on fresh views, in the precision that it will serve in. That
takes longer than learning from a view, so in each step the box head also revisits a recent one.
"""

import random
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from frcnn.model.cache import replacing
from frcnn.model.data.dataset import Dataset, Sample
from frcnn.model.detector import Detector
from frcnn.model.engines.base import Engine
from frcnn.model.engines.hardware import cores, has_bf16
from frcnn.model.evaluation.scores import Scores, evaluate
from frcnn.model.model import Model
from frcnn.model.networks.lite.detr import PUBLISHED
from frcnn.model.networks.network import Maps, load_network
from frcnn.model.ops.devices import CPU
from frcnn.model.pipeline.proposals import propose
from frcnn.model.training.frozen import frozen_stage
from frcnn.model.training.losses import head_loss, rpn_loss
from frcnn.model.training.optimizer import Optimizer
from frcnn.model.training.recipes import recipe_for
from frcnn.model.training.teacher import Advice, Teacher
from frcnn.model.training.views import View, random_view, schedule

RECENT_VIEWS = 300
PREFETCH = 16
VALIDATIONS = 4
CHECKPOINT_SECONDS = 60


class Lesson(NamedTuple):
    """A view, the frozen stage's maps of it in bfloat16, and any advice on it."""

    view: View
    maps: list[Tensor]
    advice: Advice | None
    proposals: Tensor | None = None
    """Known once the RPN has learnt from the view."""


class Trainer:
    """Trains all of a model that its recipe does not freeze."""

    def __init__(
        self, start: Model, teacher: Teacher | None, device: torch.device, checkpoint: Path
    ):
        """Carries on from `checkpoint`, if a stopped run left one."""
        self.start, self.device, self.checkpoint = start, device, checkpoint
        self.network = load_network(start)
        saved = torch.load(checkpoint, CPU, weights_only=True) if checkpoint.exists() else {}
        self.network.load_state_dict(saved.get("tensors", {}), strict=False)
        self.done: int = saved.get("step", 0)
        self.recipe = recipe_for(start.spec)
        self.threads = max(1, cores() // 2) if self.recipe.frozen_backbone else cores()
        self.taught = teacher is not None
        self.frozen = frozen_stage(start, teacher, device, self.threads)
        trunk = self.network.trunk
        above = (trunk.pyramid, trunk.rpn) if self.recipe.frozen_backbone else (trunk,)
        for part in filter(None, (*above, self.network.head)):
            part.requires_grad_(True).to(device).to(memory_format=torch.channels_last)
        self.optimizer = Optimizer(self.network)
        if saved:
            self.optimizer.restore(saved["momenta"])

    def fit(self, data: Dataset, validation: Dataset, steps: int, seed: int) -> Model:
        """Run until `steps` have been taken in all."""
        done = self.done
        lessons = self._lessons(schedule(data.samples, steps, seed), done, seed)
        recent: deque[Lesson] = deque(maxlen=RECENT_VIEWS)
        losses: deque[float] = deque(maxlen=200)
        rng, saved_at, threads = random.Random(done), time.monotonic(), torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            with tqdm(
                desc="Training", initial=done, total=steps, unit="step", mininterval=1
            ) as bar:
                for step, lesson in enumerate(lessons, done + 1):
                    loss, proposals = self._learn(*lesson)
                    losses.append(loss)
                    recent.append(lesson._replace(proposals=proposals))
                    self._learn(*rng.choice(recent))
                    if step % self.recipe.steps_per_update == 0:
                        self.optimizer.update(step / steps)
                        if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                            self._save(step)
                            saved_at = time.monotonic()
                    if validation.samples and step * VALIDATIONS % steps < VALIDATIONS:
                        bar.write(f"Step {step}: validation {self._validate(validation)}")
                    bar.set_postfix(loss=f"{sum(losses) / len(losses):.3f}", refresh=False)
                    bar.update()
        finally:
            torch.set_num_threads(threads)
        state = self.network.state_dict()
        return replace(self.start, tensors={k: v.cpu().contiguous() for k, v in state.items()})

    def _lessons(self, order: list[Sample], done: int, seed: int) -> Iterator[Lesson]:
        def prepare(step: int) -> Lesson:
            rng = random.Random(f"{seed} {step}")
            pixels, view = random_view(order[step], self.start.spec, rng)
            maps, answers = self._run_frozen(pixels)
            compact = [x.to(torch.bfloat16, memory_format=torch.channels_last) for x in maps]
            advice = Advice.of(answers, view.info) if answers else None
            return Lesson(view.to(self.device), compact, advice)

        pending: deque[Future[Lesson]] = deque()
        with ThreadPoolExecutor(1) as thread:
            for step in range(done, len(order)):
                pending.append(thread.submit(prepare, step))
                if len(pending) > PREFETCH:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _run_frozen(self, pixels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        outputs = list(self.frozen(pixels))
        end = len(outputs) - self.taught * len(Advice._fields)
        return outputs[:end], outputs[end:]

    def _rest_of_trunk(self, maps: list[Tensor], rpn: bool = True) -> list[Tensor]:
        trunk = self.network.trunk
        maps = maps if self.recipe.frozen_backbone else trunk.backbone(*maps)
        return trunk.above_backbone(maps, rpn)

    def _learn(
        self, view: View, frozen_maps: list[Tensor], advice: Advice | None, proposals: Tensor | None
    ) -> tuple[float, Tensor]:
        """Add one view's gradients. Gives its loss and proposals."""
        spec, bf16 = self.start.spec, has_bf16(self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bf16):
            inputs = frozen_maps if bf16 else [x.float() for x in frozen_maps]
            outputs = self._rest_of_trunk(inputs, rpn=proposals is None)
            maps = Maps.of([x.float() for x in outputs], spec.architecture)
            loss = torch.zeros((), device=self.device)
            if proposals is None:
                loss = 2 * rpn_loss(maps, view, spec)
                with torch.no_grad():
                    proposals, _ = propose(maps, view.info, spec)
            loss = loss + head_loss(self.network.head, maps, proposals, view, spec, advice)
        torch.autograd.backward(loss / (2 * self.recipe.steps_per_update))
        return loss.item(), proposals

    def _validate(self, validation: Dataset) -> Scores:
        def trunk(pixels: Tensor) -> list[Tensor]:
            return self._rest_of_trunk(self._run_frozen(pixels)[0])

        engine = Engine("training", self.device, "fp32", trunk, self.network.head, self.start.spec)
        return evaluate(Detector(self.start, engine), validation)

    def _save(self, step: int) -> None:
        tensors = {
            k: v for k, v in self.network.state_dict().items() if not k.startswith(PUBLISHED)
        }
        with replacing(self.checkpoint) as scratch:
            torch.save(
                {"step": step, "tensors": tensors, "momenta": self.optimizer.state()}, scratch
            )
