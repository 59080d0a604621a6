"""Finding a dataset's files among the others in a folder."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

from frcnn.model.data.listing import Notes, reading
from frcnn.model.data.splits import words_of
from frcnn.model.text import read_text

BACKUP_WORDS = frozenset({"backup", "backups", "bak", "bkp"})
COPY_WORDS = frozenset({"old", "copy", "of", "orig", "original", "previous", "prev", "archive"})
"""These mark a backup only where the rest of the name is a neighbour's, as "old_town" is not."""
TOOL_FOLDERS = frozenset({"__MACOSX", "@eaDir", "__pycache__", "$RECYCLE.BIN"})
"""Folders that archivers and file servers add, which are as good as hidden."""


def folded(name: str) -> str:
    """A file name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def with_suffix(files: Iterable[Path], *suffixes: str) -> list[Path]:
    """The files that have one of these suffixes, in any letter case."""
    return [file for file in files if file.suffix.lower() in suffixes]


def dataset_files(root: Path, notes: Notes) -> list[Path]:
    """The files under `root` in order, through links, without hidden ones and backups."""
    return list(_walk(root, (root.resolve(),), notes))


def _walk(folder: Path, ancestors: tuple[Path, ...], notes: Notes) -> Iterator[Path]:
    if not os.access(folder, os.R_OK | os.X_OK):
        notes.add("Left out, folders that cannot be opened", folder)
        return
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    folders = {path for path in paths if path.is_dir()}
    documents = set(with_suffix(paths, ".json", ".yaml", ".yml"))
    for path in paths:
        if path.name in TOOL_FOLDERS:
            continue
        peers = folders if path in folders else documents
        if path in peers and _is_backup(path, peers):
            notes.add("Left out, backups", path)
        elif path not in folders:
            yield path
        elif (real := path.resolve()) not in ancestors:  # A link may lead in a circle.
            yield from _walk(path, (*ancestors, real), notes)


def _is_backup(path: Path, peers: set[Path]) -> bool:
    words = words_of(path.name)
    if BACKUP_WORDS.intersection(words):
        return len(peers) > 1 or path.is_dir()
    rest = [word for word in words if word not in COPY_WORDS]
    if rest == words:
        return False
    if rest:
        return any(words_of(peer.name) == rest for peer in peers)
    # A folder called just "old" may hold other photographs. A backup repeats the names around it.
    inside = {entry.name for entry in path.iterdir()}
    around = {entry.name for entry in path.parent.iterdir()}
    return bool(inside & around)


def lines_of(split_list: Path) -> list[str]:
    """The lines of a split list, without the empty ones and comments."""
    with reading(split_list):
        lines = [line.strip() for line in read_text(split_list).splitlines()]
    return [line for line in lines if line and not line.startswith("# ")]


def parts_of(written: str) -> list[str]:
    """The folders and name of a path that was written on any system, without its root or dots."""
    path = PureWindowsPath(written.strip())  # It reads both kinds of slash.
    return [part for part in path.parts if part not in (path.anchor, "..")]


def shared_start(left: Sequence[str], right: Sequence[str]) -> int:
    """How many first parts two paths have in common."""
    differ = (place for place, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(differ, min(len(left), len(right)))


def holds(path: Path, pattern: bytes, limit: int = -1) -> bool:
    """Whether a file's first `limit` bytes match an ASCII pattern, whatever the file's encoding."""
    with path.open("rb") as file:
        data = file.read(limit).replace(b"\0", b"")
    return re.search(pattern, data, re.IGNORECASE | re.DOTALL) is not None


class Finder:
    """Looks up paths that were written on another machine, perhaps in another letter case."""

    def __init__(self) -> None:
        self._names: dict[Path, dict[str, str]] = {}

    def under(self, folder: Path, parts: Sequence[str]) -> Path | None:
        """The file or folder at `parts` below `folder`, if there is one."""
        if (exact := folder.joinpath(*parts)).exists():
            return exact
        for part in parts:
            if not (folder / part).exists():
                part = self._names_in(folder).get(folded(part), "")
            if not part:
                return None
            folder /= part
        return folder

    def candidates(self, written: str, folders: Sequence[Path]) -> Iterator[Path]:
        """All that a path may mean, best first. Its leading folders are dropped one at a time."""
        if Path(written).is_absolute() and Path(written).exists():
            yield Path(written)
        parts = parts_of(written)
        for start in range(len(parts) or 1):
            yield from filter(None, (self.under(folder, parts[start:]) for folder in folders))
            if start == 0 and ".." in written:
                yield from filter(Path.exists, (folder / written for folder in folders))

    def _names_in(self, folder: Path) -> dict[str, str]:
        if folder not in self._names:
            paths = folder.iterdir() if folder.is_dir() and os.access(folder, os.R_OK) else ()
            self._names[folder] = {folded(path.name): path.name for path in paths}
        return self._names[folder]
