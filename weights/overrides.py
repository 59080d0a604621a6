"""What tensors cannot tell, and how a file's metadata or a user supplies it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat
from pydantic.dataclasses import dataclass

from frcnn.model.errors import ModelError, explain
from frcnn.model.model import Model
from frcnn.model.spec import Pixels, Spec
from frcnn.weights.documents import flattened, read_document
from frcnn.weights.labels import read_labels, renamed

UNKNOWABLE = (
    "classes",
    "resize.short_side",
    "resize.long_side",
    "anchors.sizes",
    "anchors.ratios",
    "pixels.order",
    "pixels.mean",
    "pixels.std",
    "proposals.pre_nms",
    "proposals.post_nms",
    "proposals.iou_threshold",
    "proposals.min_score",
    "proposals.min_input_size",
    "proposals.delta_weights",
    "postprocess.iou_threshold",
    "postprocess.delta_weights",
)
"""The fields of a spec that an importer has to assume, until something states them."""
POOLED_MAPS = ("pooling.levels", "pooling.canonical_side")
"""The further such fields of a model that has a feature pyramid."""
IMAGENET_MEANS_SPREAD = 5
"""The published means lie within 2 grey levels of each other, and 28 from their reverses."""


@dataclass(frozen=True, kw_only=True, config={"extra": "forbid"})
class Overrides:
    """A user's word on a model. It beats the file's metadata and the family's defaults."""

    labels: str | Path | Sequence[str] | None = None
    """Class names in the model's order: a,b,c or a label file."""
    spec: Path | None = None
    """A YAML or JSON file with any fields of the spec that /model shows."""
    config: Path | None = None
    """A Detectron2 or MMDetection config. Default: a config.yaml beside it, or the one in it."""
    weights: str | None = None
    """Which set of weights to serve from a checkpoint that has several, such as ema."""
    short_side: int | None = None
    """The side that images are resized to."""
    long_side: int | None = None
    """The limit on the longer side."""
    batch_norm_epsilon: NonNegativeFloat | None = None
    """For torchvision checkpoints. Default: what the backbone is usually built with."""

    def stated(self) -> dict[str, Any]:
        """Give the dotted fields of a spec that the spec file states, and then the flags."""
        in_file = flattened(read_document(self.spec)) if self.spec else ()
        flags = {"resize.short_side": self.short_side, "resize.long_side": self.long_side}
        stated = {path: value for path, value in (*in_file, *flags.items()) if value is not None}
        # Whoever asks for a size wants it, even of a model that was set not to resize.
        return ({"resize.enlarge": True} if "resize.short_side" in stated else {}) | stated

    def apply(self, model: Model) -> Model:
        """Give a model all that is stated here."""
        model = with_stated(model, self.stated())
        return model if self.labels is None else with_labels(model, read_labels(self.labels))


def with_stated(model: Model, stated: Mapping[str, Any]) -> Model:
    """Set fields of the spec, named by dotted paths. None states nothing."""
    stated = {path: value for path, value in stated.items() if value is not None}
    fields = model.spec.model_dump()
    for path, value in stated.items():
        *parents, last = path.split(".")
        group = fields
        for parent in parents:
            group = group.get(parent)  # type: ignore[assignment]
            if not isinstance(group, dict):
                raise ModelError(f"the spec has no field {path}")
        group[last] = value
    try:
        spec = Spec.model_validate(fields)
    except ValueError as error:
        raise ModelError(f"the spec is not valid: {explain(error)}") from error
    return replace(model, spec=spec, assumed=tuple(f for f in model.assumed if f not in stated))


def with_likely_order(model: Model) -> Model:
    """Where BGR is only assumed, ImageNet's mean in RGB order shows that the pixels are RGB."""
    pixels = model.spec.pixels
    if "pixels.order" in model.assumed and pixels.order == "bgr" and is_rgb_mean(pixels.mean):
        return replace(with_stated(model, {"pixels.order": "rgb"}), assumed=model.assumed)
    return model


def is_rgb_mean(mean: Sequence[float]) -> bool:
    """Tell whether a mean is one of those that people use for ImageNet, in RGB order."""
    return len(mean) == 3 and math.dist(mean, Pixels().mean) < IMAGENET_MEANS_SPREAD


def with_labels(model: Model, names: Sequence[str]) -> Model:
    """Name the model's classes."""
    return with_stated(model, {"classes": renamed(model.spec.classes, names)})
