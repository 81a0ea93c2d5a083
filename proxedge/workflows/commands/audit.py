"""`proxedge audit`: how a calibration does on results whose truth is known."""

from typing import Any

from proxedge.workflows.batch.paths import input_files
from proxedge.workflows.calibration.auditing import audit_files
from proxedge.workflows.recipes import CalibrationLike, load_calibration
from proxedge.workflows.results import Results, as_files


def audit(results: Results, *, calibration: CalibrationLike) -> dict[str, Any]:
    """Test a calibration on results of new subjects whose truth is known.

    It returns the report of `proxedge.calib.audit`, in which `passed` is the outcome. The further
    key `notes` lists anything that limits the test.
    """
    stored = load_calibration(calibration)
    with as_files(results) as paths:
        return audit_files(input_files(paths), stored)
