"""A labelled organ's mean, and the share of it within a range of HU, over all its slices."""

from collections.abc import Sequence

import numpy as np

from proxedge.calib.cases import Case
from proxedge.calib.measures.promises import Readings, toward

USUAL_RANGES = ((-190.0, -30.0), (-1100.0, -950.0))
"""Fat, and emphysema."""
_LEAST_HU = 15


def labels_in(case: Case) -> list[int]:
    if case.labels is None or case.lower.ndim != 3:
        return []
    return np.unique(case.labels[case.labels > 0]).tolist()


def organ_readings(
    case: Case, label: int, within: Sequence[float] | None, units: str | None
) -> Readings | None:
    """One entry: the mean or, with `within`, the share. `None` if the case lacks the organ."""
    if case.labels is None or not (inside := np.nonzero(case.labels == label))[0].size:
        return None
    values = case.reconstruction[inside].astype(float)
    doubt = (case.upper[inside] - case.lower[inside]) / 2

    def measured(pixels: np.ndarray) -> np.ndarray:
        counted = pixels if within is None else (pixels >= within[0]) & (pixels <= within[1])
        return np.array([counted.mean(dtype=float)], np.float32)

    if within is None:
        least = _LEAST_HU if units == "HU" else 0.01 * np.abs(values).mean()
        # Errors of neighbouring pixels are alike, so their mean falls more slowly than 1/√n.
        side = (doubt.mean() + values.std() / 2 + least) / len(values) ** 0.25
    else:
        to_an_end = np.minimum(abs(values - within[0]), abs(values - within[1]))
        side = np.mean(to_an_end < doubt + _LEAST_HU) + 0.3 / len(values) ** 0.5
    truth = None if case.truth is None else measured(case.truth[inside])
    sides = {"down": toward(np.array([-side])), "up": toward(np.array([side]))}
    return Readings(measured(values), sides, truth)
