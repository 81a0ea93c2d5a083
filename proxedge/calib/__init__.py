"""Per-pixel intervals with a guarantee, from anyone's raw intervals. NumPy and SciPy alone."""

from proxedge.calib.auditing import audit
from proxedge.calib.calibration import Calibration, apply, calibrate, measure
from proxedge.calib.cases import Case
from proxedge.calib.plan import subjects_needed
from proxedge.calib.quantiles import calibrated_quantiles, least_samples
from proxedge.calib.regions import body_mask
from proxedge.calib.risk.bounds import upper_bound

__all__ = [
    "Calibration",
    "Case",
    "apply",
    "audit",
    "body_mask",
    "calibrate",
    "calibrated_quantiles",
    "least_samples",
    "measure",
    "subjects_needed",
    "upper_bound",
]
