"""Which models a server is to hold, from --model and --models."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from frcnn.model.detector import Detector
from frcnn.model.errors import ModelError
from frcnn.weights.catalogue import CATALOGUE

Source = Path | str | None
"""A file, a catalogue name, or None for the device's default model."""

MODEL_SUFFIXES = (".safetensors", ".pth", ".pt", ".ckpt", ".bin", ".tar", ".pkl", ".caffemodel")


@dataclass(frozen=True)
class Sources:
    """Where the models come from, and how one is loaded."""

    load: Callable[[Source], Detector]
    model: str | None = None
    """The default model: the name of one in the folder, a catalogue name, or a file."""
    folder: Path | None = None

    def find(self) -> dict[str, list[Source]]:
        """What there is now under each name, with `model` first. Two under one name clash."""
        files = self._files()
        found: dict[str, list[Source]] = defaultdict(list)
        if self.model:
            chosen = self._chosen(self.model, files)
            found[Path(chosen).stem].append(chosen)
            files = [file for file in files if file != chosen]
        for file in files:
            found[file.stem].append(file)
        return found or {"The default model": [None]}

    def _chosen(self, model: str, files: list[Path]) -> Path | str:
        path = Path(model).expanduser()
        for file in files:
            if model in (file.stem, file.name) or path.resolve() == file.resolve():
                return file
        return model if model in CATALOGUE else path

    def _files(self) -> list[Path]:
        if self.folder is None:
            return []
        folder = self.folder.expanduser()
        if not folder.is_dir():
            raise ModelError(f"{folder} is not a folder; for one file, use --model")
        files = [
            path
            for path in sorted(folder.iterdir())
            if path.suffix.lower() in MODEL_SUFFIXES and not path.name.startswith(".")
        ]
        if not files:
            raise ModelError(f"{folder} holds no model file ({', '.join(MODEL_SUFFIXES)})")
        return files
