"""From a catalogue name or a path to a checked `Model`."""

import logging
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import torch
from safetensors import safe_open

from frcnn.model.detector import Detector
from frcnn.model.engines.choice import build_engine, device_for
from frcnn.model.engines.runtime import Runtime
from frcnn.model.errors import ModelError, explain
from frcnn.model.model import Model
from frcnn.model.networks.network import load_network
from frcnn.model.ops.devices import CPU
from frcnn.weights.catalogue import BUILT_IN, BUILT_IN_FILE, CATALOGUE, GPU_DEFAULT
from frcnn.weights.download import sha256_of
from frcnn.weights.importers.caffe import import_caffe
from frcnn.weights.importers.detectron2 import import_detectron2
from frcnn.weights.importers.torchvision import import_torchvision
from frcnn.weights.modelfile import METADATA_KEY, read_model
from frcnn.weights.overrides import Overrides, with_labels
from frcnn.weights.readers.caffemodel import read_caffemodel
from frcnn.weights.readers.checkpoint import Checkpoint, unwrap
from frcnn.weights.readers.pickles import read_pickle

log = logging.getLogger(__name__)

LABEL_PLACES = ("data.CLASSES", "CLASSES", "classes", "class_names", "hyper_parameters.class_names")


def load_detector(source: str | Path | None, overrides: Overrides, runtime: Runtime) -> Detector:
    """A model on its engine. Without `source`, the default for the device."""
    if source is not None or device_for(runtime) == CPU:
        model = load_model(BUILT_IN if source is None else source, overrides)
    else:
        try:
            model = load_model(GPU_DEFAULT, overrides)
        except ModelError as error:
            raise ModelError(f"{error}. Or try --model {BUILT_IN}") from error
    return Detector(model, build_engine(model, runtime))


def load_model(source: str | Path, overrides: Overrides | None = None) -> Model:
    """The model that was asked for, or a `ModelError` that says why not."""
    overrides, path = overrides or Overrides(), Path(source).expanduser()
    name = path.stem
    if entry := CATALOGUE.get(str(source)):
        name, path = str(source), BUILT_IN_FILE if source == BUILT_IN else entry.download.fetch()
    if not path.is_file():
        raise ModelError(f"{source} is neither a file nor one of {', '.join(CATALOGUE)}")
    try:
        model = overrides.apply(_read(name, path, overrides))
        _check(model)
        values = "; ".join(f"{field} = {_shown(model, field)}" for field in model.assumed)
    except ModelError as error:
        raise ModelError(f"cannot load {source}: {error}") from error
    except Exception as error:  # Four parsers stand behind this, each with errors of its own.
        reason = f"it is damaged, cut off or not a supported checkpoint ({explain(error)})"
        raise ModelError(f"cannot load {source}: {reason}") from error
    if model.assumed:
        log.warning("%s does not state these, so they are assumed: %s", path.name, values)
    return model


def _read(name: str, path: Path, overrides: Overrides) -> Model:
    with path.open("rb") as file:
        start = file.read(16)
    if start[8:9] == b"{":
        # Mapped, the weights would change under a running model when its file is overwritten.
        with safe_open(path, "pt", backend="pread") as opened:
            header, tensors = (opened.metadata() or {}).get(METADATA_KEY), opened.get_tensors()
        if header:
            return read_model(name, header, tensors)
        return _import(name, path, unwrap(tensors), overrides)
    if start.startswith((b"PK\x03\x04", b"\x80")):
        return _import(name, path, unwrap(read_pickle(path)), overrides)
    if start.startswith(b"version https"):
        raise ModelError("it is a Git LFS pointer; run `git lfs pull` to get the weights")
    if path.suffix == ".caffemodel":
        return import_caffe(name, read_caffemodel(path))
    raise ModelError("it is not a .pth, .pkl, .safetensors or .caffemodel checkpoint")


def _import(name: str, path: Path, checkpoint: Checkpoint, overrides: Overrides) -> Model:
    if any(key.startswith("proposal_generator.") for key in checkpoint.tensors):
        config = overrides.config or next(path.parent.glob("config.yaml"), None)
        if config:
            log.info("Reading Detectron2's settings from %s", config)
        model = import_detectron2(name, checkpoint, config)
    else:
        digest = sha256_of(path)
        for entry in CATALOGUE.values():
            if digest.startswith(entry.download.sha256):
                model = import_torchvision(
                    name, checkpoint, entry.builder, entry.batch_norm_epsilon
                )
                return replace(model, assumed=())
        model = import_torchvision(name, checkpoint, None, overrides.batch_norm_epsilon)
    for names in map(checkpoint.get, LABEL_PLACES if overrides.labels is None else ()):
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            return with_labels(model, names)
    return model


def _check(model: Model) -> None:
    anchors, stated = len(model.tensors["trunk.rpn.deltas.bias"]) // 4, model.spec.anchors.per_cell
    if anchors != stated:
        raise ModelError(
            f"its RPN has {anchors} anchors in each cell, not {stated}; "
            "give anchors.sizes and anchors.ratios in a --spec file"
        )
    load_network(model)
    for name, tensor in model.tensors.items():
        if not tensor.sum(dtype=torch.float32).isfinite():
            raise ModelError(f"{name} holds NaN or infinity, as weights do after training diverges")


def _shown(model: Model, field: str) -> str:
    if field == "classes":
        names = [category.name for category in model.spec.categories]
        return f"{', '.join(names[:3])}{', …' * (len(names) > 3)} (name them with --labels)"
    return "1e-05" if field == "batch_norm_epsilon" else str(attrgetter(field)(model.spec))
