"""Choosing what a training run learns from, and what it is scored on along the way."""

import logging
from pathlib import Path

from frcnn.model.data.dataset import Dataset
from frcnn.model.data.formats import Source, read_dataset
from frcnn.model.data.splits import TRAINING
from frcnn.model.errors import DataError

log = logging.getLogger(__name__)

DEFAULT_SHARE = 0.05


def read_for_training(
    path: Path, validation: float | Path | None
) -> tuple[Dataset, float | Dataset]:
    """The training set, and either a validation set with other images or the share to hold out.

    With no `validation`, a dataset's own validation split is used. Its test split never is.
    """
    if isinstance(validation, float | int) and not 0 <= validation < 1:
        raise DataError(
            f"--validation needs a dataset, or a share from 0 up to 1, not {validation}"
        )
    source = Source(path)
    split = source.choose(TRAINING)
    dataset = source.read(split)
    if isinstance(validation, Path):
        held_out = read_dataset(validation, prefer=("valid", "test"))
    elif validation is not None:
        return dataset, float(validation)
    elif split != "valid" and "valid" in source.splits:
        held_out = source.read("valid")
    else:
        return dataset, DEFAULT_SHARE

    rest = dataset.without(held_out)
    if not rest.samples and validation:
        raise DataError(f"{validation} holds every image of {path}, so none is left to train on")
    if not rest.samples:  # Small YOLO datasets often give one folder for both.
        log.info("The valid split repeats the training images, so a share is held out instead")
        return dataset, DEFAULT_SHARE
    if shared := len(dataset.samples) - len(rest.samples):
        log.info("Left out of training, images that are in the validation set: %d", shared)
    return rest, held_out
