"""Finding the images of a COCO file, where the usual exports put them."""

from collections.abc import Sequence
from pathlib import Path

from frcnn.model.data.folders import Finder
from frcnn.model.data.splits import split_of_file, split_of_folder
from frcnn.model.errors import DataError

IMAGE_FOLDERS = ("images", "data", "JPEGImages")
"""Where most tools, FiftyOne and labelme put the images."""


def locate_images(names: Sequence[str], annotations: Path) -> list[Path]:
    """The image file for each `file_name` of an annotation file."""
    finder = Finder()
    folders = _image_folders(annotations.absolute(), finder)
    written_as: dict[Path, str] = {}
    paths = []
    for name in names:
        path = next(filter(Path.is_file, finder.candidates(name, folders)), None)
        if path is None:
            raise DataError(f"{annotations} names {name}, which is not in {folders[0]}")
        if (other := written_as.setdefault(path, name)) != name:
            raise DataError(f"{annotations} names {other} and {name}; only {path} exists")
        paths.append(path)
    return paths


def _image_folders(annotations: Path, finder: Finder) -> list[Path]:
    """The folders that may hold a file's images, best first."""
    here, own_name = annotations.parent.resolve(), annotations.stem.removeprefix("instances_")
    split = split_of_folder(here.name) or split_of_file(annotations.name)
    bases = [here, *here.parents][: 3 if split_of_folder(here.name) else 2]
    folders: list[Path | None] = []
    for base in bases:
        holders = [*filter(None, (finder.under(base, [name]) for name in IMAGE_FOLDERS)), base]
        # Splits often number their images alike, so the split's own folder comes first.
        for holder in filter(Path.is_dir, reversed(holders)):
            alike = [p for p in holder.glob("*/") if split and split_of_folder(p.name) == split]
            for folder in filter(None, [finder.under(holder, [own_name]), *sorted(alike)]):
                folders += [folder, finder.under(folder, ["images"])]
        folders += holders
    return list(dict.fromkeys(folder for folder in folders if folder and folder.is_dir()))
