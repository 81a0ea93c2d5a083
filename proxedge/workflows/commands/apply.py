"""`proxedge apply`: from results and a calibration to certified results."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxedge.calib import Calibration
from proxedge.errors import ProxedgeError
from proxedge.files.native.results import Result, read_result, scan_of_result
from proxedge.files.outputs import Output
from proxedge.runtime.records import Record
from proxedge.runtime.stack import Stack
from proxedge.workflows.batch.journal import scratch_for
from proxedge.workflows.batch.paths import PathLike, input_files, output_format, planned_outputs
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.certify import certify, matching_case, warn_about
from proxedge.workflows.intervals import record_of
from proxedge.workflows.recipes import CalibrationLike, load_calibration
from proxedge.workflows.results import Results, as_files


def apply(
    results: Results,
    *,
    calibration: CalibrationLike,
    out: PathLike,
    format: str | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a copy of each result with calibrated intervals, and return the paths.

    Every input is checked before any output is written.

    Args:
        results: Results, their files, or folders of them.
        calibration: A calibration of the protocol that made them.
        out: The file to write, or a folder that gets one output for each input.
        format: Such as "dicom" or "nifti". By default the suffix of `out` decides, or else it is
            npz.
        overwrite: Replace an existing output even if it is of another scan.
    """
    stored, chosen = load_calibration(calibration), output_format(out, format)
    with as_files(results) as paths:
        files = input_files(paths)
        outputs = planned_outputs(files, out, chosen, calibration, bounds=True)
        pairs = [(file, outputs[file]) for file in files]
        for file, output in progress(pairs, "Checking", "results"):
            _check(read_result(file), stored, output, str(file), overwrite)
        return [
            _write(certify(read_result(file), stored, str(file)), output)
            for file, output in progress(pairs, "Certifying", "results")
        ]


def _check(
    result: Result, calibration: Calibration, output: Output, name: str, overwrite: bool
) -> None:
    shape, record = matching_case(result, calibration, name).lower.shape, record_of(result)
    if output.format.name != "npz" and "slices" not in record:
        raise ProxedgeError(
            f"{name} comes from another program, and does not state the units and pixel size that "
            f"{output.format.name} needs. Use --format npz."
        )
    output = replace(output, slices=shape[0])
    output.check(shape, record, result.source or {})
    if not overwrite:
        output.refuse_other_scan({"scan": scan_of_result(result), **record})


def _write(result: Result, output: Output) -> Path:
    stacks = {name: Stack.of(x) for name, x in vars(result).items() if isinstance(x, np.ndarray)}
    output, record = replace(output, slices=len(stacks["lower"])), _as_new_run(result)
    with output.locked(), scratch_for(output.file) as scratch:
        output.write(stacks, record, result.subject, result.source, scratch)
    warn_about(record, output.path)
    return output.path


def _as_new_run(result: Result) -> Record:
    """The run's key names a DICOM series, and tells `reconstruct` that an output is finished."""
    record: Record = {"scan": scan_of_result(result), **record_of(result)}
    key = f"{record.get('run', record['scan'])} {record['calibration']['id']}"
    return {**record, "run": hashlib.sha256(key.encode()).hexdigest()[:32]}
