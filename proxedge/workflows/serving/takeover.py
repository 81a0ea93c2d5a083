"""Entering in the ledger what lies in a service's folders and is not in it.

Release 0.2.0 kept no ledger. A scan's folder had `unfinished` during a transfer, a `start-N` for
each start, and `published-N.json` for each volume. Its parcels' names began with the time.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from proxedge.files.atomic import read_json
from proxedge.files.native.results import read_record
from proxedge.workflows.serving.instances import identify
from proxedge.workflows.serving.ledger import Ledger, Statement
from proxedge.workflows.serving.outbox import entries_for
from proxedge.workflows.serving.publishing import label_of, name_of
from proxedge.workflows.serving.spool import PLACES

_OBJECT = re.compile(r"[0-9a-f]{16}\.dcm")
_PARCEL = re.compile(r"(\d+)-.+")
_MOST_EDITIONS = 10**9


def take_over(root: Path, ledger: Ledger) -> None:
    """In one transaction, so that a kill leaves all of it to be done again."""
    known = set(ledger.column("SELECT scan FROM scans"))
    folders = [x for place in PLACES for x in root.glob(f"{place}/[!.]*/") if x.name not in known]
    folders.sort(key=lambda folder: folder.stat().st_mtime)
    scans = [entry for folder in folders for entry in _scan(folder, root)]
    ledger.write(*scans, *_parcels(root / "outbox", ledger))


def _scan(folder: Path, root: Path) -> Iterator[Statement]:
    scan, place, starts = folder.name, folder.parent.name, len(list(folder.glob("start-*")))
    yield "INSERT OR IGNORE INTO scans VALUES (?, ?, ?)", (scan, place, starts)
    files = [file for file in folder.glob("scan/*") if _OBJECT.fullmatch(file.name)]
    files.sort(key=lambda file: file.lstat().st_mtime_ns)
    is_broken = (folder / "unfinished").exists()
    for file in files:
        instance = identify(file) if is_broken else None  # only a break asks for numbers
        row = scan, file.name, instance and instance.number
        yield "INSERT OR IGNORE INTO objects VALUES (?, ?, ?, 'received')", row
    if is_broken:
        yield "REPLACE INTO breaks VALUES (?, 0, ?, 0)", (scan, files[-1].name if files else "")
    notes = {label_of(scan, int(x.stem.split("-")[1])): x for x in folder.glob("published-*.json")}
    # Unless it is done, more objects may have come since its results were made.
    had = len(files) if place == "done" else sum(_slices(folder, x, root) for x in notes)
    for label, file in notes.items():
        with suppress(ValueError, KeyError):  # without its note, a volume is published again
            note = read_json(file, absent={})
            edition = label, note["edition"], note["scan"], min(had, len(files)), note["whole"]
            yield "REPLACE INTO editions VALUES (?, ?, ?, '0.2.0 or earlier', ?, ?)", edition


def _slices(folder: Path, label: str, root: Path) -> int:
    """How many the volume had when its note was written."""
    note = folder / f"published-{label.partition('-')[2] or 1}.json"
    for file in (root / f"{name_of(folder, label)}.npz", folder / "work" / f"{label}.npz"):
        record = read_record(file) if file.exists() else None
        if record and record["scan"] in note.read_text(errors="replace"):
            return len(record["slices"])
    return 0


def _parcels(outbox: Path, ledger: Ledger) -> Iterator[Statement]:
    states = dict(ledger.rows("SELECT parcel, state FROM parcels"))
    found = {x: int(match[1]) for x in outbox.glob("*/") if (match := _PARCEL.fullmatch(x.name))}
    sent = [folder for folder in found if states.get(folder.name) in ("sent", "withdrawn")]
    for folder in (*sent, *outbox.glob(".sent-*")):
        shutil.rmtree(folder)
    for folder in sorted(found, key=lambda x: (found[x] < _MOST_EDITIONS, found[x])):
        if folder.name not in states:
            # Of an older parcel, nothing says how much the archive has accepted.
            yield from entries_for(folder, "queued" if found[folder] < _MOST_EDITIONS else "begun")
