"""Telling from a path which dataset is meant."""

from pathlib import Path

from frcnn.model.data.coco import read_coco
from frcnn.model.data.dataset import Dataset
from frcnn.model.data.voc import read_voc
from frcnn.model.errors import DataError


def read_dataset(path: Path) -> Dataset:
    """Read a COCO JSON file, a VOC image-set list, or a folder of either kind."""
    dataset = _read(path)
    if not any(len(sample.boxes) for sample in dataset.samples):
        raise DataError(f"{path} has no labelled boxes")
    return dataset


def _read(path: Path) -> Dataset:
    if not path.exists():
        raise DataError(f"{path} does not exist")
    if path.suffix == ".txt":  # <root>/ImageSets/Main/<split>.txt
        stems = [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines()]
        root = next(
            (p.parent for p in path.resolve().parents if p.name == "ImageSets"), path.parent
        )
        return read_voc(root, [stem for stem in stems if stem])
    if path.is_file():
        return read_coco(path)
    if (beside := Path(f"{path.resolve()}.json")).is_file():
        return read_coco(beside)
    if any(path.rglob("*.xml")):
        return read_voc(path)
    files = sorted([*path.glob("[!.]*.json"), *path.glob("annotations/[!.]*.json")])
    if len(files) != 1:
        found = ", ".join(map(str, files)) or "none"
        raise DataError(f"name one COCO JSON file or a Pascal VOC folder; {path} holds {found}")
    return read_coco(files[0])
