"""A job's memory of what it has done, in an SQLite file that a kill cannot tear."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from frcnn.model.errors import FrcnnError
from frcnn.service.jobs.records import Place, Record

SETUP = """
    PRAGMA locking_mode = EXCLUSIVE;  -- One run at a time. The lock dies with its process.
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;  -- A power cut may lose the last records, but breaks none.
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS records (key TEXT UNIQUE, line TEXT);
    CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, value TEXT);
    COMMIT;
"""
TEMPORARY = ""
"""SQLite's name for a database that is deleted when it is closed."""


class Journal:
    """Records in order, and notes by topic and name. Threads may share one."""

    def __init__(self, path: Path | None = None):
        self._lock = threading.Lock()
        try:
            with ExitStack() as on_failure:
                self._database = sqlite3.connect(
                    path or TEMPORARY, timeout=0, isolation_level=None, check_same_thread=False
                )
                on_failure.callback(self.close)
                self._database.executescript(SETUP)
                on_failure.pop_all()
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise FrcnnError(
                    f"another job is running with this output: it holds {path}"
                ) from None
            raise FrcnnError(f"the job's journal, {path}, cannot be opened: {error}") from error

    def close(self) -> None:
        """Let go of the lock."""
        self._database.close()

    def clear(self) -> None:
        """Forget everything."""
        self._database.executescript("BEGIN; DELETE FROM records; DELETE FROM notes; COMMIT")

    def add(self, record: Record) -> int:
        """Keep a record, and give its number. The first is 1."""
        row = self._write("INSERT INTO records VALUES (?, ?)", record.place.key, record.to_json())
        assert row is not None
        return row

    def find(self, place: Place) -> Record | None:
        """The record for a place, if there is one."""
        line = self._read("SELECT line FROM records WHERE key = ?", place.key)
        return Record.from_json(line) if line else None

    def records(self) -> Iterator[tuple[int, Record]]:
        """Each record with its number, read as it is needed."""
        for number, line in self._database.execute(
            "SELECT rowid, line FROM records ORDER BY rowid"
        ):
            yield number, Record.from_json(line)

    def note(self, topic: str, name: str, value: object) -> None:
        """Keep anything that JSON can hold."""
        self._write("REPLACE INTO notes VALUES (?, ?)", _key(topic, name), json.dumps(value))

    def recall(self, topic: str, name: str) -> Any:
        """What was last noted, or None."""
        value = self._read("SELECT value FROM notes WHERE key = ?", _key(topic, name))
        return json.loads(value) if value else None

    def _read(self, statement: str, key: str) -> str | None:
        with self._lock:
            rows = self._database.execute(statement, [key]).fetchall()
        return rows[0][0] if rows else None

    def _write(self, statement: str, *values: str) -> int | None:
        try:
            with self._lock:
                return self._database.execute(statement, values).lastrowid
        except sqlite3.OperationalError as error:  # Most likely the disk is full.
            raise FrcnnError(f"the job's journal cannot be written: {error}") from error


def _key(topic: str, name: str) -> str:
    return json.dumps([topic, name])  # SQLite refuses the surrogates that a file's name may hold.
