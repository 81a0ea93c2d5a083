"""Upper confidence bounds on the mean of independent losses in [0, 1].

Each bound is written as the test that it inverts: given `losses[subjects, columns]`, which
columns show, at confidence 1 − δ, that their mean is at most `risk`? A column whose true mean
exceeds `risk` passes with probability at most δ. See Bates et al. (2021), section 3.1.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from proxedge.errors import ProxedgeError

Bound: TypeAlias = Callable[[np.ndarray, float, float], np.ndarray]


def hoeffding(losses: np.ndarray, risk: float, delta: float) -> np.ndarray:
    """r + √(ln(1/δ) / 2n) ≤ R, where r is the mean loss and R the risk."""
    return losses.mean(axis=0) + math.sqrt(-math.log(delta) / (2 * len(losses))) <= risk


def hoeffding_bentkus(losses: np.ndarray, risk: float, delta: float) -> np.ndarray:
    """r < R and min(exp(−n KL(r‖R)), e P[Binomial(n, R) ≤ ⌈nr⌉]) ≤ δ."""
    from scipy.special import bdtr, rel_entr

    count, total = len(losses), losses.sum(axis=0)
    mean = total / count
    divergence = rel_entr(mean, risk) + rel_entr(1 - mean, 1 - risk)
    # Rounding in the sum must not lift a whole number to the next one.
    tail = bdtr(np.ceil(total * (1 - 1e-12)), count, risk)
    return (mean < risk) & (np.minimum(np.exp(-count * divergence), math.e * tail) <= delta)


def wsr(losses: np.ndarray, risk: float, delta: float) -> np.ndarray:
    """Waudby-Smith and Ramdas: max_i Π_{j≤i} (1 − ν_j (L_j − R)) > 1/δ.

    The bet is ν_i = min(1, √(2 ln(1/δ) / (n v_{i−1}))), with the running mean
    μ_i = (½ + Σ_{j≤i} L_j) / (1 + i) and variance v_i = (¼ + Σ_{j≤i} (L_j − μ_j)²) / (1 + i).
    It adapts to a small variance. The order of the subjects must not depend on their losses.
    """
    count, goal = len(losses), -math.log(delta)
    seen = np.arange(2.0, count + 2)[:, None]
    means = (0.5 + losses.cumsum(axis=0)) / seen
    variances = np.full(losses.shape, 0.25)
    variances[1:] = ((0.25 + np.square(losses - means).cumsum(axis=0)) / seen)[:-1]
    bets = np.minimum(1, np.sqrt(2 * goal / (count * variances)))
    return np.log1p(bets * (risk - losses)).cumsum(axis=0).max(axis=0) > goal


BOUNDS: dict[str, Bound] = {
    "hoeffding": hoeffding,
    "hoeffding-bentkus": hoeffding_bentkus,
    "wsr": wsr,
}


def named_bound(name: str) -> Bound:
    if name not in BOUNDS:
        raise ProxedgeError(f"There is no bound '{name}'. Choose one of {', '.join(BOUNDS)}.")
    return BOUNDS[name]


def check_level(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise ProxedgeError(f"{name} is {value}, but must lie between 0 and 1. A usual one is 0.1.")


def upper_bound(losses: ArrayLike, delta: float, bound: str = "wsr") -> float:
    """A value that is at least the true mean loss with probability 1 − δ.

    >>> round(upper_bound(np.zeros(100), 0.1, "hoeffding-bentkus"), 4)
    0.0228
    """
    passes = named_bound(bound)
    check_level("delta", delta)
    values = np.asarray(losses, dtype=np.float64)
    if values.ndim != 1 or not values.size or not ((values >= 0) & (values <= 1)).all():
        raise ProxedgeError("A bound needs losses between 0 and 1. Give one for each subject.")
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if passes(values[:, None], middle, delta)[0] else (middle, high)
    return high
