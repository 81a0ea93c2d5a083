"""Per-pixel intervals with a guarantee, from anyone's raw intervals. NumPy and SciPy alone."""

from proxedge.calib.quantiles import calibrated_quantiles, least_samples

__all__ = ["calibrated_quantiles", "least_samples"]
