"""The range within which an ordinary new subject's value lies, going by the calibration's."""

import numpy as np

_STRAYS = 0.05
_SUBJECTS_A_TERM = 4
_SUBJECTS_FOR_A_TAIL = 30  # fewer would give up too many ordinary scans
_RIDGE = 0.1


def usual_range(values: np.ndarray, least_margin: float = 0) -> tuple[float, float]:
    """The values' own range, widened on each side by 1/√n of itself.

    About one ordinary value in a hundred lies outside it. A few strays, far beyond the quartiles,
    do not widen it.

    >>> usual_range(np.r_[np.linspace(10, 20, 25), 80])
    (8.0, 22.0)
    """
    first, third = np.quantile(values, [0.25, 0.75])
    reach = 3 * (third - first) + least_margin
    is_stray = (values < first - reach) | (values > third + reach)
    kept = values[~is_stray] if is_stray.mean() <= _STRAYS else values
    margin = max(np.ptp(kept) / len(kept) ** 0.5, least_margin)
    return float(kept.min() - margin), float(kept.max() + margin)


def expected_range(
    values: np.ndarray,
    covariates: np.ndarray,
    own: np.ndarray,
    least_margin: float = 0,
    tail: float = 0,
) -> tuple[float, float]:
    """The range for a subject with its `own` covariates, from a linear fit to the others'.

    It is the prediction plus the `usual_range` of the leave-one-out residuals. `covariates` are
    `[subjects, terms]`. Those that are the same for all say nothing, and are left out.
    With a `tail`, it is no wider than Student's interval that leaves out that share on each side.
    """
    from scipy.special import stdtrit

    varies = covariates.std(axis=0) > 1e-3
    if not varies.any() or len(values) < _SUBJECTS_A_TERM * (varies.sum() + 1):
        return usual_range(values, least_margin)
    rows = np.vstack([covariates, own])[:, varies]
    rows = (rows - rows[:-1].mean(axis=0)) / rows[:-1].std(axis=0)
    terms = rows[:-1]
    inverse = np.linalg.inv(terms.T @ terms + _RIDGE * np.eye(terms.shape[1]))
    fitted = values.mean() + rows @ inverse @ terms.T @ values
    leverage = 1 / len(values) + (rows @ inverse * rows).sum(axis=1)
    residuals = (values - fitted[:-1]) / (1 - leverage[:-1])
    ends = np.array(usual_range(residuals, least_margin))
    if tail and len(values) >= _SUBJECTS_FOR_A_TAIL:
        reach = max(
            stdtrit(len(values) - terms.shape[1] - 1, 1 - tail) * residuals.std(), least_margin
        )
        ends = ends.clip(-reach, reach)
    low, high = ends * (1 + leverage[-1]) ** 0.5
    return float(fitted[-1] + low), float(fitted[-1] + high)
