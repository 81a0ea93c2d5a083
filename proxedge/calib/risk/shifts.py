"""Nested intervals, and the least shift at which each pixel is covered.

The candidate shifts are every float32 with 9 significant bits, up to ±2¹²⁰. That grid is fixed
before any data is seen, holds 0, and has steps of at most 0.4% whatever the units. A *step* is a
signed position on it: the top bits of the float.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_DROPPED_BITS = 15
_LARGEST = np.float32(2.0**120)
LAST_STEP = int(_LARGEST.view(np.int32)) >> _DROPPED_BITS


def shift_at(steps: np.ndarray) -> np.ndarray:
    """The shifts at int32 positions on the grid.

    >>> shift_at(np.array([-32512, 0, 32512, 32513], np.int32)).tolist()
    [-1.0, 0.0, 1.0, 1.00390625]
    """
    return (np.abs(steps) << _DROPPED_BITS | steps & np.int32(-(2**31))).view(np.float32)


def step_above(shifts: np.ndarray) -> np.ndarray:
    """The first step at or above each float32 shift."""
    bits = np.minimum(np.abs(shifts), _LARGEST).view(np.int32)
    return -(bits * (2 * (shifts < 0).astype(np.int32) - 1) >> _DROPPED_BITS)


class Ends(NamedTuple):
    """For each pixel, the intervals [low − λ·down, high + λ·up], which always hold the centre."""

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    down: np.ndarray
    up: np.ndarray
    groups: np.ndarray

    def take(self, at: np.ndarray | slice) -> "Ends":
        return Ends(*(array[at] for array in self))

    def at(self, lambdas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):
            lower, upper = self.low - lambdas * self.down, self.high + lambdas * self.up
        return np.minimum(lower, self.centre), np.maximum(upper, self.centre)

    def lengths(self, lambdas: np.ndarray) -> np.ndarray:
        lower, upper = self.at(lambdas)
        return upper - lower

    def misses(self, lambdas: np.ndarray, truth: np.ndarray) -> np.ndarray:
        lower, upper = self.at(lambdas)
        return (truth < lower) | (truth > upper)

    def scores(self, truth: np.ndarray) -> np.ndarray:
        """But for rounding, a pixel off the centre is missed just if its score exceeds λ."""
        with np.errstate(over="ignore"):
            return np.maximum((self.low - truth) / self.down, (truth - self.high) / self.up)


@dataclass(frozen=True, eq=False)
class Anchor:
    """The λ of each group as one shift β moves them all: λ̃ + β, or λ̃·β with λ̃ > 0."""

    values: np.ndarray
    scales: bool
    least: float = -np.inf

    def lambdas(self, shifts: np.ndarray, groups: np.ndarray | slice = slice(None)) -> np.ndarray:
        values = self.values[groups]
        with np.errstate(over="ignore"):
            moved = values * shifts if self.scales else values + shifts
        return np.maximum(moved, np.float32(0 if self.scales else self.least))

    def covering_steps(self, ends: Ends, truth: np.ndarray) -> np.ndarray:
        """For each pixel, the least step that covers the truth; past the last one if none does.

        The score gives a guess. The ends themselves confirm it, and a search settles the pixels
        where rounding or a tie makes it wrong, so the misses counted are those of the intervals
        that will be applied. Rounding is monotone, so a covered pixel stays covered as β grows.
        """

        def missed(steps: np.ndarray, ends: Ends, truth: np.ndarray) -> np.ndarray:
            return ends.misses(self.lambdas(shift_at(steps), ends.groups), truth)

        scores, values = ends.scores(truth), self.values[ends.groups]
        with np.errstate(over="ignore"):
            steps = step_above(scores / values if self.scales else scores - values)
        always = (truth == ends.centre) | (scores <= self.least)
        wrong = missed(steps, ends, truth) | ~missed(steps - 1, ends, truth)
        steps[always] = -LAST_STEP
        if (at := np.flatnonzero(wrong & ~always)).size:
            ends, truth = ends.take(at), truth[at]
            found = np.full(at.size, -LAST_STEP, np.int32)
            for stride in (20**3, 20**2, 20, 1):
                tried = found + np.arange(stride - 1, 19 * stride, stride, dtype=np.int32)[:, None]
                found += stride * missed(np.minimum(tried, LAST_STEP), ends, truth).sum(axis=0)
            steps[at] = np.minimum(found, LAST_STEP + 1)
        return steps
