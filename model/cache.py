"""Where downloads and compiled engines are kept, and how files get there whole."""

import os
import re
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import platformdirs

_SCRATCH_NAME = re.compile(r"\.(?P<target>.+)\.[0-9a-f]{32}\.part")
_PASSING_ENGINES: ContextVar[Path | None] = ContextVar("passing_engines", default=None)


def cache_dir() -> Path:
    """`FRCNN_CACHE_DIR`, or the platform's cache folder."""
    return Path(os.environ.get("FRCNN_CACHE_DIR") or platformdirs.user_cache_dir("frcnn"))


def engines_dir() -> Path:
    """Where compiled engines are kept."""
    return _PASSING_ENGINES.get() or cache_dir() / "engines"


@contextmanager
def passing_engines() -> Iterator[None]:
    """Keep the engines that this thread compiles only until the block ends."""
    with tempfile.TemporaryDirectory() as folder:
        token = _PASSING_ENGINES.set(Path(folder))
        try:
            yield
        finally:
            _PASSING_ENGINES.reset(token)


@contextmanager
def replacing(path: Path, *, resume: bool = False) -> Iterator[Path]:
    """A scratch file that takes `path`'s place on success, so no reader sees half a file.

    Scratch files that killed processes left in the folder are removed. With `resume`, the new one
    starts with what such a process had written for the same path.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    if resume:
        for abandoned, target in _scratch_files(path.parent):
            if target == path.name:
                with suppress(OSError), _locked(abandoned):
                    abandoned.replace(scratch)
    try:
        with ExitStack() as stack:
            scratch.touch()
            with suppress(OSError):  # Some network file systems have no locks.
                stack.enter_context(_locked(scratch))
            remove_abandoned(path.parent, but=scratch)
            yield scratch
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_abandoned(folder: Path, but: Path | None = None) -> None:
    """Remove the scratch files in a folder that no living process is writing."""
    for scratch, _ in _scratch_files(folder):
        if scratch != but:
            with suppress(OSError), _locked(scratch):
                scratch.unlink()


def _scratch_files(folder: Path) -> list[tuple[Path, str]]:
    """Each scratch file, with the name of the file that it was to become."""
    matches = ((path, _SCRATCH_NAME.fullmatch(path.name)) for path in folder.glob(".*.part"))
    return [(path, match["target"]) for path, match in matches if match]


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock that ends with the process, however that ends. An `OSError` if it is taken."""
    if sys.platform == "win32":  # There, a file that is open cannot be moved or removed anyway.
        yield
    else:
        import fcntl

        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
