"""The scans that a server holds. Each is a folder, and where that lies says how far it has come.

waiting/ID/scan/...   what arrived
waiting/ID/unfinished there while a transfer of it has begun, and not ended well
done/ID, failed/ID    the same folder, afterwards. More slices bring it back.
"""

import shutil
import threading
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from proxedge.files.atomic import atomic_write, flush_names, remove_partials

_PATIENCE, _LEAST_PATIENCE = 20, 60
"""A transfer that broke off may be taken up for so many settling times, and so many seconds."""


@dataclass(eq=False)
class Transfer:
    """One association, or one move from the inbox."""

    began: float
    is_open: bool = True
    scans: set[str] = field(default_factory=set)


@dataclass
class _Waiting:
    changed: float
    version: int = 0
    transfers: dict[Transfer, float] = field(default_factory=dict)
    """Those that have not ended well, and when each last added to the scan."""


class Spool:
    """Any thread may add to it. One alone takes scans from it."""

    def __init__(
        self, root: Path, settle: float, reserve: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.root, self.settle, self.reserve, self.clock = root, settle, reserve, clock
        for place in ("waiting", "done", "failed"):
            (root / place).mkdir(parents=True, exist_ok=True)
        remove_partials([root, *root.glob("waiting/*/**/")])
        self._lock = threading.RLock()
        held = sorted((root / "waiting").glob("*/"), key=lambda folder: folder.stat().st_mtime)
        self._waiting = {folder.name: _Waiting(clock()) for folder in held}

    def __len__(self) -> int:
        return len(self._waiting)

    def folder(self, scan: str) -> Path:
        return self.root / "waiting" / scan

    def has_room(self, size: int = 0) -> bool:
        return shutil.disk_usage(self.root).free - size >= self.reserve

    @contextmanager
    def adding(self, scan: str, transfer: Transfer) -> Iterator[Path]:
        """The folder for a scan's files. What is put there is on disk when the block ends."""
        folder = self.folder(scan)
        with self._lock:
            waiting = self._waiting.setdefault(scan, _Waiting(self.clock()))
            waiting.transfers[transfer], waiting.version = self.clock(), waiting.version + 1
            transfer.scans.add(scan)
            if not (folder / "unfinished").exists():
                self._open(folder)
            yield folder / "scan"
            flush_names(folder / "scan")
            waiting.changed = self.clock()

    def _open(self, folder: Path) -> None:
        for place in ("done", "failed"):
            if (earlier := self.root / place / folder.name).exists() and not folder.exists():
                earlier.rename(folder)
        (folder / "scan").mkdir(parents=True, exist_ok=True)
        (folder / "unfinished").touch()
        (folder / "reason.txt").unlink(missing_ok=True)
        flush_names(folder, folder.parent)

    def end(self, transfer: Transfer, whole: Container[str] = (), settled: bool = False) -> None:
        """`whole` are the scans that it brought all of. It makes up for earlier broken ones.

        With `settled`, they have had their wait already.
        """
        with self._lock:
            transfer.is_open = False
            for scan in transfer.scans & self._waiting.keys():
                if scan in whole:
                    waiting = self._waiting[scan]
                    if settled:
                        waiting.changed -= self.settle
                    waiting.transfers = {
                        other: latest
                        for other, latest in waiting.transfers.items()
                        if other is not transfer and latest > transfer.began
                    }
                    if not waiting.transfers:
                        (self.folder(scan) / "unfinished").unlink(missing_ok=True)

    def ready(self) -> dict[str, int]:
        """The scans that have stopped growing, or are given up on, and the version of each."""
        patience = max(_PATIENCE * self.settle, _LEAST_PATIENCE)
        with self._lock:
            return {
                scan: waiting.version
                for scan, waiting in self._waiting.items()
                if not any(transfer.is_open for transfer in waiting.transfers)
                and self.clock() - waiting.changed
                >= (patience if self.is_unfinished(scan) else self.settle)
            }

    def is_unfinished(self, scan: str) -> bool:
        return (self.folder(scan) / "unfinished").exists()

    def has_grown(self, scan: str, version: int) -> bool:
        return self._waiting[scan].version != version

    def close(self, scan: str, version: int, reason: str = "") -> bool:
        """Move it to `done`, or with a reason to `failed`, unless it has grown meanwhile."""
        folder = self.folder(scan)
        with self._lock:
            if self.has_grown(scan, version):
                return False
            if reason:
                with atomic_write(folder / "reason.txt") as stream:
                    stream.write(f"{reason}\n".encode(errors="replace"))
            folder.rename(self.root / ("failed" if reason else "done") / scan)
            del self._waiting[scan]
            return True
