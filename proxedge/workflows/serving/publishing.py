"""From a scan's folder in the spool to its results, in steps that a kill may cut anywhere.

The result is first made in that folder, and all that is published is copied or derived from it.
So a step that is taken twice writes the same bytes, under the same UIDs.
"""

import os
import shutil
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.files.arrays import read_arrays
from proxedge.files.atomic import atomic_copy, flush_names
from proxedge.files.formats import DICOM, WRITTEN, Format
from proxedge.files.native.results import read_record, read_source, read_subject
from proxedge.files.outputs import Output
from proxedge.files.volumes import Input
from proxedge.runtime.records import Record
from proxedge.runtime.stack import Stack
from proxedge.version import __version__
from proxedge.workflows.batch.writing import open_input, write_output
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.report.page import write_page
from proxedge.workflows.serving.ledger import Ledger
from proxedge.workflows.serving.outbox import Outbox, Parcel

_NPZ = WRITTEN["npz"]


class GrewError(ProxedgeError):
    """More of the scan came while it was being reconstructed."""


@dataclass(frozen=True)
class Published:
    record: Record
    subject: str | None


@dataclass(frozen=True)
class _Edition:
    """A row of the ledger's `editions`."""

    label: str
    number: int = 0
    digest: str = ""
    release: str = __version__
    objects: int = 0
    is_published: bool = False

    def is_of(self, digest: str, objects: int) -> bool:
        """Another release may read the same objects into another digest."""
        return digest == self.digest or (self.release != __version__ and objects == self.objects)


def label_of(scan: str, part: int) -> str:
    """`part` counts a scan's volumes."""
    return scan + (f"-{part}" if part > 1 else "")


def name_of(folder: Path, label: str) -> str:
    """The label, after what an inbox's entry was called, as far as any file system takes that."""
    file = folder / "name.txt"
    name = os.fsdecode(file.read_bytes())[:48] if file.exists() else ""
    return (name and "".join(c if c.isalnum() or c in "-_." else "_" for c in name) + "-") + label


@dataclass(frozen=True)
class Publisher:
    pipeline: Pipeline
    ledger: Ledger
    out: Path
    format: Format
    outbox: Outbox | None

    def publish(
        self, folder: Path, item: Input, part: int, objects: int, has_grown: Callable[[], bool]
    ) -> Published | None:
        """None if this very scan has been published before. Its series has so many `objects`."""
        label = label_of(folder.name, part)
        made, edition = folder / "work" / f"{label}.npz", self._edition(label)
        acquisition, begun, output = open_input(self.pipeline, item, Output(made, _NPZ, 1, False))
        is_same = edition.is_of(begun["scan"], objects)
        if is_same and edition.is_published:
            self._enter(replace(edition, objects=objects))
            return None
        record = read_record(made) if is_same and made.exists() else None
        # A result that may have begun to go out is not made again, which could change its UIDs.
        if record is None or record["scan"] != edition.digest:
            edition = _Edition(label, edition.number + (not is_same), begun["scan"])
            if edition.number > 1:
                begun["edition"] = edition.number
            record = write_output(self.pipeline, acquisition, begun, output)
        if has_grown():
            raise GrewError
        flush_names(made.parent)
        self._enter(edition := replace(edition, objects=objects))
        self._give_out(made, record, name_of(folder, label))
        if self.outbox:
            self.outbox.add(_packed(made, record, made.with_name("parcel")), label, edition.number)
        self._enter(replace(edition, is_published=True))
        return Published(record, read_subject(made))

    def repack(self, parcel: Parcel) -> bool:
        """Write a damaged parcel again from its result in the folder, if that is still there."""
        edition = self._edition(parcel.label)
        for result in self.out.glob(f"*{parcel.label}.npz"):
            record = read_record(result)
            if self.outbox and edition.is_published and record and record["scan"] == edition.digest:
                scratch = self.out / ".repacking"
                self.outbox.mend(parcel, _packed(result, record, scratch))
                shutil.rmtree(scratch)
                return True
        return False

    def _edition(self, label: str) -> _Edition:
        rows = self.ledger.rows("SELECT * FROM editions WHERE label = ?", label)
        return _Edition(*rows[0]) if rows else _Edition(label)

    def _enter(self, edition: _Edition) -> None:
        self.ledger.write(("REPLACE INTO editions VALUES (?, ?, ?, ?, ?, ?)", astuple(edition)))

    def _give_out(self, made: Path, record: Record, name: str) -> None:
        """The report comes last, and shows that the rest is there.

        Its title is the label alone, since an inbox's names may be patients'.
        """
        page = self.out / f"{name}.html"
        page.unlink(missing_ok=True)
        if self.format != _NPZ:
            _convert(made, record, self.out / name, self.format, made.parent)
        atomic_copy(made, self.out / f"{name}.npz")
        write_page(made, page, title=f"Scan {made.stem}")
        flush_names(self.out)


def _packed(result: Path, record: Record, folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    _convert(result, record, folder / "result", DICOM, folder)
    return folder


def _convert(result: Path, record: Record, place: Path, format: Format, scratch: Path) -> None:
    stacks = {
        name: Stack(stored.shape, stored.frames)
        for name, stored in read_arrays(result).items()
        if stored.frames and name in ("image", "lower", "upper")
    }
    shape, source = stacks["image"].shape, read_source(result)
    file = place.with_name(place.name + format.suffixes[0])
    output = Output(file, format, shape[0], "lower" in stacks)
    output.check(shape, record, source or {})
    output.write(stacks, record, read_subject(result), source, scratch)
