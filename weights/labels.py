"""Naming a model's classes, from a standard list or from the user's."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path

from frcnn.model.errors import ModelError, explain
from frcnn.model.labels.files import SUFFIXES, read_names
from frcnn.model.labels.names import tidy
from frcnn.model.labels.standard import UNUSED
from frcnn.model.spec import Category

BACKGROUND = ("background", "bg", "unlabeled", "???")
"""What tools call the background, in lower case and without underscores."""
LABELME_IGNORE = "__ignore__"
USUAL_FILE_STEMS = ("labels", "classes", "labelmap", "label_map")

Classes = tuple[Category | None, ...]


def default_classes(count: int, first_id: int, *standards: Sequence[str]) -> Classes:
    """A standard list if one has exactly `count` slots. Other classes are only numbered."""
    ids = range(first_id, first_id + count)
    names = next((s for s in standards if len(s) == count), [f"class_{id_}" for id_ in ids])
    return _classes(ids, names)


def renamed(classes: Classes, names: Sequence[str]) -> Classes:
    """The same slots under new names. The list may also name the background, first or last."""
    kept = [name for name in names if name != LABELME_IGNORE]
    for end in (0, -1):
        name = kept[end].lower() if kept else ""
        # A class may itself be called "background", but never "__background__".
        if name.strip("_") in BACKGROUND and (len(kept) > len(classes) or name.startswith("_")):
            del kept[end]
    if len(kept) == len(classes) + 1 and kept[0] == UNUSED:  # As DETR's list has the background.
        del kept[0]
    if len(kept) - kept.count(UNUSED) == len(classes):  # The list has gaps and the model has none.
        kept = [name for name in kept if name != UNUSED]
    if len(kept) != len(classes):
        raise ModelError(
            f"there are {len(kept)} labels, but the model has {len(classes)} classes "
            f"({len(classes) + 1} with __background__); name an unused slot {UNUSED}. "
            f"The labels begin with {kept[:3]}"
        )
    return _classes((c.id if c else slot for slot, c in enumerate(classes, 1)), kept)


def read_labels(labels: str | Path | Sequence[str]) -> list[str]:
    """Names from a list, a comma-separated string, or a file."""
    if not isinstance(labels, str | Path):
        return list(labels)
    try:
        if isinstance(labels, str) and not _means_a_file(labels):
            return [tidy(name) for name in labels.split(",") if name.strip()]
        return read_names(Path(labels))
    except FileNotFoundError as error:
        raise ModelError(
            f"there is no label file {labels}. If that is a class's name, put a comma after it"
        ) from error
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read labels from {labels}: {explain(error)}") from error


def _means_a_file(labels: str) -> bool:
    """Whether this names a file, even a mistyped one, rather than classes."""
    path = Path(labels)
    if path.suffix.lower() in SUFFIXES:
        return True
    if "," in labels:
        return False
    has_folder = "/" in labels or "\\" in labels
    has_mistyped_suffix = bool(difflib.get_close_matches(path.suffix.lower(), SUFFIXES))
    return has_folder or has_mistyped_suffix or path.stem in USUAL_FILE_STEMS or path.is_file()


def _classes(ids: Iterable[int], names: Sequence[str]) -> Classes:
    pairs = zip(ids, names, strict=True)
    return tuple(None if name == UNUSED else Category(id=id_, name=name) for id_, name in pairs)
