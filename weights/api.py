"""The functions that `import frcnn` offers."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from frcnn.model.detector import Detector
from frcnn.model.engines.runtime import Runtime
from frcnn.weights.loading import ModelSource, load_detector, load_model
from frcnn.weights.modelfile import write_model
from frcnn.weights.overrides import Overrides


def load(model: ModelSource | None = None, **options: Any) -> Detector:
    """Load a catalogue name, a checkpoint or a live torchvision model, or else the default.

    The keywords are the command line's model flags: `device`, `engine`, `precision`, `threads`,
    `labels`, `spec`, `config`, `weights`, `short_side`, `long_side` and `batch_norm_epsilon`.
    """
    runtime = {f.name: options.pop(f.name) for f in fields(Runtime) if f.name in options}
    return load_detector(model, Overrides(**options), Runtime(**runtime))


def save(model: ModelSource, path: str | Path, **options: Any) -> None:
    """Write a live torchvision model as one file that states all of its settings.

    Nothing is written unless our network and the module agree on a photograph. Like `torch.save`,
    this replaces any file at `path`. The keywords are those of `load` that describe the model,
    above all `labels`.
    """
    loaded, path = load_model(model, Overrides(**options)), Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_model(loaded, path)
