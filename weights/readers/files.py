"""Reading a file of weights in whichever format it has. Nothing stays mapped to the file."""

from pathlib import Path
from typing import Any

from safetensors import safe_open

from frcnn.model.errors import ModelError
from frcnn.weights.readers.caffemodel import read_caffemodel
from frcnn.weights.readers.pickles import read_pickle

METADATA_KEY = "frcnn"
"""Where in a safetensors file our own header is."""


def read_file(path: Path) -> tuple[str | None, Any]:
    """Give the file's header, if it is a model file of ours, and what it holds."""
    with path.open("rb") as file:
        start = file.read(16)
    if start[8:9] == b"{":
        # Mapped, the weights would change under a running model when its file is overwritten.
        with safe_open(path, "pt", backend="pread") as opened:
            return (opened.metadata() or {}).get(METADATA_KEY), opened.get_tensors()
    if start.startswith((b"PK\x03\x04", b"\x80")):
        return None, read_pickle(path)
    if start.startswith(b"version https"):
        raise ModelError("it is a Git LFS pointer; run `git lfs pull` to get the weights")
    if path.suffix == ".caffemodel":
        return None, read_caffemodel(path)
    raise ModelError("it is not a .pth, .pkl, .safetensors or .caffemodel checkpoint")
