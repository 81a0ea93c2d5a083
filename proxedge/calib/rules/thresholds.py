"""Where to cut weighted values."""

import numpy as np
from numpy.typing import ArrayLike

_BINS = 256


def exceeded_by(values: np.ndarray, weights: np.ndarray, shares: ArrayLike) -> np.ndarray:
    """The least values that at most these shares of the weight exceed.

    >>> exceeded_by(np.arange(10), np.ones(10), [0, 0.25]).tolist()
    [9, 7]
    """
    order = np.argsort(-values)
    above = weights[order].cumsum(dtype=float)
    return values[order[above[:-1].searchsorted(np.multiply(shares, above[-1]), side="right")]]


def quantile_cuts(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Rising thresholds at these quantiles. Equal values stay together, so there may be fewer."""
    cuts = np.unique(exceeded_by(values, weights, 1 - levels))
    return cuts[cuts < values.max()]


def otsu_cuts(values: np.ndarray, weights: np.ndarray, classes: int) -> np.ndarray:
    """Otsu's thresholds, which leave the least variance within classes, on a 256-bin histogram.

    The variance is a sum over classes, so dynamic programming finds the optimum for any number.

    >>> otsu_cuts(np.array([0, 1, 2, 50, 51, 99]), np.ones(6), 3).tolist()
    [2.0, 51.0]
    """
    unit = (values - values.min()) / (float(np.ptp(values)) or 1)
    _, bins = np.unique(np.minimum(unit * _BINS, _BINS - 1).astype(int), return_inverse=True)
    mass, moment = (np.r_[0, np.bincount(bins, w).cumsum()] for w in (weights, weights * unit))
    with np.errstate(divide="ignore", invalid="ignore"):
        gains = np.square(moment - moment[:, None]) / (mass - mass[:, None])
    gains = np.where(mass > mass[:, None], gains, -np.inf)  # of the class from bin i to before j
    best, starts = gains[0], []
    for _ in range(min(classes, len(mass) - 1) - 1):
        totals = best[:, None] + gains
        best = totals.max(axis=0)
        starts.append(totals.argmax(axis=0))
    cuts, end = [], len(mass) - 1
    for start in reversed(starts):
        end = start[end]
        cuts.append(values[bins < end].max())
    return np.array(cuts[::-1], float)
