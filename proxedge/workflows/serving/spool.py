"""The scans that a server holds. The ledger says how far each has come, and its folder follows.

waiting/ID/scan/...   what arrived
done/ID, failed/ID    the same folder, afterwards. More slices bring it back.
"""

import io
import itertools
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from proxedge.errors import WriteError
from proxedge.files.atomic import atomic_write, flush_names, remove_partials
from proxedge.workflows.serving.completeness import Offered, is_made_good
from proxedge.workflows.serving.instances import Instance, identify
from proxedge.workflows.serving.ledger import Ledger, Statement
from proxedge.workflows.serving.monitor import cause_of

PLACES = ("waiting", "done", "failed")
NO_ROOM, NOT_UNDERSTOOD = 0xA700, 0xC000
_PATIENCE, _LEAST_PATIENCE = 20, 60
"""What is missing may still come for so many settling times, and so many seconds."""


class RefusedError(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(eq=False)
class Transfer:
    """One association, or one move from the inbox."""

    began: int
    """The tick, which also names it."""
    brought: dict[str, list[str]] = field(default_factory=dict)
    """Each scan's objects, in order."""
    refused: dict[str, set[str]] = field(default_factory=dict)
    latest: Instance | None = None
    follows_damage: bool = False


@dataclass
class _Waiting:
    changed: float
    version: int = 0
    lack: str = ""
    """What it is known to lack, and waits for."""


class Spool:
    """Any thread may add to it. One alone takes scans from it."""

    def __init__(
        self, root: Path, ledger: Ledger, settle: float, reserve: float, clock: Callable[[], float]
    ) -> None:
        self.root, self.ledger, self.clock = root, ledger, clock
        self.settle, self.reserve = settle, reserve
        self.patience = max(_PATIENCE * settle, _LEAST_PATIENCE)
        for place in PLACES:
            (root / place).mkdir(exist_ok=True)
        remove_partials([root, *root.glob("waiting/*/**/")])
        self._lock, self._open = threading.RLock(), set[int]()
        self._ticks = itertools.count(1 + max(ledger.column("SELECT tick FROM breaks"), default=0))
        held = ledger.column("SELECT scan FROM scans WHERE place = 'waiting' ORDER BY rowid")
        self._waiting = {scan: _Waiting(clock()) for scan in held}

    def __len__(self) -> int:
        return len(self._waiting)

    def folder(self, scan: str) -> Path:
        return self.root / "waiting" / scan

    def has_room(self, size: int = 0) -> bool:
        return shutil.disk_usage(self.root).free - size >= self.reserve

    def begin(self) -> Transfer:
        with self._lock:
            self._open.add(began := next(self._ticks))
            return Transfer(began)

    def receive(self, transfer: Transfer, data: bytes) -> None:
        """Keep an object that came over the network, or else raise `RefusedError`."""
        instance = identify(io.BytesIO(data))
        with self._lock:
            if instance is None:
                self._suspect(transfer.latest)
                transfer.follows_damage = True
                raise RefusedError(NOT_UNDERSTOOD, "it is damaged, or names no series")
            if instance.is_ours:
                return
            scan, name = instance.scan, instance.name
            try:
                if not self.has_room(len(data)):
                    raise self._refusal(transfer, instance, "the disk is full")
                offer = [_offered(instance, "received"), self._break(scan, transfer.began, name)]
                with self._adding(scan, offer) as folder, atomic_write(folder / name) as stream:
                    stream.write(data)
            except (OSError, WriteError) as error:
                raise self._refusal(transfer, instance, cause_of(error)) from error
            transfer.brought.setdefault(scan, []).append(name)
            transfer.refused.get(scan, set()).discard(name)
            if transfer.follows_damage:
                self._suspect(instance)
            transfer.latest, transfer.follows_damage = instance, False

    def _refusal(self, transfer: Transfer, instance: Instance, cause: str) -> RefusedError:
        scan, name = instance.scan, instance.name
        transfer.refused.setdefault(scan, set()).add(name)
        if not any((self.root / place / scan / "scan" / name).exists() for place in PLACES):
            self.ledger.note(_placed(scan, "waiting"), _offered(instance, "refused"))
            self._touch(scan)
        return RefusedError(NO_ROOM, cause)

    def _suspect(self, neighbour: Instance | None) -> None:
        """An object that cannot be read may be of the series before it, or of the one after."""
        if neighbour:
            scan = neighbour.scan
            mark = self._break(scan, next(self._ticks), neighbour.name)
            self.ledger.note(_placed(scan, "waiting"), mark)
            self._touch(scan)

    def _break(self, scan: str, transfer: int, name: str) -> Statement:
        return "REPLACE INTO breaks VALUES (?, ?, ?, ?)", (scan, transfer, name, next(self._ticks))

    @contextmanager
    def moving_in(self, scan: str, instances: list[Instance]) -> Iterator[Path]:
        """The folder for a series' files from the inbox or, with none, for a scan of any kind."""
        transfer, is_whole = self.begin(), False
        transfer.brought[scan] = [each.name for each in sorted(instances, key=_number)]
        offers = [_offered(each, "received") for each in instances]
        try:
            with self._adding(scan, offers or [self._break(scan, transfer.began, "")]) as folder:
                yield folder
            self._waiting[scan].changed -= self.settle  # it has had its wait already
            is_whole = True
        finally:
            self.end(transfer, is_released=is_whole)

    @contextmanager
    def _adding(self, scan: str, entries: Iterable[Statement]) -> Iterator[Path]:
        """What is put in the folder is on disk when the block ends."""
        with self._lock:
            self.ledger.write(_placed(scan, "waiting"), *entries)
            self._touch(scan)
            yield (folder := self.fetched(scan) / "scan")
            flush_names(folder)

    def _touch(self, scan: str) -> None:
        version = self._waiting[scan].version + 1 if scan in self._waiting else 0
        self._waiting[scan] = _Waiting(self.clock(), version)

    def fetched(self, scan: str) -> Path:
        """A waiting scan's folder, from wherever it was left."""
        folder = self.folder(scan)
        with self._lock:
            if not (folder / "scan").exists():
                for place in ("done", "failed"):
                    if (earlier := self.root / place / scan).exists() and not folder.exists():
                        earlier.rename(folder)
                (folder / "scan").mkdir(parents=True, exist_ok=True)
                (folder / "reason.txt").unlink(missing_ok=True)
                flush_names(folder, folder.parent)
        return folder

    def end(self, transfer: Transfer, *, is_released: bool) -> None:
        """One that was released leaves no break of its own, and may make earlier ones good."""
        with self._lock:
            if transfer.began not in self._open:
                return
            self._open.remove(transfer.began)
            for scan in transfer.brought.keys() & self._waiting.keys() if is_released else ():
                if refused := transfer.refused.get(scan):  # many senders give up at a refusal
                    self.ledger.note(self._break(scan, transfer.began, min(refused)))
                else:
                    self.ledger.note(*self._mending(scan, transfer))
                self._waiting[scan].lack = ""

    def _mending(self, scan: str, transfer: Transfer) -> Iterator[Statement]:
        numbers = {each.name: each.number for each in self.offered(scan)}
        query = "SELECT transfer, name, tick FROM breaks WHERE scan = ?"
        for other, name, tick in self.ledger.rows(query, scan):
            is_earlier = tick < transfer.began
            if other == transfer.began or (
                is_earlier and is_made_good(name, transfer.brought[scan], numbers)
            ):
                yield "DELETE FROM breaks WHERE scan = ? AND transfer = ?", (scan, other)

    def offered(self, scan: str) -> list[Offered]:
        query = "SELECT name, number, state = 'refused' FROM objects WHERE scan = ? ORDER BY rowid"
        return [Offered(*row) for row in self.ledger.rows(query, scan)]

    def breaks(self, scan: str) -> set[int]:
        return set(self.ledger.column("SELECT transfer FROM breaks WHERE scan = ?", scan))

    def ready(self) -> list[str]:
        """Those that have ended a server come last."""
        with self._lock:
            return sorted(
                (x for x in self._waiting if self.version(x) is not None), key=self.starts
            )

    def version(self, scan: str) -> int | None:
        """None unless it has stopped growing, and what it lacks has had time to come."""
        with self._lock:
            waiting = self._waiting[scan]
            if self.clock() - waiting.changed < (self.patience if waiting.lack else self.settle):
                return None
            return None if self.breaks(scan) & self._open else waiting.version

    def has_grown(self, scan: str, version: int) -> bool:
        return self._waiting[scan].version != version

    def hold(self, scan: str, version: int, lack: str) -> bool:
        """Let it wait for what it lacks. False if it has waited long enough."""
        with self._lock:
            if not self.has_grown(scan, version):
                self._waiting[scan].lack = lack
            return self.clock() - self._waiting[scan].changed < self.patience

    def problems(self) -> dict[str, str]:
        """Why each scan waits that is overdue."""
        with self._lock:
            overdue = self.clock() - self.patience
            return {
                scan: waiting.lack or "the association that brought it is still open"
                for scan, waiting in self._waiting.items()
                if waiting.lack or (waiting.changed < overdue and self.breaks(scan) & self._open)
            }

    def starts(self, scan: str) -> int:
        return sum(self.ledger.column("SELECT starts FROM scans WHERE scan = ?", scan))

    @contextmanager
    def started(self, scan: str) -> Iterator[None]:
        """Only the server's death leaves the start counted."""
        count = "UPDATE scans SET starts = starts + ? WHERE scan = ?"
        self.ledger.write((count, (1, scan)))
        try:
            yield
        except (OSError, WriteError):
            self.ledger.note((count, (-1, scan)))
            raise
        self.ledger.note((count, (-1, scan)))

    def close(self, scan: str, version: int, reason: str = "") -> bool:
        """Move it to `done`, or with a reason to `failed`, unless it has grown meanwhile."""
        folder, place = self.folder(scan), "failed" if reason else "done"
        with self._lock:
            if self.has_grown(scan, version):
                return False
            if reason:
                with atomic_write(folder / "reason.txt") as stream:
                    stream.write(f"{reason}\n".encode(errors="replace"))
            folder.rename(self.root / place / scan)
            flush_names(self.root / place)
            self.ledger.note(("REPLACE INTO scans VALUES (?, ?, 0)", (scan, place)))
            del self._waiting[scan]
            return True


def _number(instance: Instance) -> int:
    return instance.number or 0


def _placed(scan: str, place: str) -> Statement:
    update = "ON CONFLICT (scan) DO UPDATE SET place = excluded.place"
    return f"INSERT INTO scans VALUES (?, ?, 0) {update}", (scan, place)


def _offered(instance: Instance, state: str) -> Statement:
    update = "ON CONFLICT (scan, name) DO UPDATE SET state = excluded.state"
    row = instance.scan, instance.name, instance.number, state
    return f"INSERT INTO objects VALUES (?, ?, ?, ?) {update}", row
