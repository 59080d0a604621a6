"""The ways to make a model faster, and the model that each choice of them gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tqdm import tqdm

from frcnn.model.data.dataset import Sample
from frcnn.model.model import Model
from frcnn.model.optimize.calibration import calibrate
from frcnn.model.optimize.importance import Importance, measure_importance
from frcnn.model.optimize.narrowing import narrow, narrowed_spec
from frcnn.model.spec import Spec


@dataclass(frozen=True)
class Variant:
    """One setting of the three things that the search tries."""

    int8: bool
    channels: int
    proposals: int

    def __str__(self) -> str:
        precision = "int8" if self.int8 else "fp32"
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
