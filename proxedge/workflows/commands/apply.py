"""`proxedge apply`: from results and a calibration to certified results."""

from pathlib import Path

from proxedge.files.native.results import read_result, write_result
from proxedge.workflows.batch.paths import PathLike, input_files, output_files, refuse_overwriting
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.certify import certify, matching_case, warn_about
from proxedge.workflows.intervals import record_of
from proxedge.workflows.recipes import CalibrationLike, files_among, load_calibration
from proxedge.workflows.results import Results, as_files


def apply(results: Results, *, calibration: CalibrationLike, out: PathLike) -> list[Path]:
    """Write a certified copy of each result. Every input is checked before any is written."""
    stored = load_calibration(calibration)
    with as_files(results) as paths:
        files = input_files(paths)
        outputs = output_files(files, out)
        refuse_overwriting(files_among(calibration), outputs)
        for file in progress(files, "Checking", "results"):
            matching_case(read_result(file), stored, str(file))
        for file, output in zip(progress(files, "Certifying", "results"), outputs, strict=True):
            certified, _ = certify(read_result(file), stored)
            write_result(output, certified)
            warn_about(record_of(certified), output)
    return outputs
