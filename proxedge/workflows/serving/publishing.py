"""From a scan's folder in the spool to its results, in steps that a kill may cut anywhere.

The result is first made in that folder, and all that is published is copied or derived from it.
So a step that is taken twice writes the same bytes, under the same UIDs.
"""

import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.files.arrays import read_arrays
from proxedge.files.atomic import atomic_copy, flush_names, read_json, write_json
from proxedge.files.dicom.series import Series
from proxedge.files.formats import DICOM, WRITTEN, Format, format_of
from proxedge.files.native.results import read_source, read_subject
from proxedge.files.outputs import Output
from proxedge.files.replacing import is_report
from proxedge.files.volumes import Input, as_volume
from proxedge.runtime.records import Record
from proxedge.runtime.stack import Stack
from proxedge.workflows.batch.inputs import scan_inputs
from proxedge.workflows.batch.writing import checked_job, write_job
from proxedge.workflows.commands.report import report
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.serving.instances import identify

_NPZ = WRITTEN["npz"]


class GrewError(ProxedgeError):
    """More of the scan came while it was being reconstructed."""


@dataclass(frozen=True)
class Published:
    record: Record
    subject: str | None


def inputs_in(folder: Path, pipeline: Pipeline) -> list[Input]:
    """What there is to reconstruct: no localizer, report or result of proxedge's."""
    for file in (folder / "scan").rglob("*"):
        if file.is_symlink() or not (file.is_file() or file.is_dir()):
            raise ProxedgeError(f"{file} is a link or a device. Put the files themselves there.")
    entries = [x for x in (folder / "scan").glob("[!.]*") if x.is_dir() or not is_report(x)]
    found = scan_inputs(sorted(entries), pipeline.protocol) if entries else []
    return [x for x in found if not (isinstance(x, Series) and x.role) and not _is_ours(x)]


def _is_ours(item: Input) -> bool:
    file = as_volume(item).files[0]
    if (format := format_of(file)) == DICOM:
        return bool((instance := identify(file)) and instance.is_ours)
    return bool(format and format.writer and Output(file, format, 1, False).record_in(file))


@dataclass(frozen=True)
class Publisher:
    pipeline: Pipeline
    out: Path
    format: Format
    outbox: Path | None

    def publish(
        self, folder: Path, item: Input, part: int, has_grown: Callable[[], bool]
    ) -> Published | None:
        """None if this very scan has been published before. `part` counts a scan's volumes."""
        label = folder.name + (f"-{part}" if part > 1 else "")
        ledger = folder / f"published-{part}.json"
        before = read_json(ledger, absent={"edition": 0})
        made = Output(folder / "work" / f"{label}.npz", _NPZ, 1, False)
        job, made = checked_job(self.pipeline, item, made)
        is_same = before.get("scan") == job.record["scan"]
        if is_same and before["whole"]:
            return None
        edition = before["edition"] if is_same else before["edition"] + 1
        if edition > 1:
            job.record["edition"] = edition
        entry = {"scan": job.record["scan"], "edition": edition}
        record = write_job(self.pipeline, job, made)
        if has_grown():
            raise GrewError
        write_json(ledger, entry | {"whole": False})
        flush_names(folder, made.file.parent)
        self._give_out(made, record, _stem(folder) + label)
        if self.outbox:
            parcel = made.file.with_name("parcel")
            shutil.rmtree(parcel, ignore_errors=True)
            parcel.mkdir()
            _convert(made, record, parcel / "result", DICOM)
            parcel.rename(self.outbox / f"{time.time_ns()}-{label}")
            flush_names(self.outbox)
        write_json(ledger, entry | {"whole": True})
        return Published(record, read_subject(made.file))

    def _give_out(self, made: Output, record: Record, name: str) -> None:
        """The report comes last, and shows that the rest is there."""
        page, result = self.out / f"{name}.html", self.out / f"{name}.npz"
        page.unlink(missing_ok=True)
        if self.format != _NPZ:
            _convert(made, record, self.out / name, self.format)
        atomic_copy(made.file, result)
        report(result, out=page)
        flush_names(self.out)


def _stem(folder: Path) -> str:
    """What an inbox's entry was called, as far as any file system takes it."""
    file = folder / "name.txt"
    name = os.fsdecode(file.read_bytes())[:48] if file.exists() else ""
    return name and "".join(c if c.isalnum() or c in "-_." else "_" for c in name) + "-"


def _convert(made: Output, record: Record, place: Path, format: Format) -> None:
    stacks = {
        name: Stack(stored.shape, stored.frames)
        for name, stored in read_arrays(made.file).items()
        if stored.frames and name in ("image", "lower", "upper")
    }
    file = place.with_name(place.name + format.suffixes[0])
    output = replace(made, file=file, format=format, bounds="lower" in stacks)
    source = read_source(made.file)
    output.check(stacks["image"].shape, record, source or {})
    output.write(stacks, record, read_subject(made.file), source, made.file.parent)
