"""Where a job's records go. An output file is only ever a rendering of its job's journal."""

import io
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from tqdm import tqdm

from frcnn.model.errors import FrcnnError, OptionError
from frcnn.service.jobs.journal import Journal
from frcnn.service.jobs.records import Record, csv_header, csv_rows

SUFFIXES = (".jsonl", ".csv", ".json")
WHAT_TO_DO = "Choose another --out, or remove it"


class Output:
    """JSON lines on standard output. The other outputs are its subclasses."""

    stills: Path | None = None
    """A folder for pages and frames as image files, if this output needs them."""

    def add(self, record: Record) -> None:
        """Take the next record."""
        with tqdm.external_write_mode():
            print(record.to_json(), flush=True)

    def close(self) -> None:
        """Finish, whether or not the job did."""


class LinesFile(Output):
    """A JSON lines or CSV file, which grows as the job runs."""

    def __init__(self, path: Path, journal: Journal):
        self._path, self._journal = path, journal
        self._is_csv = path.suffix.lower() == ".csv"
        path.touch()
        lines = self._lines()
        intact, lacking = self._compare(lines)
        journal.note("job", "closed", False)
        self._file = path.open("ab")
        self._file.truncate(intact)
        self._file.write(lacking)
        self._file.writelines(lines)
        self._file.flush()

    def add(self, record: Record) -> None:
        self._file.write(self._render(self._journal.add(record), record))
        self._file.flush()

    def close(self) -> None:
        self._file.close()
        self._journal.note("job", "closed", True)

    def _render(self, number: int, record: Record) -> bytes:
        return csv_rows(number, record) if self._is_csv else f"{record.to_json()}\n".encode()

    def _lines(self) -> Iterator[bytes]:
        """What the file should hold so far."""
        if self._is_csv:
            yield csv_header()
        for number, record in self._journal.records():
            yield from io.BytesIO(self._render(number, record))

    def _compare(self, lines: Iterator[bytes]) -> tuple[int, bytes]:
        """How many of the file's bytes are right, and the first of `lines` that it lacks."""
        intact = 0
        with self._path.open("rb") as file:
            for expected in lines:
                if (found := file.readline()) != expected:
                    is_torn = expected.startswith(found) or (intact and not found.endswith(b"\n"))
                    if not is_torn:
                        raise changed(self._path)
                    return intact, expected
                intact += len(found)
            # After a power cut the file may be ahead of the journal. Otherwise, it was added to.
            if file.read(1) and (self._journal.recall("job", "closed") or not intact):
                raise changed(self._path)
        return intact, b""


def changed(path: Path) -> FrcnnError:
    """The error for an output that carrying on would spoil."""
    return FrcnnError(f"{path} has changed since this job wrote it. {WHAT_TO_DO}")


def check_place(out: Path) -> None:
    """Refuse, before any long work, an output that this job cannot have written."""
    if out.suffix.lower() not in SUFFIXES:
        raise OptionError("--out must end in .jsonl, .csv, or .json for a COCO dataset")
    if out.exists() and (not out.is_file() or out.stat().st_size) and not _journal_of(out).exists():
        raise FrcnnError(f"{out} exists. {WHAT_TO_DO}")
    out.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def journal_for(out: Path | None, settings: Mapping[str, object]) -> Iterator[Journal]:
    """The journal of the job with these settings. Another job's is refused."""
    with closing(Journal(out and _journal_of(out))) as journal:
        if out:
            _claim(journal, out, settings)
        yield journal


def _journal_of(out: Path) -> Path:
    return out.with_name(f".{out.name}.job")


def _claim(journal: Journal, out: Path, settings: Mapping[str, object]) -> None:
    # A COCO file is written when its job stops, so a killed job may have none.
    was_killed = out.suffix.lower() == ".json" and not journal.recall("job", "closed")
    has_work = next(journal.records(), None) is not None
    if not has_work and not (out.exists() and out.stat().st_size):
        journal.clear()
    elif not out.exists() and not was_killed:
        journal.clear()  # Removing the output is the way to start again.
    elif (earlier := journal.recall("job", "settings")) is None:
        raise FrcnnError(f"{out} exists. {WHAT_TO_DO}")
    elif differences := [name for name in settings if earlier.get(name) != settings[name]]:
        raise FrcnnError(
            f"{out} belongs to another job, which differs in: {', '.join(differences)}. "
            f"Choose another --out, or remove {out if out.exists() else _journal_of(out)}"
        )
    journal.note("job", "settings", settings)
