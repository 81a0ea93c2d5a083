"""`proxedge reconstruct`: from scans to results."""

import hashlib
import json
import shutil
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.images.slices import check_shape
from proxedge.files.native.calibrations import read_calibration
from proxedge.files.native.npz import as_slices
from proxedge.files.native.results import RECORD_FORMAT, Result
from proxedge.files.outputs import Output
from proxedge.runtime.engine.devices import choose_engine
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.reconstruction import Reconstructor, SliceResult
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.batch.cluster import Remote, connected, side_by_side
from proxedge.workflows.batch.failures import for_each_file
from proxedge.workflows.batch.inputs import Input, files_of, open_scan, scan_inputs
from proxedge.workflows.batch.journal import Journal, journal_folder, scratch_for
from proxedge.workflows.batch.paths import (
    PathLike,
    Paths,
    output_files,
    output_format,
    refuse_overwriting,
    refuse_sharing,
)
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.commands.apply import certify, check_protocol, warn_about, whole_verdict
from proxedge.workflows.recipes import ProtocolLike, load_protocol, load_recipe
from proxedge.workflows.site.provenance import seen_in

_ARRAYS = ("image", "lower", "upper", "raw_lower", "raw_upper", "direct")


class Job:
    """One protocol, device, seed and calibration, for any number of scans."""

    def __init__(
        self,
        protocol: ProtocolLike,
        calibration: PathLike | None,
        device: str,
        seed: int,
        client: Any = None,
    ) -> None:
        """With a Dask `client`, its workers do the arithmetic, and `device` is theirs."""
        self.protocol, self.model = load_recipe(protocol)
        self.calibration = None if calibration is None else read_calibration(calibration)
        self.seed = seed
        self._latest: Reconstructor | Remote | None = None
        self._new: Callable[[Protocol], Reconstructor | Remote]
        if client is None:
            engine = choose_engine(device, getattr(self.protocol.method, "precision", "float32"))
            self._new = lambda resolved: Reconstructor(resolved, self.model, engine)
        else:
            self._new = lambda resolved: Remote(client, resolved, self.model, device)

    def prepare(self, scan: Scan) -> tuple[Reconstructor | Remote, dict[str, Any]]:
        """The scan's reconstructor, which the next scan of its geometry reuses, and its record."""
        resolved, latest = self.protocol.resolved(scan), self._latest
        if latest is None or latest.protocol != resolved:
            self._latest = latest = self._new(resolved)
        for name, stack in (("truth", scan.truth), ("labels", scan.labels)):
            if stack is not None and stack.shape[-2:] != resolved.image.size:
                raise ProxedgeError(
                    f"The scan's {name} is {stack.shape[-2:]}, and the protocol's size is "
                    f"{resolved.image.size}. Use the protocol that matches the scan."
                )
        _check_pixels(scan, resolved.image.pixel_mm)
        record = {"format": RECORD_FORMAT, **latest.record}
        record |= {"origin": scan.origin, "seed": self.seed, "notes": dict(scan.notes)}
        record["subject_seen_in"] = seen_in(self.model, scan.subject, scan.truth)
        if self.calibration is not None:
            check_protocol(self.calibration, record, "this reconstruction")
        return latest, record

    def finish(self, one: SliceResult, record: dict[str, Any]) -> tuple[dict, dict[str, Any]]:
        """A slice's arrays, certified if there is a calibration, and its entry in the record."""
        arrays = {name: getattr(one, name, None) for name in _ARRAYS}
        if self.calibration is None:
            return arrays, one.record
        stacked = {name: x[None] for name, x in arrays.items() if x is not None}
        certified = certify(
            Result(**stacked, record=record | {"slices": [one.record]}), self.calibration
        )
        assert certified.record is not None
        entry = one.record | {"calibration": certified.record["calibration"]}
        return {n: x[0] for n in _ARRAYS if (x := getattr(certified, n)) is not None}, entry


def _check_pixels(scan: Scan, pixel_mm: float | None) -> None:
    """A sinogram can go onto any grid but for its truth. Other data only change their label."""
    stated = scan.image.get("pixel_mm")
    if not stated or not pixel_mm or abs(pixel_mm / stated - 1) < 1e-3:
        return
    clash = f"The protocol has pixel_mm = {pixel_mm:g}, but the scan has {stated:g}"
    if scan.key != "sinogram":
        warnings.warn(f"{clash}. Nothing is resampled. Leave pixel_mm out.", stacklevel=2)
    elif scan.truth is not None or scan.labels is not None:
        raise ProxedgeError(
            f"{clash}, so its truth would not lie over the image. Correct the protocol, or leave "
            "pixel_mm out of it."
        )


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
    source = dict(scan.source) if scan.source else None
    return Result(**stacked, subject=scan.subject, record=record, source=source)


