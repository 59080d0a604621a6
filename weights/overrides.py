"""What tensors cannot tell, and how a file's metadata or a user supplies it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import NonNegativeFloat
from pydantic.dataclasses import dataclass

from frcnn.model.errors import ModelError, explain
from frcnn.model.model import Model
from frcnn.model.spec import Spec
from frcnn.weights.labels import read_labels, renamed

UNKNOWABLE = (
    "classes",
    "resize.short_side",
    "resize.long_side",
    "anchors.sizes",
    "anchors.ratios",
    "pixels.mean",
    "pixels.std",
)
"""The fields of a spec that an importer has to assume, until something states them."""


@dataclass(frozen=True, kw_only=True, config={"extra": "forbid"})
class Overrides:
    """A user's word on a model. It beats the file's metadata and the family's defaults."""

    labels: str | Path | Sequence[str] | None = None
    """Class names in the model's order: a text, JSON or YAML file, or a,b,c."""
    spec: Path | None = None
    """A YAML or JSON file with any fields of the spec that /model shows."""
    config: Path | None = None
    """Detectron2's config file. Default: a config.yaml beside the checkpoint."""
    short_side: int | None = None
    """The side that images are resized to."""
    long_side: int | None = None
    """The limit on the longer side."""
    batch_norm_epsilon: NonNegativeFloat | None = None
    """For torchvision checkpoints. Default: 1e-5."""

    def apply(self, model: Model) -> Model:
        """The spec file first, then the single values."""
        stated = dict(flattened(read_yaml(self.spec))) if self.spec else {}
        flags = {"resize.short_side": self.short_side, "resize.long_side": self.long_side}
        model = with_stated(model, stated | {k: v for k, v in flags.items() if v is not None})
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


def with_labels(model: Model, names: Sequence[str]) -> Model:
    """Name the model's classes."""
    return with_stated(model, {"classes": renamed(model.spec.classes, names)})


def read_yaml(
    path: Path, loader: type[yaml.SafeLoader | yaml.BaseLoader] = yaml.SafeLoader
) -> dict[str, Any]:
    """The mapping in a YAML or JSON file."""
    try:
        content = yaml.load(path.read_bytes(), loader)
    except (OSError, yaml.YAMLError) as error:
        raise ModelError(f"cannot read {path}: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} should hold names with their values")
    return content


def flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested mappings, under dotted paths."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
