"""The ways to make a model faster, and the model that each choice of them gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tqdm import tqdm

from frcnn.model.data.dataset import Sample
from frcnn.model.model import Model
from frcnn.model.optimize.calibration import calibrate
from frcnn.model.optimize.importance import Importance, measure_importance
from frcnn.model.optimize.narrowing import narrow, narrowed_spec
from frcnn.model.optimize.sensitivity import leave_in_floats, rank_layers
from frcnn.model.spec import Spec

RANKING_IMAGES = 2


@dataclass(frozen=True)
class Variant:
    """One setting of the things that the search tries."""

    int8: bool
    channels: int
    proposals: int
    float_share: float = 0
    """The share of the layers that int8 leaves in floats, as it harms them most."""

    def __str__(self) -> str:
        precision = "int8" if self.int8 else "fp32"
        if self.float_share:
            precision = f"{1 - self.float_share:.0%} int8"
        return f"{precision}, {self.channels} channels, {self.proposals} proposals"


class Workshop:
    """Makes the variants of one model, fitted on a few images. It does no work twice."""

    def __init__(self, model: Model, samples: Sequence[Sample]):
        self.original = Variant(
            False, model.spec.architecture.channels, model.spec.proposals.post_nms
        )
        self._model = replace(model, ranges={})
        self._samples = samples
        self._networks: dict[tuple[bool, int], Model] = {}

    def make(self, variant: Variant) -> Model:
        """Give the model that a variant describes."""
        key = variant.int8, variant.channels
        if key not in self._networks:
            self._networks[key] = self._network(*key)
        model = self._networks[key]
        if variant.float_share:
            count = math.ceil(variant.float_share * len(self._most_harmed_first))
            model = leave_in_floats(model, self._most_harmed_first[:count])
        if variant.proposals == self.original.proposals:
            return model
        assumed = tuple(field for field in model.assumed if field != "proposals.post_nms")
        return replace(model, spec=self.spec_of(variant), assumed=assumed)

    def spec_of(self, variant: Variant) -> Spec:
        """Give a variant's spec, without fitting its weights."""
        spec = self._model.spec
        if variant.channels < self.original.channels:
            spec = narrowed_spec(spec, variant.channels)
        proposals = spec.proposals.model_copy(update={"post_nms": variant.proposals})
        return spec.model_copy(update={"proposals": proposals})

    def _network(self, int8: bool, channels: int) -> Model:
        model = self._model
        if channels < self.original.channels:
            model = narrow(model, self._importances, channels)
        if int8:
            samples = tqdm(self._samples, "Calibrating", unit="image", leave=False)
            model = calibrate(model, (sample.path for sample in samples))
        return model

    @cached_property
    def _importances(self) -> list[Importance]:
        samples = tqdm(self._samples, "Measuring channels", unit="image", leave=False)
        return measure_importance(self._model, (sample.load() for sample in samples))

    @cached_property
    def _most_harmed_first(self) -> list[str]:
        calibrated = self.make(replace(self.original, int8=True))
        return rank_layers(calibrated, (x.load() for x in self._samples[:RANKING_IMAGES]))
