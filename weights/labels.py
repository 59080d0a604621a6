"""Class names: the standard lists, and the ones that users bring."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml
from pydantic import TypeAdapter
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from frcnn.model.errors import ModelError, explain
from frcnn.model.spec import Category

UNUSED = "N/A"
BACKGROUND = ("background", "bg")
COCO_90: list[str] = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"][1:]
COCO_80 = [name for name in COCO_90 if name != UNUSED]
VOC = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
).split()
LABEL_FILES = (".txt", ".names", ".json", ".yaml", ".yml", ".csv")

Classes = tuple[Category | None, ...]


def default_classes(count: int, first_id: int, *standards: Sequence[str]) -> Classes:
    """A standard list if one has exactly `count` slots. Other classes are only numbered."""
    ids = range(first_id, first_id + count)
    names = next((s for s in standards if len(s) == count), [f"class_{id_}" for id_ in ids])
    return _classes(ids, names)


def renamed(classes: Classes, names: Sequence[str]) -> Classes:
    """The same slots under new names. The list may also name the background, first or last."""
    kept = list(names)
    for end in (0, -1):
        name = kept[end].lower() if kept else ""
        # A class may itself be called "background", but never "__background__".
        if name.strip("_") in BACKGROUND and (len(kept) > len(classes) or name.startswith("_")):
            del kept[end]
    if len(kept) != len(classes):
        raise ModelError(
            f"there are {len(kept)} labels, but the model has {len(classes)} classes "
            f"({len(classes) + 1} with __background__); name an unused slot {UNUSED}"
        )
    return _classes((c.id if c else slot for slot, c in enumerate(classes, 1)), kept)


def read_labels(labels: str | Path | Sequence[str]) -> list[str]:
    """Names from a list, a comma-separated string, or a text, JSON or YAML file."""
    if not isinstance(labels, str | Path):
        return list(labels)
    path = Path(labels)
    names_a_file = path.suffix in LABEL_FILES or ("," not in str(labels) and path.is_file())
    if isinstance(labels, str) and not names_a_file:
        return _stripped(labels.split(","))
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix == ".json":
            return _in_order(json.loads(text))
        if path.suffix in (".yaml", ".yml"):
            return _in_order(yaml.load(text, yaml.BaseLoader))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ModelError(f"cannot read labels from {path}: {explain(error)}") from error
    return _stripped(text.splitlines())


def _in_order(names: object) -> list[str]:
    if not isinstance(names, dict):
        return _stripped(TypeAdapter(list[str]).validate_python(names))
    by_id = TypeAdapter(dict[int, str]).validate_python(names)
    if by_id and max(by_id) - min(by_id) >= len(by_id):
        raise ValueError(f"its ids have gaps; name each unused slot {UNUSED}")
    return _stripped(by_id[id_] for id_ in sorted(by_id))


def _stripped(names: Iterable[str]) -> list[str]:
    return [name.strip() for name in names if name.strip()]


def _classes(ids: Iterable[int], names: Sequence[str]) -> Classes:
    pairs = zip(ids, names, strict=True)
    return tuple(None if name == UNUSED else Category(id=id_, name=name) for id_, name in pairs)
