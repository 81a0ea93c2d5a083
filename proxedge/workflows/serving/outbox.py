"""The results that an archive has yet to accept. Each edition is a parcel, in a folder."""

import shutil
import threading
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from pydicom.filereader import dcmread
from pydicom.pixels.utils import get_expected_length

from proxedge.files.atomic import flush_names
from proxedge.workflows.serving.ledger import Ledger, Statement
from proxedge.workflows.serving.monitor import LOG, cause_of

Store: TypeAlias = Callable[[Path], int]
"""Sends one object, and returns the archive's status."""
Connect: TypeAlias = Callable[[Path], AbstractContextManager[Store]]
"""Opens an association for objects of this one's kind."""

_LONGEST_WAIT = 300
_DUPLICATE = 0x0111  # it has the object already
_MEANINGS = {  # PS3.4 B.2.3, and PS3.7 annex C
    "A7": "out of resources",
    "A9": "the object does not match its class",
    "C": "it cannot understand the object",
    "B000": "it changed some elements",
    "B006": "it dropped some elements",
    "B007": "the object does not match its class",
    "0110": "processing failure",
    "0122": "the class is not supported",
    "0124": "not authorised",
}
_DAMAGED = "a file of its result in the outbox is damaged or missing"
_OUTDATED = "more slices of its series have arrived, so it waits for the corrected result"


class NotSentError(Exception):
    """Its text is the cause."""


class OutageError(NotSentError):
    """No parcel would fare better."""


@dataclass
class _Retry:
    cause: str = ""
    tries: int = 0
    due: float = -float("inf")

    def fail(self, cause: str, time: float) -> int:
        wait = min(2**self.tries, _LONGEST_WAIT)
        self.cause, self.tries, self.due = cause, min(self.tries + 1, 16), time + wait
        return wait


@dataclass
class Parcel:
    folder: Path
    unsent: dict[str, int | None]
    """Each file, with its checksum if it was whole."""
    is_begun: bool
    """Whether the archive may hold some of it."""
    retry: _Retry = field(default_factory=_Retry)
    is_past_mending: bool = False

    @property
    def label(self) -> str:
        return self.folder.name.partition("-")[2]


def entries_for(folder: Path, state: str) -> list[Statement]:
    """What puts a parcel in the ledger. Objects that were accepted stay so."""
    row = (
        "INSERT INTO results VALUES (?, ?, ?, 'published') "
        "ON CONFLICT (parcel, file) DO UPDATE SET checksum = excluded.checksum"
    )
    return [
        ("INSERT OR IGNORE INTO parcels VALUES (?, ?)", (folder.name, state)),
        *(
            (row, (folder.name, file.relative_to(folder).as_posix(), _checksum_if_whole(file)))
            for file in sorted(folder.rglob("*.dcm"))
        ),
    ]


def _checksum(file: Path) -> int | None:
    return zlib.crc32(file.read_bytes()) if file.is_file() else None


def _checksum_if_whole(file: Path) -> int | None:
    try:
        image = dcmread(file)
        return _checksum(file) if len(image.PixelData) >= get_expected_length(image) else None
    except Exception:  # pydicom's errors are of many kinds
        return None


def _described(status: int) -> str:
    code = f"{status:04X}"
    meanings = [f" ({text})" for start, text in _MEANINGS.items() if code.startswith(start)]
    return f"status {code}{''.join(meanings)}"


