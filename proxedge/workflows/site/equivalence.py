"""Whether real and simulated scans are shown to be alike, given the body's size.

Failing to find a difference would prove little. So each difference's 90% confidence interval must
lie within its margin: two one-sided tests at 5%. All must pass, so none needs a correction.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import stdtrit

Traits: TypeAlias = Mapping[str, float]
"""One patient's, as `matched_noise.traits` names them."""

MARGINS = {
    "level": (0.15, "the noise's level"),
    "frequency": (0.05, "its mean frequency"),
    "centre": (0.15, "its level at the centre, relative to the edge"),
    "streaks": (0.15, "its horizontal streaks, relative to vertical"),
    "growth": (0.15, "its rise from a typical patient to a large one"),
    "scatter": (0.10, "its scatter among patients of one size"),
}
"""The factor, less 1, by which each may differ either way, and its name in words."""
_MEASURED = ("level", "frequency", "centre", "streaks")
_GIVEN = ("size", "pixel", "starvation", "oblong")
_POWER_Z = 1.28  # four times in five, a difference of 0 then passes on both sides


@dataclass(frozen=True)
class Difference:
    """The logarithm of real over simulated."""

    estimate: float
    error: float
    """Its standard error."""
    reach: float
    """Half the length of its 90% confidence interval."""

    def is_within(self, margin: float) -> bool:
        return abs(self.estimate) + self.reach <= math.log1p(margin)


def differences(real: Sequence[Traits], simulated: Sequence[Traits]) -> dict[str, Difference]:
    """From a linear fit in size, shape and pixel, in which each group has its own slope in size.

    Standard errors are from leave-one-out residuals (HC3), so the groups may scatter differently.
    """
    both = [*real, *simulated]
    is_real = np.arange(len(both)) < len(real)
    size, *others = (_standard([one[name] for one in both]) for name in _GIVEN)
    design = np.column_stack([is_real, is_real * size, np.ones(len(both)), size, *others])
    solver = np.linalg.pinv(design)
    values = np.array([[one[name] for name in _MEASURED] for one in both])
    effects = solver @ values
    unexplained = np.maximum(1 - np.einsum("ij,ji->i", design, solver), 0.01)
    residuals = (values - design @ effects) / unexplained[:, None]
    errors = np.sqrt(solver**2 @ residuals**2)
    found = {name: (effects[0, at], errors[0, at]) for at, name in enumerate(_MEASURED)}
    found["growth"] = effects[1, 0], errors[1, 0]
    levels = residuals[:, 0] * np.sqrt(unexplained)
    (ours, our_error), (theirs, their_error) = _scatter(levels[is_real]), _scatter(levels[~is_real])
    found["scatter"] = ours - theirs, math.hypot(our_error, their_error)
    quantile = float(stdtrit(min(len(real), len(simulated)) - 2, 0.95))
    return {
        name: Difference(float(x), float(e), quantile * float(e)) for name, (x, e) in found.items()
    }


def times_as_many(fit: Mapping[str, Difference], test: Mapping[str, Difference]) -> float:
    """The factor on the numbers of patients with which a sound simulation usually passes."""
    return max(
        ((x.reach + _POWER_Z * math.hypot(x.error, fit[name].error)) / math.log1p(MARGINS[name][0]))
        ** 2
        for name, x in test.items()
    )


def _standard(values: Sequence[float]) -> np.ndarray:
    """What hardly varies explains nothing, and is 0."""
    centred = np.subtract(values, np.mean(values))
    return centred / centred.std() if centred.std() > 1e-3 else np.zeros_like(centred)


def _scatter(residuals: np.ndarray) -> tuple[float, float]:
    """Their standard deviation, and its standard error."""
    std = math.sqrt(np.mean(residuals**2)) + 1e-9
    return std, float(np.std(residuals**2, ddof=1)) / math.sqrt(len(residuals)) / (2 * std)
