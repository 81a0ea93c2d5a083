"""Standard errors by the jackknife. Every measure is a function of means over scans."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_MOST_GROUPS = 16


@dataclass(frozen=True)
class Estimate:
    """A number or an array.

    >>> mean_of([1.0, 2.0, 3.0, 6.0]).described()
    {'value': 3.0, 'error': 1.0801}
    """

    value: np.ndarray
    replicates: np.ndarray
    """The value without each group of scans in turn. One scan alone gives none."""

    @property
    def error(self) -> np.ndarray:
        if not (groups := len(self.replicates)):
            return np.full(self.value.shape, np.nan)
        return np.sqrt((groups - 1) * self.replicates.var(axis=0))

    def described(self) -> dict[str, Any]:
        return {"value": as_json(self.value), "error": as_json(self.error)}


def mean_of(scans: ArrayLike) -> Estimate:
    """Over the first axis. Neighbours are left out together, since adjacent slices share noise."""
    scans = np.asarray(scans, float)
    groups = np.array_split(scans, min(len(scans), _MOST_GROUPS)) if len(scans) > 1 else []
    total = scans.sum(axis=0)
    replicates = [(total - group.sum(axis=0)) / (len(scans) - len(group)) for group in groups]
    return Estimate(np.asarray(total / len(scans)), np.array(replicates))


def derived(function: Callable[..., Any], *estimates: Estimate) -> Estimate:
    """A function of estimates from the same scans. Noise that they share cancels in its error."""
    replicates = map(function, *(each.replicates for each in estimates))
    value = function(*(each.value for each in estimates))
    return Estimate(np.asarray(value, float), np.array(list(replicates), float))


def as_json(values: np.ndarray) -> Any:
    """To five digits, and `None` for what could not be measured."""
    if values.ndim:
        return [as_json(value) for value in values]
    return float(f"{values:.5g}") if np.isfinite(values) else None
