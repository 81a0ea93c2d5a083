"""`proxedge reconstruct`: from scans to results."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.calibrations import read_calibration
from proxedge.files.npz import as_slices, write_npz
from proxedge.files.results import RECORD_FORMAT, Result, read_record
from proxedge.files.scans import read_scan
from proxedge.runtime.engine import choose_engine
from proxedge.runtime.reconstruction import Reconstructor, SliceResult
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.apply import certify, check_protocol, warn_about, whole_verdict
from proxedge.workflows.batch import for_each_file
from proxedge.workflows.journal import journal_folder, journal_for
from proxedge.workflows.paths import PathLike, Paths, input_files, output_files, refuse_overwriting
from proxedge.workflows.progress import progress
from proxedge.workflows.recipes import ProtocolLike, load_recipe

_ARRAYS = ("image", "lower", "upper", "raw_lower", "raw_upper")


class Job:
    """One protocol, device, seed and calibration, for any number of scans."""

    def __init__(
        self, protocol: ProtocolLike, calibration: PathLike | None, device: str, seed: int
    ) -> None:
        self.protocol, self.model = load_recipe(protocol)
        self.calibration = None if calibration is None else read_calibration(calibration)
        self.engine = choose_engine(device, getattr(self.protocol.method, "precision", "float32"))
        self.seed = seed
        self._latest: Reconstructor | None = None

    def prepare(self, scan: Scan) -> tuple[Reconstructor, dict[str, Any]]:
        """The scan's reconstructor, which the next scan of its geometry reuses, and its record."""
        resolved = self.protocol.resolved(scan)
        if self._latest is None or self._latest.protocol != resolved:
            self._latest = Reconstructor(resolved, self.model, self.engine)
        for name, stack in (("truth", scan.truth), ("labels", scan.labels)):
            if stack is not None and stack.shape[-2:] != resolved.image.size:
                raise ProxedgeError(
                    f"The scan's {name} is {stack.shape[-2:]}, and the protocol's size is "
                    f"{resolved.image.size}. Use the protocol that matches the scan."
                )
        record = {"format": RECORD_FORMAT, **self._latest.record}
        record |= {"origin": scan.origin, "seed": self.seed, "notes": dict(scan.notes)}
        if self.calibration is not None:
            check_protocol(self.calibration, record, "this reconstruction")
        return self._latest, record

    def finish(self, one: SliceResult, record: dict[str, Any]) -> tuple[dict, dict[str, Any]]:
        """A slice's arrays, certified if there is a calibration, and its entry in the record."""
        arrays = {name: getattr(one, name, None) for name in _ARRAYS}
        if self.calibration is None:
            return arrays, one.record
        stacked = {name: x[None] for name, x in arrays.items() if x is not None}
        certified = certify(Result(**stacked, record=record), self.calibration)
        assert certified.record is not None
        entry = one.record | {"calibration": certified.record["calibration"]}
        return {name: getattr(certified, name)[0] for name in _ARRAYS}, entry


def whole_record(job: Job, record: dict[str, Any], entries: list[dict[str, Any]]) -> dict[str, Any]:
    """A file's record from its slices' entries."""
    verdicts = [entry.pop("calibration") for entry in entries if "calibration" in entry]
    record = record | {"slices": entries}
    if job.calibration is not None:
        record["calibration"] = whole_verdict(job.calibration, verdicts)
    return record


def reconstruct_scan(job: Job, scan: Scan) -> Result:
    """A whole scan's result, in memory."""
    scan = job.protocol.prepared(scan)
    reconstructor, record = job.prepare(scan)
    done = [job.finish(one, record) for one in reconstructor.slices(scan.data, job.seed)]
    first = done[0][0]
    stacked = {
        n: np.stack([arrays[n] for arrays, _ in done]) for n in first if first[n] is not None
    }
    for name, stack in (("truth", scan.truth), ("labels", scan.labels)):
        if stack is not None:
            stacked[name] = np.asarray(stack)
    record = whole_record(job, record, [entry for _, entry in done])
    return Result(**stacked, subject=scan.subject, record=record)


def reconstruct_array(
    data: np.ndarray,
    *,
    protocol: ProtocolLike,
    calibration: PathLike | None = None,
    device: str = "auto",
    seed: int = 0,
) -> Result:
    """Reconstruct measurements that are in memory, `[slices, ...]` or one slice's alone.

    >>> tables = {"scanner": {"kind": "ct-parallel"}, "image": {"size": 32}}
    >>> reconstruct_array(np.zeros((30, 46)), protocol=tables).image.shape
    (1, 32, 32)
    """
    job = Job(protocol, calibration, device, seed)
    scanner = job.protocol.scanner
    stack = Stack.of(as_slices(np.asarray(data), scanner.data_key, Path("the array"), real=False))
    return reconstruct_scan(job, Scan(stack, scanner.data_key))


def _run_key(job: Job, record: dict[str, Any], scan: Scan) -> str:
    """A hash of all that decides a result. Reading the scan for it also checks every value."""
    calibration = job.calibration and job.calibration.certificate["id"]
    digest = hashlib.sha256(json.dumps([record, calibration, scan.subject]).encode())
    for stack in (scan.data, scan.truth, scan.labels):
        for one in stack or ():
            digest.update(one.astype(np.result_type(one, np.float32)).tobytes())
    return digest.hexdigest()[:32]


def _reconstruct_file(job: Job, source: Path, output: Path, label: str) -> dict[str, Any]:
    scan = job.protocol.prepared(read_scan(source))
    reconstructor, record = job.prepare(scan)
    record["run"] = _run_key(job, record, scan)
    if (earlier := read_record(output)) and earlier.get("run") == record["run"]:
        shutil.rmtree(journal_folder(output), ignore_errors=True)
        return earlier
    with journal_for(output, record["run"], len(scan.data)) as journal:
        missing = journal.missing()
        wanted = set(missing)
        data: Iterator[np.ndarray] = (x for index, x in enumerate(scan.data) if index in wanted)
        results = progress(reconstructor.slices(data, job.seed), label, "slices", len(missing))
        for index, one in zip(missing, results, strict=True):
            journal.add(index, *job.finish(one, record))
        record = whole_record(job, record, journal.records())
        carried = {"truth": scan.truth, "labels": scan.labels, "subject": scan.subject}
        write_npz(output, {**journal.stacks(), **carried, "record": record}, journal.folder)
    return record


def reconstruct(
    scans: Paths,
    *,
    protocol: ProtocolLike,
    out: PathLike,
    calibration: PathLike | None = None,
    device: str = "auto",
    seed: int = 0,
) -> list[Path]:
    """Write a result for each scan file, and return their paths.

    Slices stream through. A run that was stopped goes on where it was, and skips finished files.
    """
    inputs = input_files(scans)
    outputs = dict(zip(inputs, output_files(inputs, out), strict=True))
    if calibration is not None:
        refuse_overwriting([Path(calibration).expanduser()], outputs.values())
    job = Job(protocol, calibration, device, seed)
    with progress(None, "Reconstructing", "files", len(inputs)) as bar:

        def one(source: Path) -> Path:
            record = _reconstruct_file(job, source, outputs[source], "Slices")
            warn_about(record, outputs[source])
            bar.update()
            return outputs[source]

        return for_each_file(inputs, one)
