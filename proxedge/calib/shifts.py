"""Widening intervals, and the least shift at which each pixel is covered.

The candidate shifts are every float32 with 9 significant bits, up to ±2¹²⁰. That grid is fixed
before any data is seen, holds 0, and has steps of at most 0.4% whatever the units. A *step* is a
signed position on it: the top bits of the float.
"""

import numpy as np

_DROPPED_BITS = 15
LAST_STEP = int(np.float32(2.0**120).view(np.int32)) >> _DROPPED_BITS


def shift_at(steps: np.ndarray) -> np.ndarray:
    """The shifts at int32 positions on the grid.

    >>> shift_at(np.array([-32512, 0, 32512, 32513], np.int32)).tolist()
    [-1.0, 0.0, 1.0, 1.00390625]
    """
    size = (np.abs(steps) << _DROPPED_BITS).view(np.float32)
    return np.where(steps < 0, -size, size)


def widen(
    lower: np.ndarray, upper: np.ndarray, lambdas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[l − λ, u + λ] in float32. For a negative λ it stops shrinking at its centre."""
    centre = (lower + upper) / 2
    return np.minimum(lower - lambdas, centre), np.maximum(upper + lambdas, centre)


def scores(lower: np.ndarray, upper: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """s = max(l − x, x − u). But for rounding, a pixel off the centre is missed just if s > λ."""
    return np.maximum(lower - truth, truth - upper)


def covering_steps(
    lower: np.ndarray, upper: np.ndarray, truth: np.ndarray, anchors: np.ndarray
) -> np.ndarray:
    """For each pixel, the least step whose λ = anchor + shift makes `widen` cover the truth.

    The score gives a guess. `widen` itself confirms it, and bisection settles the pixels where
    rounding or a tie makes it wrong, so the misses counted are exactly those of the intervals
    that will be applied. Rounding is monotone, so a covered pixel stays covered as λ grows.
    """

    def covered(steps: np.ndarray, at: np.ndarray | slice) -> np.ndarray:
        low, high = widen(lower[at], upper[at], anchors[at] + shift_at(steps))
        return (low <= truth[at]) & (truth[at] <= high)

    needed = scores(lower, upper, truth) - anchors
    bits = np.abs(needed).view(np.int32)
    steps = np.where(needed < 0, -bits, bits)
    steps = -(-steps >> _DROPPED_BITS)
    on_centre = truth == (lower + upper) / 2
    right = covered(steps, slice(None)) & ~covered(steps - 1, slice(None))
    steps[on_centre] = -LAST_STEP
    if (at := np.flatnonzero(~(right | on_centre))).size:
        missing = np.full(at.size, -LAST_STEP, np.int32)
        covering = -missing
        for _ in range((2 * LAST_STEP).bit_length()):
            middle = (missing + covering) >> 1
            hit = covered(middle, at)
            missing, covering = np.where(hit, missing, middle), np.where(hit, middle, covering)
        steps[at] = covering
    return steps
