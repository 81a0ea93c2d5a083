"""RCPS (Bates et al., 2021): the least shift whose risk is bounded by ε.

This is the one step that carries the guarantee. Let β* be the largest shift of the grid whose
true risk exceeds ε. The scan comes from above and stops at the first shift that fails the bound,
so it ends at or below β* only if β* passed, which has probability at most δ.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from proxedge.calib.bounds import Bound
from proxedge.calib.cases import Case
from proxedge.calib.groups import GroupRule
from proxedge.calib.regions import counted_pixels, pixel_weights
from proxedge.calib.shifts import covering_steps, shift_at

_BLOCK = 2**19
"""How many losses the scan holds at once."""


@dataclass(frozen=True)
class LossCurve:
    """A subject's loss at every shift. Its size is limited by the grid, not by the pixels."""

    steps: np.ndarray
    """Where the loss falls, rising."""
    losses: np.ndarray
    """The loss below the first step, which is 1, and from each step on."""

    def at(self, steps: np.ndarray) -> np.ndarray:
        return self.losses[self.steps.searchsorted(steps, side="right")]


def loss_curve(
    cases: Iterable[Case], region: str, rule: GroupRule, anchor: np.ndarray
) -> LossCurve:
    """The share of the region that is missed, averaged over one subject's slices."""
    steps = np.empty(0, np.int32)
    weights: np.ndarray = np.empty(0)
    for case in cases:
        mask = counted_pixels(case, region)
        anchors = anchor[rule.assign(case, mask)]
        new = covering_steps(case.lower[mask], case.upper[mask], case.known_truth[mask], anchors)
        steps, position = np.unique(np.concatenate([steps, new]), return_inverse=True)
        weights = np.bincount(position, np.concatenate([weights, pixel_weights(mask)]))
    missed = np.concatenate([[0], weights[::-1].cumsum()])[::-1]
    return LossCurve(steps, missed / missed[0])


def least_shift(
    curves: Sequence[LossCurve], passes: Bound, epsilon: float, delta: float
) -> tuple[np.float32, np.ndarray]:
    """The least shift that passes along with every larger one, and each subject's loss there.

    Only steps where some loss changes are tried, since the others repeat them. There must be
    enough curves for the bound to pass with no loss at all.
    """
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))[::-1]
    passed = len(steps)
    size = max(1, _BLOCK // len(curves))
    for start in range(0, len(steps), size):
        losses = np.array([curve.at(steps[start : start + size]) for curve in curves])
        if (failed := np.flatnonzero(~passes(losses, epsilon, delta))).size:
            passed = start + int(failed[0])
            break
    assert passed > 0, "the largest step misses nothing"
    least = steps[passed - 1 : passed]
    return shift_at(least)[0], np.concatenate([curve.at(least) for curve in curves])