class Outbox:
    """One thread adds to it, and another sends. Waits are kept in memory, so no disk loses them."""

    def __init__(
        self, folder: Path, ledger: Ledger, connect: Connect, clock: Callable[[], float]
    ) -> None:
        self.folder, self.ledger, self.connect, self.clock = folder, ledger, connect, clock
        self._parcels: dict[str, Parcel] = {}
        self._outage = _Retry()
        folder.mkdir(exist_ok=True)
        query = "SELECT parcel FROM parcels WHERE state IN ('queued', 'begun') ORDER BY rowid"
        for name in ledger.column(query):
            self._load(name)

    def _load(self, name: str) -> None:
        query = "SELECT file, checksum FROM results WHERE parcel = ? AND state = 'published'"
        unsent = dict(self.ledger.rows(f"{query} ORDER BY file", name))
        self._parcels[name] = Parcel(self.folder / name, unsent, self._state(name) == "begun")

    def _state(self, name: str) -> str | None:
        states = self.ledger.column("SELECT state FROM parcels WHERE parcel = ?", name)
        return states[0] if states else None

    def add(self, packed: Path, label: str, edition: int) -> None:
        """Take over a folder of DICOM files, unless this edition is in the ledger already."""
        folder = self.folder / f"{edition}-{label}"
        if self._state(folder.name) is None:
            shutil.rmtree(folder, ignore_errors=True)
            packed.rename(folder)
            flush_names(self.folder)
            self.ledger.write(*entries_for(folder, "queued"))
            self._load(folder.name)
            self._outage.due = self.clock()

    def damaged(self) -> list[Parcel]:
        """Those that are their volume's latest, and so can be written again from its result."""
        latest = {parcel.label: parcel for parcel in list(self._parcels.values())}
        return [parcel for parcel in latest.values() if parcel.retry.cause == _DAMAGED]

    def mend(self, parcel: Parcel, packed: Path) -> None:
        for file in packed.rglob("*.dcm"):
            (place := parcel.folder / file.relative_to(packed)).parent.mkdir(exist_ok=True)
            file.replace(place)
        self.ledger.write(*entries_for(parcel.folder, "queued"))
        parcel.unsent = {name: _checksum(parcel.folder / name) for name in parcel.unsent}
        parcel.retry = _Retry()

    def problems(self) -> list[str]:
        stuck = [parcel for parcel in list(self._parcels.values()) if parcel.retry.cause]
        outage = self._outage.cause if self._parcels else ""
        return [f"Nothing is sent, since {outage}."] * bool(outage) + [
            f"Scan {parcel.label} is not sent, since {parcel.retry.cause}." for parcel in stuck
        ]

    def send_results(self, ended: threading.Event) -> None:
        """Try those that are due. A parcel holds up nothing but its own correction."""
        parcels = list(self._parcels.values())
        left, ahead = Counter(parcel.label for parcel in parcels), set[str]()
        for parcel in parcels:
            left[parcel.label] -= 1
            can_be_finished = parcel.is_begun and parcel.retry.cause != _DAMAGED
            if left[parcel.label] and not can_be_finished:
                self._close(parcel, "withdrawn", "only its corrected result will be sent")
            elif parcel.label not in ahead:
                is_due = self.clock() >= max(parcel.retry.due, self._outage.due)
                if ended.is_set() or not is_due or not self._try(parcel, ended):
                    ahead.add(parcel.label)

    def _try(self, parcel: Parcel, ended: threading.Event) -> bool:
        """Whether it has left the outbox."""
        if not parcel.folder.exists():
            return self._close(parcel, "withdrawn", "not sent, as it was taken from the outbox")
        if not parcel.is_begun and self._is_outdated(parcel):
            parcel.retry.cause = _OUTDATED
            return False
        if parcel.retry.cause == _OUTDATED:
            parcel.retry.cause = ""
        try:
            self._send(parcel, ended)
        except Exception as error:  # whatever it is, the other parcels get their turn
            retry = self._outage if isinstance(error, OutageError) else parcel.retry
            is_known = isinstance(error, NotSentError)
            cause = str(error) if is_known else f"sending fails ({cause_of(error)})"
            if retry is parcel.retry and cause != _DAMAGED:
                self._outage = _Retry()
            wait = retry.fail(cause, self.clock())
            LOG.warning("Scan %s: not sent, since %s. Next try in %d s.", parcel.label, cause, wait)
            return False
        return self._close(parcel, "sent", "sent")

    def _is_outdated(self, parcel: Parcel) -> bool:
        had = self.ledger.column("SELECT objects FROM editions WHERE label = ?", parcel.label)
        return bool(had) and had[0] < self.ledger.count_objects(parcel.label.partition("-")[0])

    def _send(self, parcel: Parcel, ended: threading.Event) -> None:
        """Until the archive has some of a parcel, a refusal keeps the rest from it too."""
        files = {name: parcel.folder / name for name in parcel.unsent}
        for name, checksum in parcel.unsent.items():
            if checksum is None or checksum != _checksum(files[name]):
                raise NotSentError(_DAMAGED)
        if not files:
            return
        with self.connect(next(iter(files.values()))) as store:
            self._outage, refusal, warnings = _Retry(), 0, set[int]()
            for name, file in files.items():
                if ended.is_set():
                    raise NotSentError("the server is stopping")
                was_begun = parcel.is_begun
                self._mark(parcel, is_begun=True)  # an object that gets no answer may be kept
                status = store(file)
                is_warning = status >> 12 == 0xB or status in (0x0001, 0x0107, 0x0116)
                if is_warning and status not in warnings:
                    warnings.add(status)
                    LOG.warning("Scan %s: the archive warns: %s.", parcel.label, _described(status))
                if is_warning or status in (0, _DUPLICATE):
                    accept = "UPDATE results SET state = 'accepted' WHERE parcel = ? AND file = ?"
                    self.ledger.note((accept, (parcel.folder.name, name)))
                    del parcel.unsent[name]
                    continue
                refusal = status
                self._mark(parcel, is_begun=was_begun)
                if not was_begun or status >> 8 == 0xA7:
                    break
        if refusal:
            raise NotSentError(f"the archive answers with {_described(refusal)}")

    def _mark(self, parcel: Parcel, *, is_begun: bool) -> None:
        if is_begun != parcel.is_begun:
            parcel.is_begun = is_begun
            self._note_state(parcel, "begun" if is_begun else "queued")

    def _note_state(self, parcel: Parcel, state: str) -> None:
        update = "UPDATE parcels SET state = ? WHERE parcel = ?"
        self.ledger.note((update, (state, parcel.folder.name)))

    def _close(self, parcel: Parcel, state: str, words: str) -> bool:
        self._note_state(parcel, state)
        del self._parcels[parcel.folder.name]
        LOG.info("Scan %s: %s.", parcel.label, words)
        shutil.rmtree(parcel.folder, ignore_errors=True)
        return True
