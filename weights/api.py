"""The functions that `import frcnn` offers."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from frcnn.model.detector import Detector
from frcnn.model.engines.runtime import Runtime
from frcnn.weights.loading import load_detector
from frcnn.weights.overrides import Overrides


def load(model: str | Path | None = None, **options: Any) -> Detector:
    """Load a catalogue name or a checkpoint; by default, the model that suits the device.

    The keywords are the command line's model flags: `device`, `engine`, `precision`, `threads`,
    `labels`, `spec`, `config`, `short_side`, `long_side` and `batch_norm_epsilon`.
    """
    runtime = {f.name: options.pop(f.name) for f in fields(Runtime) if f.name in options}
    return load_detector(model, Overrides(**options), Runtime(**runtime))
