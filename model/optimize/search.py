"""The search for a model's fastest harmless variant: int8, then the width, then the proposals."""

import random
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from frcnn.model.data.dataset import Dataset, Sample
from frcnn.model.detector import Detector
from frcnn.model.engines.choice import build_engine
from frcnn.model.engines.hardware import describe
from frcnn.model.engines.runtime import Runtime
from frcnn.model.errors import DataError
from frcnn.model.evaluation.scores import SCORE_THRESHOLD
from frcnn.model.model import Model
from frcnn.model.networks.network import load_network
from frcnn.model.optimize.guard import Guard, Loss
from frcnn.model.optimize.links import links_of
from frcnn.model.optimize.own_labels import own_labels
from frcnn.model.optimize.variants import Variant, Workshop
from frcnn.model.results import Result

MIN_IMAGES = 8
FITTED_IMAGES = 12
"""These fit the narrowing and the int8 ranges. The others judge the result."""
TIMED_ROUNDS = 8
MIN_GAIN = 1.04
"""A step that gains less is not worth any risk to accuracy."""


class Ladder(NamedTuple):
    """Shares of a setting to try: the first, then a bolder one if it is kept, or a milder one."""

    first: float
    bolder: float
    milder: float
    multiple: int


CHANNELS = Ladder(1 / 2, 3 / 8, 3 / 4, multiple=16)
PROPOSALS = Ladder(0.3, 0.15, 0.6, multiple=10)


class Trial(NamedTuple):
    """One variant that was tried."""

    variant: Variant
    speed: float
    """As a multiple of the original's in fp32."""
    loss: Loss | None
    objection: str | None
    """Why it was not kept."""


class Search:
    """Keeps each step that is faster and harmless, on top of those that were kept before it."""

    def __init__(
        self, model: Model, data: Dataset | Sequence[Path], max_loss: float, max_images: int
    ):
        """With a `Dataset` the loss is measured, and with unlabelled images it is predicted."""
        is_labelled = isinstance(data, Dataset)
        samples = data.samples if isinstance(data, Dataset) else [Sample.of(x, []) for x in data]
        fitted, self._judged = _divide(samples, max_images)
        self._max_loss = max_loss
        self._workshop = Workshop(model, fitted)
        self._can_narrow = bool(links_of(load_network(model)))
        self.best = Trial(self._workshop.original, 1, None, None)
        self._detector = self._load(self.best.variant)

        if isinstance(data, Dataset):
            truth = replace(data, samples=self._judged)
        else:
            shown = tqdm(self._judged, "Labelling", unit="image", leave=False)
            truth = own_labels(self._detector, (sample.path for sample in shown))
        labels = [category.name for category in model.spec.categories]
        self._guard = Guard(truth, labels, self._run(self._detector), predicted=not is_labelled)

    def trials(self) -> Iterator[Trial]:
        """Run the search. Afterwards, `best` is the fastest trial that was kept."""
        if describe().int8:
            yield self._try(replace(self.best.variant, int8=True))
        if self._can_narrow:
            yield from self._climb("channels", CHANNELS)
        yield from self._climb("proposals", PROPOSALS)

    def best_model(self) -> Model:
        """Give the model of the `best` trial."""
        return self._workshop.make(self.best.variant)

    def _climb(self, setting: str, ladder: Ladder) -> Iterator[Trial]:
        whole = getattr(self.best.variant, setting)

        def at(share: float) -> Variant:
            value = ladder.multiple * max(1, round(share * whole / ladder.multiple))
            return replace(self.best.variant, **{setting: min(value, whole)})

        first = self._try(at(ladder.first))
        yield first
        if first.loss:  # Otherwise it was no faster, and a milder step would not be either.
            yield self._try(at(ladder.milder if first.objection else ladder.bolder))

    def _try(self, variant: Variant) -> Trial:
        detector = self._load(variant)
        gain = self._gain(detector)
        speed = self.best.speed * gain
        if gain < MIN_GAIN:
            return Trial(variant, speed, None, "not much faster")
        harm = self._guard.harm(self._run(detector))
        trial = Trial(variant, speed, harm.total, harm.objection(self._max_loss))
        if not trial.objection:
            self.best, self._detector = trial, detector
        return trial

    def _load(self, variant: Variant) -> Detector:
        model = self._workshop.make(variant)
        runtime = Runtime(device="cpu", precision="int8" if variant.int8 else "fp32")
        return Detector(model, build_engine(model, runtime))

    def _run(self, detector: Detector) -> list[Result]:
        paths = [sample.path for sample in self._judged]
        results = detector.detect_many(paths, score_threshold=SCORE_THRESHOLD)
        return list(tqdm(results, "Judging", len(paths), unit="image", leave=False))

    def _gain(self, detector: Detector) -> float:
        """Time a detector against the best so far. They take turns, so slow spells cancel out."""
        image = self._judged[0].load()
        ratios = []
        for _ in range(TIMED_ROUNDS):
            start = time.perf_counter()
            self._detector.detect(image)
            middle = time.perf_counter()
            detector.detect(image)
            ratios.append((middle - start) / (time.perf_counter() - middle))
        return statistics.median(ratios)


def _divide(samples: Sequence[Sample], max_images: int) -> tuple[list[Sample], list[Sample]]:
    """Draw the images to fit on and those to judge by, and check now that each can be read."""
    if len(samples) < MIN_IMAGES:
        raise DataError(f"at least {MIN_IMAGES} images are needed, and there are {len(samples)}")
    drawn = random.Random(0).sample(samples, min(len(samples), max_images))
    for sample in drawn:
        sample.load()
    fitted = min(FITTED_IMAGES, len(drawn) // 2)
    return drawn[:fitted], drawn[fitted:]
