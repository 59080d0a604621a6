"""The teacher that `frcnn train --unlabelled` uses."""

from collections.abc import Sequence

from safetensors.torch import load_file

from frcnn.model.errors import DataError
from frcnn.model.labels.names import match_names
from frcnn.model.labels.standard import COCO_80, COCO_90
from frcnn.model.spec import Category
from frcnn.model.training.teacher import Teacher
from frcnn.weights.catalogue import DETR
from frcnn.weights.importers.detr import import_decoder


def detr_teacher(classes: Sequence[Category]) -> Teacher:
    """Load DETR's decoder, set to teach these classes."""
    known = match_names([category.name for category in classes], COCO_80)
    if unknown := [c.name for c in classes if c.name not in known]:
        raise DataError(f"the teacher knows only COCO's classes, and {unknown[0]!r} is not one")
    columns = [1 + COCO_90.index(known[category.name]) for category in classes]
    return Teacher(import_decoder(load_file(DETR.fetch(), backend="pread")), columns)
