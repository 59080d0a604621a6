"""The search for a model's fastest harmless variant: int8, fewer proposals, channels and pixels."""

import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from frcnn.model.data.dataset import Dataset, Sample
from frcnn.model.detector import Detector
from frcnn.model.engines.hardware import describe
from frcnn.model.errors import DataError
from frcnn.model.evaluation.scores import SCORE_THRESHOLD
from frcnn.model.model import Model
from frcnn.model.networks.network import load_network
from frcnn.model.optimize.guard import Guard, Loss
from frcnn.model.optimize.links import links_of
from frcnn.model.optimize.own_labels import own_labels
from frcnn.model.optimize.variants import Variant, Workshop
from frcnn.model.optimize.work import count_operations, count_trunk_operations
from frcnn.model.results import Result

MIN_IMAGES = 8
FITTED_IMAGES = 12
"""These fit the narrowing and the int8 ranges. The others judge the result."""
MIN_TAUGHT, MAX_TAUGHT = 100, 200
"""Distillation learns from this many images, none of which judges the result."""
MAX_DISTILLED_OPERATIONS = 20e9
"""A heavier trunk would take too long to distil on a CPU. torchvision's MobileNet has 12e9."""
MIN_SAVING = 0.03
"""A step that saves a smaller share of the arithmetic is not worth any risk to accuracy."""


class Ladder(NamedTuple):
    """Shares of a setting to try: the first, then a bolder one if it is kept, or a milder one."""

    setting: str
    first: float
    bolder: float | None
    milder: float
    multiple: int


CHANNELS = Ladder("channels", 1 / 2, 3 / 8, 3 / 4, multiple=16)
PROPOSALS = Ladder("proposals", 0.3, None, 0.6, multiple=10)
"""Below 30%, a loss of about a point begins that a hundred images do not show."""
SHORT_SIDE = Ladder("short_side", 3 / 4, None, 7 / 8, multiple=32)
FLOAT_SHARES = (0.1, 0.25)
"""Where int8 is harmful, these shares of the layers are left in floats, until one is enough."""


class Trial(NamedTuple):
    """One variant that was tried."""

    variant: Variant
    speed: float | None
    """As a multiple of the original's in fp32, over the images that judged it."""
    loss: Loss | None
    objection: str | None
    """Why it was not kept."""


class Search:
    """Keeps each step that saves work and is harmless, on top of those that were kept before it."""

    def __init__(
        self, model: Model, data: Dataset | Sequence[Path], max_loss: float, max_images: int
    ):
        """With a `Dataset` the loss is measured, and with unlabelled images it is predicted."""
        is_labelled = isinstance(data, Dataset)
        samples = data.samples if isinstance(data, Dataset) else [Sample.of(x, []) for x in data]
        self._is_light = count_trunk_operations(model.spec) <= MAX_DISTILLED_OPERATIONS
        fitted, self._judged, others = _divide(samples, max_images)
        self._taught = [*fitted, *others][:MAX_TAUGHT] if self._is_light else []
        for sample in (*(self._taught or fitted), *self._judged):
            sample.load()  # A damaged file fails now, rather than minutes into the search.
        self._max_loss = max_loss
        self._workshop = Workshop(model, fitted, self._taught)
        self._can_narrow = bool(links_of(load_network(model)))
        self.best = Trial(self._workshop.original, 1, None, None)
        detector = self._workshop.load(self.best.variant)

        if isinstance(data, Dataset):
            truth = replace(data, samples=self._judged)
        else:
            shown = tqdm(self._judged, "Labelling", unit="image", leave=False)
            truth = own_labels(detector, (sample.path for sample in shown))
        labels = [category.name for category in model.spec.categories]
        results, self._original_seconds = self._run(detector)
        self._guard = Guard(truth, labels, results, predicted=not is_labelled)

    def trials(self) -> Iterator[Trial]:
        """Run the search. Afterwards, `best` is the fastest trial that was kept."""
        original = self.best.variant
        if has_int8 := describe().int8:
            yield self._try(replace(original, int8=True))
        ladders = [PROPOSALS, CHANNELS] if self._can_narrow else [PROPOSALS]
        # The first steps gain most, so all of them come before any second step can use up the loss.
        second_steps = []
        for ladder in ladders:
            first = self._try(self._stepped(original, ladder, ladder.first))
            yield first
            share = ladder.milder if first.objection else ladder.bolder
            if share and first.loss:  # With no loss it saved too little, as a milder step would.
                second_steps.append((ladder, share))
        for share in FLOAT_SHARES:
            if has_int8 and not self.best.variant.int8:
                yield self._try(replace(self.best.variant, int8=True, float_share=share))
        for ladder, share in second_steps:
            yield self._try(self._stepped(original, ladder, share))
        if self._is_light:
            yield from self._smaller_inputs(original)

    def best_model(self) -> Model:
        """Give the model of the `best` trial."""
        return self._workshop.make(self.best.variant)

    def _smaller_inputs(self, original: Variant) -> Iterator[Trial]:
        """These come last, because each is distilled, with all the other settings in place."""
        first = self._stepped(original, SHORT_SIDE, SHORT_SIDE.first)
        if (missing := MIN_TAUGHT - len(self._taught)) > 0:
            yield Trial(first, None, None, f"needs {missing} more images to learn from")
            return
        yield (trial := self._try(first))
        if trial.objection and trial.loss:
            yield self._try(self._stepped(original, SHORT_SIDE, SHORT_SIDE.milder))

    def _stepped(self, original: Variant, ladder: Ladder, share: float) -> Variant:
        """Give the best variant so far, with one setting at a share of the original's."""
        whole = getattr(original, ladder.setting)
        value = ladder.multiple * max(1, round(share * whole / ladder.multiple))
        return replace(self.best.variant, **{ladder.setting: min(value, whole)})

    def _try(self, variant: Variant) -> Trial:
        if variant.int8 == self.best.variant.int8 and self._saving(variant) < MIN_SAVING:
            return Trial(variant, None, None, "saves too little")
        results, seconds = self._run(self._workshop.load(variant))
        harm = self._guard.harm(results)
        speed = self._original_seconds / seconds
        trial = Trial(variant, speed, harm.total, harm.objection(self._max_loss))
        if not trial.objection:
            self.best = trial
            self._guard.accept(results)
        return trial

    def _saving(self, variant: Variant) -> float:
        before, after = (self._workshop.spec_of(x) for x in (self.best.variant, variant))
        return 1 - count_operations(after) / count_operations(before)

    def _run(self, detector: Detector) -> tuple[list[Result], float]:
        """Give the results on the images that judge, and the seconds that they took."""
        paths, start = [sample.path for sample in self._judged], time.perf_counter()
        coming = detector.detect_many(paths, score_threshold=SCORE_THRESHOLD)
        results = list(tqdm(coming, "Judging", len(paths), unit="image", leave=False))
        return results, time.perf_counter() - start


def _divide(samples: Sequence[Sample], max_images: int) -> tuple[list[Sample], ...]:
    """Draw the images to fit on and those to judge by. The rest come third, shuffled."""
    if len(samples) < MIN_IMAGES:
        raise DataError(f"at least {MIN_IMAGES} images are needed, and there are {len(samples)}")
    drawn, used = random.Random(0).sample(samples, len(samples)), min(len(samples), max_images)
    fitted = min(FITTED_IMAGES, used // 2)
    return drawn[:fitted], drawn[fitted:used], drawn[used:]
