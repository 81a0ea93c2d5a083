"""RCPS (Bates et al., 2021): the least shift whose risk is bounded by ε.

This is the one step that carries the guarantee. Let β* be the largest shift of the grid whose
true risk exceeds ε. The scan comes from above and stops at the first shift that fails the bound,
so it ends at or below β* only if β* passed, which has probability at most δ.

With several parts (the region and tissues), a shift must pass the bound of every one. Let β* be
the largest shift at which any of them exceeds ε. It is fixed before S_cal is drawn, and so is
the part that exceeds there. Any failure needs that one test to pass, so each test may spend all
of δ, and the promise still holds for all parts at once: an intersection-union test.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from proxedge.calib.pixels import Piece
from proxedge.calib.risk.shifts import LAST_STEP, Anchor
from proxedge.calib.rules.rule import Rule
from proxedge.errors import ProxedgeError

_BLOCK = 2**20
"""How many losses the scan holds at once."""
_LEVELS = 1024


@dataclass(frozen=True, eq=False)
class LossCurve:
    """A subject's loss at every shift, in a few kilobytes however many pixels it has."""

    steps: np.ndarray
    """Where the loss falls, rising."""
    losses: np.ndarray
    """The loss below the first step, which is 1, and from each step on."""

    @classmethod
    def of(cls, weights: np.ndarray) -> "LossCurve":
        """From the weight of the pixels that each step of the grid is the first to cover.

        A fall is kept only where the root of the loss crosses a multiple of 1/1024. So the curve is
        never below the true loss, and at a loss of 0.1 is at most 0.0007 above it.
        """
        steps = np.flatnonzero(weights)
        missed = np.r_[weights[steps][::-1].cumsum()[::-1], 0]
        losses = missed / missed[0]
        kept = np.diff(np.ceil(_LEVELS * np.sqrt(losses))) < 0
        return cls((steps[kept] - LAST_STEP).astype(np.int32), np.r_[1, losses[1:][kept]])

    def at(self, steps: np.ndarray) -> np.ndarray:
        return self.losses[self.steps.searchsorted(steps, side="right")]


def loss_curves(
    pieces: Iterable[Piece], rule: Rule, anchor: Anchor, parts: int
) -> list[LossCurve | None]:
    """One subject's share of misses in each of the first `parts`, averaged over its slices.

    A part that the subject lacks has no curve.
    """
    weights = np.zeros((parts, 2 * LAST_STEP + 2))
    for piece in pieces:
        steps = np.empty(len(piece.truth), np.intp)
        for at, view in piece.view.blocks():
            steps[at] = anchor.covering_steps(rule.ends(view), piece.truth[at]) + LAST_STEP
        for part, row in enumerate(weights):
            row += np.bincount(steps, piece.weights(part), len(row))
    return [LossCurve.of(row) if row.any() else None for row in weights]


def losses_at(curves: Sequence[LossCurve], steps: np.ndarray) -> np.ndarray:
    """`[subjects, steps]`"""
    return np.array([curve.at(steps) for curve in curves])


def least_step(curves: Sequence[LossCurve], passes: Callable[[np.ndarray], np.ndarray]) -> int:
    """The least step that passes along with every larger one.

    Only steps where some loss changes are tried, since the others repeat them. There must be
    enough curves for the bound to pass with no loss at all.
    """
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))[::-1]
    passed = len(steps)
    size = max(1, _BLOCK // len(curves))
    for start in range(0, len(steps), size):
        if (failed := np.flatnonzero(~passes(losses_at(curves, steps[start : start + size])))).size:
            passed = start + int(failed[0])
            break
    if steps[passed - 1] > LAST_STEP:
        raise ProxedgeError(
            "No finite widening of the intervals covers enough of the truth. Check that the truth "
            "and the intervals have the same units, or set shift to add."
        )
    return int(steps[passed - 1])
