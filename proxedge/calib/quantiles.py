"""Per-pixel intervals from posterior samples."""

import math
from fractions import Fraction

import numpy as np

from proxedge.errors import ProxedgeError


def _half(alpha: float) -> Fraction:
    """α/2 as the fraction that was meant, so that 0.1 and 2/49 survive binary rounding."""
    if not 0 < alpha < 1:
        raise ProxedgeError(f"alpha is {alpha}, but must lie between 0 and 1. A usual one is 0.1.")
    exact = Fraction(float(alpha))
    return exact * (1 + Fraction(1, 2**50)) / 2


def least_samples(alpha: float) -> int:
    """The fewest samples that give an interval of level 1 − α: the least m ≥ 2/α − 1.

    Examples:
        >>> least_samples(0.1)
        19
    """
    return math.ceil(1 / _half(alpha)) - 1


def calibrated_quantiles(samples: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Ends between which a new sample falls with probability at least 1 − α.

    Of the m exchangeable samples on axis 0, these are the order statistics of rank
    k = ⌊(m+1)α/2⌋ and m + 1 − k = ⌈(m+1)(1 − α/2)⌉, with no interpolation (Teneggi et al., 2023).
    The promise is about a new *sample*; `calibrate` makes one about the truth.

    Examples:
        >>> lower, upper = calibrated_quantiles(np.arange(1.0, 40.0), 0.1)
        >>> float(lower), float(upper)
        (2.0, 38.0)
    """
    samples = np.atleast_1d(samples)
    count = len(samples)
    rank = math.floor((count + 1) * _half(alpha))
    if rank < 1:
        raise ProxedgeError(
            f"Intervals at alpha = {alpha:g} need at least {least_samples(alpha)} samples, but "
            f"there are {count}. Draw more samples, or raise alpha."
        )
    if samples.dtype.kind not in "iuf" or not np.isfinite(samples).all():
        raise ProxedgeError("The samples must be finite real numbers. Draw them again.")
    ordered = np.sort(samples, axis=0)
    return ordered[rank - 1].copy(), ordered[count - rank].copy()
