"""Where downloads and compiled engines are kept, and how files get there whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """`FRCNN_CACHE_DIR`, or the platform's cache folder."""
    return Path(os.environ.get("FRCNN_CACHE_DIR") or platformdirs.user_cache_dir("frcnn"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes `path`'s place on success, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        if scratch.exists():
            scratch.unlink()
