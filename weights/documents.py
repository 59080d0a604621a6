"""Reading the YAML and JSON files that describe a model."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from frcnn.model.errors import ModelError
from frcnn.model.text import read_text


class StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, and reads 0600 and 1:2 neither in base 8 nor in base 60."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique([(str(key.value), None) for key, _ in node.value])
        return super().construct_mapping(node, deep)


StrictLoader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))
StrictLoader.add_constructor("tag:yaml.org,2002:float", lambda _, node: float(node.value))


def read_document(
    path: Path, loader: type[StrictLoader | yaml.BaseLoader] = StrictLoader
) -> dict[str, Any]:
    """Read the mapping in a YAML or JSON file."""
    try:
        text = read_text(path)
        if path.suffix.lower() == ".json":  # YAML forbids the tabs that JSON may be indented by.
            content = json.loads(text, object_pairs_hook=_unique)
        else:
            content = yaml.load(text, loader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ModelError(f"cannot read {path}: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} should hold names with their values")
    return content


def flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested mappings, under dotted paths."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"it gives {repeated[0]} twice")
    return dict(pairs)