def reconstruct_array(
    data: np.ndarray,
    *,
    protocol: ProtocolLike,
    calibration: PathLike | None = None,
    device: str = "auto",
    seed: int = 0,
) -> Result:
    """Reconstruct measurements that are in memory, `[slices, ...]` or one slice's alone.

    K-space of three axes is one slice's coils.

    >>> tables = {"scanner": {"kind": "ct-parallel"}, "image": {"size": 32}}
    >>> reconstruct_array(np.zeros((30, 46)), protocol=tables).image.shape
    (1, 32, 32)
    """
    job = Job(protocol, calibration, device, seed)
    scanner = job.protocol.scanner
    data = np.asarray(data)
    has_coils = scanner.data_key == "kspace" and data.ndim == 3
    rank = 3 if has_coils or data.ndim == 4 else 2  # coils, or colour
    stack = Stack.of(as_slices(data, scanner.data_key, Path("the array"), rank=rank, real=False))
    return reconstruct_scan(job, Scan(stack, scanner.data_key))


def _digest(scan: Scan) -> str:
    """A hash of a scan as it was read. Reading it for this also checks every value."""
    digest = hashlib.sha256(json.dumps([scan.subject, scan.source]).encode())
    for name, value in vars(scan).items():
        if isinstance(value, Stack | np.ndarray):
            digest.update(name.encode())
            for one in value:
                digest.update(one.astype(np.result_type(one, np.float32)).tobytes())
    return digest.hexdigest()[:32]


def _run_key(job: Job, record: dict[str, Any]) -> str:
    """A hash of all that decides a result."""
    calibration = job.calibration and job.calibration.certificate["id"]
    return hashlib.sha256(json.dumps([record, calibration]).encode()).hexdigest()[:32]


def _reconstruct_one(job: Job, item: Input, output: Output) -> Path:
    raw = open_scan(item, job.protocol)
    check_shape((len(raw.data), 1, 1), item)
    scan = job.protocol.prepared(raw)
    reconstructor, record = job.prepare(scan)
    output = replace(output, slices=len(scan.data))
    output.check((len(scan.data), *reconstructor.protocol.image.shape), record, scan.source or {})
    record["scan"] = _digest(raw)
    record["run"] = _run_key(job, record)
    if earlier := output.finished(record["run"]):
        shutil.rmtree(journal_folder(output.file), ignore_errors=True)
        warn_about(earlier, output.path)
        return output.path
    with scratch_for(output.file) as scratch:
        journal = Journal(scratch, record["run"], len(scan.data))
        missing = journal.missing()
        wanted, done = set(missing), journal.length - len(missing)
        data: Iterator[np.ndarray] = (x for index, x in enumerate(scan.data) if index in wanted)
        results = reconstructor.slices(data if missing else (), job.seed)
        with progress(results, "Slices", "slices", journal.length, done) as counted:
            for index, one in zip(missing, counted, strict=True):
                journal.add(index, *job.finish(one, record))
        record = whole_record(job, record, journal.records())
        stacks = {**journal.stacks(), "truth": scan.truth, "labels": scan.labels}
        output.write(stacks, record, scan.subject, scan.source, scratch)
    warn_about(record, output.path)
    return output.path


def reconstruct(
    scans: Paths,
    *,
    protocol: ProtocolLike,
    out: PathLike,
    calibration: PathLike | None = None,
    device: str = "auto",
    format: str | None = None,
    seed: int = 0,
    cluster: str | int | None = None,
) -> list[Path]:
    """Write a result for each scan file, image file or DICOM series, and return their paths.

    Without `format`, the suffix of `out` decides, and a folder gets npz. Several slices in DICOM
    or PNG make a folder. Slices stream through. A run that was stopped goes on where it was, and
    skips finished results. `cluster` is a Dask scheduler's address, or a number of local workers.
    """
    chosen, loaded = output_format(out, format), load_protocol(protocol)
    inputs = scan_inputs(scans, loaded, out)
    bounds = bool(getattr(loaded.method, "samples", None))
    files = output_files(inputs, out, chosen)
    outputs = {i: Output(file, chosen, 1, bounds) for i, file in zip(inputs, files, strict=True)}
    places = [place for output in outputs.values() for place in output.places()]
    refuse_sharing(places)
    others = [Path(calibration).expanduser()] if calibration else []
    refuse_overwriting([*files_of(inputs), *others], places)
    with (
        connected(cluster) as client,
        progress(None, "Reconstructing", "files", len(inputs)) as bar,
    ):
        job = Job(protocol, calibration, device, seed, client)

        def one(item: Input) -> Path:
            try:
                return _reconstruct_one(job, item, outputs[item])
            finally:
                bar.update()

        return side_by_side(client, inputs, one) if client else for_each_file(inputs, one)
