"""The service's durable record of each object. Scans and objects are in it by their hashes alone.

A row is written before the file that it describes, so a kill leaves a known lack, and never an
unknown one.
"""

import sqlite3
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from proxedge.errors import ProxedgeError, WriteError

Statement: TypeAlias = tuple[str, Sequence[object]]

FORMAT = 1
_TABLES = f"""
BEGIN;
CREATE TABLE scans (
    scan TEXT PRIMARY KEY,
    place TEXT NOT NULL,  -- waiting, done or failed
    starts INTEGER NOT NULL DEFAULT 0  -- how often a server began on it, and did not live to end
);
CREATE TABLE objects (  -- each that a sender has offered, in the order in which they first came
    scan TEXT, name TEXT, number INTEGER,
    state TEXT NOT NULL,  -- received or refused
    UNIQUE (scan, name)
);
CREATE TABLE breaks (  -- where a transfer stands that has not ended well
    scan TEXT, transfer INTEGER,
    name TEXT NOT NULL,  -- its last object
    tick INTEGER NOT NULL,  -- when that came
    PRIMARY KEY (scan, transfer)
);
CREATE TABLE editions (  -- the latest result of each volume
    label TEXT PRIMARY KEY,
    number INTEGER NOT NULL,
    digest TEXT NOT NULL,  -- of the scan, as the release that made the result read it
    release TEXT NOT NULL,
    objects INTEGER NOT NULL,  -- how many its series had
    is_published INTEGER NOT NULL
);
CREATE TABLE parcels (  -- the editions for the archive, oldest first
    parcel TEXT UNIQUE,
    state TEXT NOT NULL  -- queued, begun, sent or withdrawn
);
CREATE TABLE results (  -- their objects
    parcel TEXT, file TEXT, checksum INTEGER,
    state TEXT NOT NULL,  -- published or accepted
    PRIMARY KEY (parcel, file)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Ledger:
    """Any thread may use it."""

    def __init__(self, file: Path) -> None:
        self._file, self._lock = file, threading.RLock()
        self._owed: list[Statement] = []
        try:
            self._database = sqlite3.connect(file, check_same_thread=False)
            # With one holder, the write-ahead log needs no shared memory, and works on a share.
            for setting in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = FULL"):
                self._database.execute(f"PRAGMA {setting}")
            ((format,),) = self._database.execute("PRAGMA user_version")
            if not format:
                self._database.executescript(_TABLES)
        except sqlite3.Error as error:
            raise ProxedgeError(
                f"Cannot open {file}: {error}. Free some space if the disk is full. If the file is "
                "damaged, move it away: the server then goes by its folders."
            ) from error
        if format > FORMAT:
            self._database.close()
            raise ProxedgeError(f"{file} was written by a later proxedge. Upgrade this one.")

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()

    def column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self.rows(query, *values)]

    def write(self, *statements: Statement) -> None:
        """All of them are on disk when it returns, and none if it raises."""
        with self._lock:
            try:
                with self._database:
                    for statement in (*self._owed, *statements):
                        self._database.execute(*statement)
            except sqlite3.Error as error:
                raise WriteError(f"Cannot write {self._file}: {error}.") from error
            self._owed.clear()

    def note(self, *statements: Statement) -> None:
        """For what has happened already. On a full disk it is kept until the next write."""
        with self._lock, suppress(WriteError):
            self._owed += statements
            self.write()

    def count_objects(self, scan: str) -> int:
        return self.column("SELECT count(*) FROM objects WHERE scan = ?", scan)[0]

    def close(self) -> None:
        with self._lock:
            self.note()
            self._database.close()
