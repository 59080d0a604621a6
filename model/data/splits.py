"""Telling from the name of a folder or file which split it holds."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath

WHOLE = "all"
"""Stands for the split of a dataset that has none."""

# The splits that suit each purpose, best first.
TRAINING = ("train", "trainval")
SCORING = ("test", "valid")
TUNING = ("valid", "train", "trainval")

_SPLIT_OF_WORD = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "eval": "valid",
    "test": "test",
    "testing": "test",
}
_FILLERS = frozenset(
    "set split data dataset images image imgs img labels label annotations annotation xml xmls "
    "coco voc yolo zip dev".split()
)
"""Words that may stand beside a split's in a folder's name. "train_station" is not a split."""


def words_of(name: str) -> list[str]:
    """The words of a name in lower case, whether marks, digits or capitals divide them."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_of_folder(name: str) -> str | None:
    """The split that a folder is named for, as in "Valid", "train2017" or "test_images"."""
    words = "".join(word for word in words_of(name) if word not in _FILLERS)
    return _SPLIT_OF_WORD.get(re.sub(r"(data)?(set)?$", "", words))


def split_of_file(name: str) -> str | None:
    """The split that a file is named for, as in "instances_val2017.json"."""
    words = reversed(words_of(PurePath(name).stem))
    return next((_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD), None)


def split_of_folders(names: Iterable[str]) -> str | None:
    """The split of the outermost folder that is named for one."""
    return next(filter(None, map(split_of_folder, names)), None)


def by_split(files: Iterable[tuple[Path, Iterable[str]]]) -> dict[str, list[Path]]:
    """Group files by the split of the folders given with each.

    Files in no split's folder are there to be trained on.
    """
    groups: dict[str, list[Path]] = {}
    for file, folders in files:
        groups.setdefault(split_of_folders(folders) or "train", []).append(file)
    return {WHOLE: groups["train"]} if list(groups) == ["train"] else groups
