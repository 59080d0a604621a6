"""The ways to make a model faster, and the model that each choice of them gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tqdm import tqdm

from frcnn.model.data.dataset import Sample
from frcnn.model.detector import Detector
from frcnn.model.engines.choice import build_engine
from frcnn.model.engines.runtime import Runtime
from frcnn.model.model import Model
from frcnn.model.optimize.calibration import calibrate
from frcnn.model.optimize.distillation import distil
from frcnn.model.optimize.equalising import equalise
from frcnn.model.optimize.examples import Example, make_examples
from frcnn.model.optimize.importance import Importance, measure_importance
from frcnn.model.optimize.narrowing import narrow, narrowed_spec
from frcnn.model.optimize.sensitivity import leave_in_floats, rank_layers
from frcnn.model.spec import Spec

RANKING_IMAGES = 2
TAUGHT_REGIONS = 300


@dataclass(frozen=True)
class Variant:
    """One setting of the things that the search tries."""

    int8: bool
    channels: int
    proposals: int
    short_side: int
    float_share: float = 0
    """The share of the layers that int8 leaves in floats, as it harms them most."""

    @property
    def is_fragile(self) -> bool:
        """Only a model that plain int8 harms is equalised. One that bears it can lose by that."""
        return self.float_share > 0

    def __str__(self) -> str:
        precision = "int8" if self.int8 else "fp32"
        if self.float_share:
            precision = f"{1 - self.float_share:.0%} int8"
        sizes = f"{self.channels} channels, {self.proposals} proposals, side {self.short_side}"
        return f"{precision}, {sizes}"


class Workshop:
    """Makes the variants of one model, fitted on a few images. It does no work twice."""

    def __init__(self, model: Model, samples: Sequence[Sample], taught: Sequence[Sample] = ()):
        """A variant with a smaller input is distilled on the images in `taught`."""
        spec = model.spec
        self.original = Variant(
            False, spec.architecture.channels, spec.proposals.post_nms, spec.resize.short_side
        )
        self._model = replace(model, ranges={})
        self._was_calibrated = bool(model.ranges)
        self._samples, self._taught = samples, taught
        self._networks: dict[tuple[bool, bool, int, int], Model] = {}

    def make(self, variant: Variant) -> Model:
        """Give the model that a variant describes."""
        key = variant.int8, variant.is_fragile, variant.channels, variant.short_side
        if key not in self._networks:
            self._networks[key] = self._network(variant)
        model = self._networks[key]
        if variant.float_share:
            count = math.ceil(variant.float_share * len(self._most_harmed_first))
            model = leave_in_floats(model, self._most_harmed_first[:count])
        chosen = []
        if variant.proposals != self.original.proposals:
            chosen += ["proposals.post_nms"]
        if variant.short_side != self.original.short_side:
            chosen += ["resize.short_side", "resize.long_side"]
        assumed = tuple(field for field in model.assumed if field not in chosen)
        return replace(model, spec=self.spec_of(variant), assumed=assumed)

    def load(self, variant: Variant) -> Detector:
        """Give a variant on the CPU, in its own precision."""
        model = self.make(variant)
        runtime = Runtime(device="cpu", precision="int8" if variant.int8 else "fp32")
        return Detector(model, build_engine(model, runtime))

    def spec_of(self, variant: Variant) -> Spec:
        """Give a variant's spec, without fitting its weights."""
        spec = self._model.spec
        if variant.channels < self.original.channels:
            spec = narrowed_spec(spec, variant.channels)
        proposals = spec.proposals.model_copy(update={"post_nms": variant.proposals})
        long_side = spec.resize.long_side * variant.short_side // self.original.short_side
        resize = spec.resize.at(variant.short_side).model_copy(update={"long_side": long_side})
        return spec.model_copy(update={"proposals": proposals, "resize": resize})

    def _network(self, variant: Variant) -> Model:
        model = self._equalised if variant.is_fragile else self._model
        if variant.channels < self.original.channels:
            model = narrow(model, self._importances, variant.channels)
        if variant.short_side < self.original.short_side:
            model = distil(replace(model, spec=self.spec_of(variant)), self._examples)
        return self._calibrated(model) if variant.int8 else model

    def _calibrated(self, model: Model) -> Model:
        samples = tqdm(self._samples, "Calibrating", unit="image", leave=False)
        return calibrate(model, (sample.path for sample in samples))

    @cached_property
    def _equalised(self) -> Model:
        if self._was_calibrated:  # `frcnn train` can go on only from the backbone that it wrote.
            return self._model
        samples = tqdm(self._samples, "Equalising", unit="image", leave=False)
        return equalise(self._model, (sample.load() for sample in samples))

    @cached_property
    def _examples(self) -> list[Example]:
        proposals = min(self.original.proposals, TAUGHT_REGIONS)
        teacher = self.load(replace(self.original, proposals=proposals))
        samples = tqdm(self._taught, "Labelling", unit="image", leave=False)
        return list(make_examples(teacher, samples))

    @cached_property
    def _importances(self) -> list[Importance]:
        samples = tqdm(self._samples, "Measuring channels", unit="image", leave=False)
        return measure_importance(self._model, (sample.load() for sample in samples))

    @cached_property
    def _most_harmed_first(self) -> list[str]:
        calibrated = self._calibrated(self._equalised)
        return rank_layers(calibrated, (x.load() for x in self._samples[:RANKING_IMAGES]))
