"""From a catalogue name, a path or a live module to a checked `Model`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path

from torch import nn

from frcnn.model.detector import Detector
from frcnn.model.engines.choice import build_engine, device_for
from frcnn.model.engines.runtime import Runtime
from frcnn.model.errors import ModelError, explain
from frcnn.model.model import Model
from frcnn.model.ops.devices import CPU
from frcnn.weights.catalogue import BUILT_IN, BUILT_IN_FILE, CATALOGUE, GPU_DEFAULT
from frcnn.weights.checks import BRIGHTEST, check_pixel_scale, check_tensors
from frcnn.weights.importers.choice import import_content
from frcnn.weights.live import import_module
from frcnn.weights.modelfile import read_model
from frcnn.weights.overrides import Overrides, with_likely_order
from frcnn.weights.readers.files import read_file

log = logging.getLogger(__name__)

ModelSource = str | Path | nn.Module
DAMAGED = "it is damaged, cut off or not a checkpoint"
UNSUPPORTED = "it is a kind of model that is not supported"
WHEN_UNSET = {
    "architecture.body": "the stock layers, with their usual strides and dilation",
    "pooling.levels": "every map but the extra top one",
}


def load_detector(source: ModelSource | None, overrides: Overrides, runtime: Runtime) -> Detector:
    """Put a model on its engine. Without `source`, it is the default for the device."""
    if source is not None or device_for(runtime) == CPU:
        model = load_model(BUILT_IN if source is None else source, overrides)
    else:
        try:
            model = load_model(GPU_DEFAULT, overrides)
        except ModelError as error:
            raise ModelError(f"{error}. Or try --model {BUILT_IN}") from error
    return Detector(model, build_engine(model, runtime))


def load_model(source: ModelSource, overrides: Overrides | None = None) -> Model:
    """Give the model that was asked for, or raise a `ModelError` that says why not."""
    overrides = overrides or Overrides()
    title = f"this {type(source).__name__}" if isinstance(source, nn.Module) else str(source)
    located = source if isinstance(source, nn.Module) else _locate(source)
    try:
        if isinstance(located, nn.Module):
            with _failing_as(UNSUPPORTED):
                model = import_module(located)
            needs_scale_check = max(model.spec.pixels.mean) > BRIGHTEST
        else:
            model, needs_scale_check = _read(*located, overrides)
        model = with_likely_order(overrides.apply(model))
        if needs_scale_check or any(path.startswith("pixels.") for path in overrides.stated()):
            check_pixel_scale(model.spec)
        with _failing_as(DAMAGED):
            check_tensors(model)
            values = "; ".join(f"{field} = {_shown(model, field)}" for field in model.assumed)
    except ModelError as error:
        raise ModelError(f"cannot load {title}: {error}") from error
    if model.assumed:
        log.warning("%s does not state these, so they are assumed: %s", Path(title).name, values)
    return model


@contextmanager
def _failing_as(reason: str) -> Iterator[None]:
    """Several parsers and a foreign file's contents stand behind this, with errors of their own."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"{reason} ({explain(error)})") from error


def _locate(source: str | Path) -> tuple[str, Path]:
    """Give a model's name and its file, which is downloaded if need be."""
    path = Path(source).expanduser()
    name = path.stem
    if entry := CATALOGUE.get(str(source)):
        name, path = str(source), BUILT_IN_FILE if source == BUILT_IN else entry.download.fetch()
    if not path.is_file():
        raise ModelError(f"{source} is neither a file nor one of {', '.join(CATALOGUE)}")
    return name, path


def _read(name: str, path: Path, overrides: Overrides) -> tuple[Model, bool]:
    """Give the model in a file, and whether the file is another framework's."""
    with _failing_as(DAMAGED):
        header, content = read_file(path)
        if header:
            if overrides.weights:
                raise ModelError("it has one set of weights, so --weights does not apply")
            return read_model(name, header, content), False
    with _failing_as(UNSUPPORTED):
        return import_content(name, path, content, overrides), True


def _shown(model: Model, field: str) -> str:
    if field == "classes":
        names = [category.name for category in model.spec.categories]
        return f"{', '.join(names[:3])}{', …' * (len(names) > 3)} (name them with --labels)"
    if field == "batch_norm_epsilon":
        return "the backbone's usual one"
    value = attrgetter(field)(model.spec)
    return WHEN_UNSET[field] if value is None else str(value)
