"""A labelled organ's mean, and the share of it within a range of HU, over all its slices."""

from collections.abc import Sequence

import numpy as np

from proxedge.calib.cases import Case
from proxedge.calib.measures.promises import Promise, Readings, toward
from proxedge.calib.ranges import usual_range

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
    area = len(values) / len(np.unique(inside[0])) * (case.pixel_mm or 1) ** 2
    return Readings(measured(values), sides, truth, area)


def usual_organ(organs: Sequence[Readings], units: str | None) -> dict[str, list[float]]:
    """The ranges of the mean and the area, with room for an organ that is merely large or ill."""
    means = np.array([organ.value[0] for organ in organs], float)
    least = 2 * _LEAST_HU if units == "HU" else 0.2 * np.abs(means).mean()
    areas = usual_range(np.log([organ.area for organ in organs]), np.log(1.5))
    return {"usual_mean": list(usual_range(means, least)), "usual_area": np.exp(areas).tolist()}


def unlike_usual(organ: Readings, promise: Promise) -> str:
    """How an organ's mean or area lies outside a promise's ranges. It is empty if neither does."""
    ranges = {"mean": promise["usual_mean"], "cross-section": promise["usual_area"]}
    own = {"mean": float(organ.value[0]), "cross-section": organ.area}
    return "; ".join(
        f"its {name} is {own[name]:.4g}, where the calibration covers {low:.4g} to {high:.4g}"
        for name, (low, high) in ranges.items()
        if not low <= own[name] <= high
    )
