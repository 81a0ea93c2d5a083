"""`proxedge reconstruct`: from scans to results."""

import hashlib
import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from proxedge.files.images.slices import check_shape
from proxedge.files.outputs import Output
from proxedge.runtime.records import Record
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.batch.cluster import ClusterPipeline, connected, side_by_side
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
from proxedge.workflows.certify import warn_about
from proxedge.workflows.job import Job
from proxedge.workflows.pipeline import Pipeline, job_for
from proxedge.workflows.recipes import CalibrationLike, ProtocolLike, files_among, load_protocol


def _digest(scan: Scan) -> str:
    """A hash of a scan as it was read. Reading it for this also checks every value."""
    digest = hashlib.sha256(json.dumps([scan.subject, scan.source]).encode())
    for name, value in vars(scan).items():
        if isinstance(value, Stack | np.ndarray):
            digest.update(name.encode())
            for one in value:
                digest.update(one.astype(np.result_type(one, np.float32)).tobytes())
    return digest.hexdigest()[:32]


def _run_key(pipeline: Pipeline, record: Record) -> str:
    """A hash of all that decides a result."""
    calibration = pipeline.calibration and pipeline.calibration.certificate["id"]
    objective = getattr(pipeline.protocol.method, "objective", False)
    return hashlib.sha256(json.dumps([record, calibration, objective]).encode()).hexdigest()[:32]


def _fill(journal: Journal, job: Job) -> None:
    """A volume reports its work step by step, before any slice of it is finished."""
    if not (missing := journal.missing()):
        return
    done = journal.length - len(missing)
    with progress(None, "Slices", "slices", journal.length, done) as bar:
        job = replace(job, request=replace(job.request, store=journal, worked=bar.update))
        for index, (arrays, entry) in zip(missing, job.slices(set(missing)), strict=True):
            journal.add(index, arrays, entry)
            done += 1
            bar.update(max(done - bar.n, 0))


def _reconstruct_one(pipeline: Pipeline, item: Input, output: Output) -> Path:
    raw = open_scan(item, pipeline.protocol)
    check_shape((len(raw.data), 1, 1), item)
    job = job_for(pipeline, raw)
    scan, record = job.acquisition.scan, job.record
    output = replace(output, slices=job.acquisition.shape[0])
    output.check(job.acquisition.shape, record, scan.source or {})
    record["scan"] = _digest(raw)
    record["run"] = _run_key(pipeline, record)
    if earlier := output.finished(record["run"]):
        shutil.rmtree(journal_folder(output.file), ignore_errors=True)
        warn_about(earlier, output.path)
        return output.path
    with scratch_for(output.file) as scratch:
        journal = Journal(scratch, record["run"], output.slices)
        _fill(journal, job)
        record = job.whole_record(journal.records())
        stacks = {**journal.stacks(), "truth": scan.truth, "labels": scan.labels}
        output.write(stacks, record, scan.subject, scan.source, scratch)
    warn_about(record, output.path)
    return output.path


def reconstruct(
    scans: Paths,
    *,
    protocol: ProtocolLike,
    out: PathLike,
    calibration: CalibrationLike | None = None,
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
    bounds = loaded.method.gives_intervals or calibration is not None
    files = output_files(inputs, out, chosen)
    outputs = {i: Output(file, chosen, 1, bounds) for i, file in zip(inputs, files, strict=True)}
    places = [place for output in outputs.values() for place in output.places()]
    refuse_sharing(places)
    refuse_overwriting([*files_of(inputs), *files_among(protocol, calibration)], places)
    with (
        connected(cluster) as client,
        progress(None, "Reconstructing", "files", len(inputs)) as bar,
    ):
        kind = partial(ClusterPipeline, client) if client else Pipeline
        pipeline = kind(protocol, calibration=calibration, device=device, seed=seed)

        def one(item: Input) -> Path:
            try:
                with outputs[item].locked():
                    return _reconstruct_one(pipeline, item, outputs[item])
            finally:
                bar.update()

        return side_by_side(client, inputs, one) if client else for_each_file(inputs, one)
