"""Which importer a checkpoint needs."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from frcnn.model.model import Model
from frcnn.weights.catalogue import CATALOGUE, Entry
from frcnn.weights.download import sha256_of
from frcnn.weights.importers.caffe import import_caffe
from frcnn.weights.importers.detectron2 import import_detectron2
from frcnn.weights.importers.mmdetection import import_mmdetection
from frcnn.weights.importers.torchvision.audit import refuse_unseen_code
from frcnn.weights.importers.torchvision.importer import import_torchvision
from frcnn.weights.overrides import Overrides, with_labels
from frcnn.weights.readers.checkpoint import Checkpoint, unwrap

log = logging.getLogger(__name__)

LABEL_PLACES = (
    *("data.CLASSES", "CLASSES", "classes", "class_names"),
    *("hyper_parameters.class_names", "hyper_parameters.classes"),
    *("meta.dataset_meta.classes", "meta.dataset_meta.CLASSES", "meta.CLASSES"),
)


def import_content(name: str, path: Path, content: Any, overrides: Overrides) -> Model:
    """Import what another framework's file holds, with any class names that are in it."""
    if path.suffix == ".caffemodel":
        return import_caffe(name, content)
    checkpoint = unwrap(content, overrides.weights)
    model = _import_checkpoint(name, path, checkpoint, overrides)
    for names in map(checkpoint.get, LABEL_PLACES if overrides.labels is None else ()):
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            return with_labels(model, names)
    return model


def _import_checkpoint(
    name: str, path: Path, checkpoint: Checkpoint, overrides: Overrides
) -> Model:
    parts = {key.partition(".")[0] for key in checkpoint.tensors}
    if "proposal_generator" in parts:
        config = overrides.config or next(path.parent.glob("config.yaml"), None)
        if config:
            log.info("Reading Detectron2's settings from %s", config)
        return import_detectron2(name, checkpoint, config)
    if "roi_head" in parts:
        return import_mmdetection(name, checkpoint, overrides.config)
    stated = overrides.stated()
    if entry := _catalogue_entry(path):
        model = import_torchvision(
            name, checkpoint, builder=entry.builder, epsilon=entry.batch_norm_epsilon, stated=stated
        )
        return replace(model, assumed=())
    if checkpoint.module:
        refuse_unseen_code(checkpoint.module)
    return import_torchvision(name, checkpoint, epsilon=overrides.batch_norm_epsilon, stated=stated)


def _catalogue_entry(path: Path) -> Entry | None:
    """Recognise an official file. Only one of about the right size is worth hashing."""
    official = [entry for entry in CATALOGUE.values() if entry.builder]
    if downloaded := [entry for entry in official if entry.download.path == path]:
        return downloaded[0]
    megabytes = path.stat().st_size / 1e6
    alike = [entry for entry in official if abs(entry.megabytes - megabytes) < 2]
    digest = sha256_of(path) if alike else ""
    return next((entry for entry in alike if digest.startswith(entry.download.sha256)), None)
