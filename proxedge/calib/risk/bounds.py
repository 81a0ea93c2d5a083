"""Upper confidence bounds on the mean of independent losses in [0, 1].

Each bound is written as the test that it inverts: given `losses[subjects, columns]`, which
columns show, at confidence 1 − δ, that their mean is at most `risk`? A column whose true mean
exceeds `risk` passes with probability at most δ. See Bates et al. (2021), section 3.1.
Conformal risk control has the same form, but a weaker promise.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from proxedge.errors import ProxedgeError

Risk: TypeAlias = float | np.ndarray
Bound: TypeAlias = Callable[[np.ndarray, Risk, float], np.ndarray]


def hoeffding(losses: np.ndarray, risk: Risk, delta: float) -> np.ndarray:
    """r + √(ln(1/δ) / 2n) ≤ R, where r is the mean loss and R the risk."""
    return losses.mean(axis=0) + math.sqrt(-math.log(delta) / (2 * len(losses))) <= risk


def hoeffding_bentkus(losses: np.ndarray, risk: Risk, delta: float) -> np.ndarray:
    """r < R and min(exp(−n KL(r‖R)), e P[Binomial(n, R) ≤ ⌈nr⌉]) ≤ δ."""
    from scipy.special import bdtr, rel_entr

    count, total = len(losses), losses.sum(axis=0)
    mean = total / count
    divergence = rel_entr(mean, risk) + rel_entr(1 - mean, 1 - risk)
    # Rounding in the sum must not lift a whole number to the next one.
    tail = bdtr(np.ceil(total * (1 - 1e-12)), count, risk)
    return (mean < risk) & (np.minimum(np.exp(-count * divergence), math.e * tail) <= delta)


def wsr(losses: np.ndarray, risk: Risk, delta: float) -> np.ndarray:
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


def crc(losses: np.ndarray, risk: Risk, delta: float) -> np.ndarray:
    """Conformal risk control: (n r + 1) / (n + 1) ≤ R.

    It has no δ. It bounds the risk on average over calibration sets, not for most of them.
    """
    return (losses.sum(axis=0) + 1) / (len(losses) + 1) <= risk


BOUNDS: dict[str, Bound] = {
    "hoeffding": hoeffding,
    "hoeffding-bentkus": hoeffding_bentkus,
    "wsr": wsr,
    "crc": crc,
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

    Examples:
        >>> round(upper_bound(np.zeros(100), 0.1, "hoeffding-bentkus"), 4)
        0.0228
    """
    if (passes := named_bound(bound)) is crc:
        raise ProxedgeError("crc gives no confidence bound. Choose another, such as wsr.")
    check_level("delta", delta)
    values = np.asarray(losses, dtype=np.float64)
    if values.ndim != 1 or not values.size or not ((values >= 0) & (values <= 1)).all():
        raise ProxedgeError("A bound needs losses between 0 and 1. Give one for each subject.")
    return float(least_risks(values[:, None], passes, delta)[0])


def least_risks(losses: np.ndarray, passes: Bound, delta: float) -> np.ndarray:
    """For each column, the least risk that passes, or 1."""
    high = np.ones(losses.shape[1])
    for halving in range(1, 31):
        lower = high - 0.5**halving
        high = np.where(passes(losses, lower, delta), lower, high)
    return high


def lower_bound(losses: np.ndarray, delta: float) -> float:
    """A value that is at most the true mean loss with probability 1 − δ.

    It is the largest R at which the mean over stakes c of Π (1 − c + c L_j / R) reaches 1/δ.
    A small risk allows far larger bets than WSR's, so a few dozen subjects can refute it.

    >>> lower_bound(np.full(30, 0.15), 0.05) > 0.1
    True
    """
    from scipy.special import logsumexp

    stakes = np.linspace(0.05, 0.95, 10)[:, None]
    low = 0.0
    for halving in range(1, 31):
        risk = low + 0.5**halving
        wealth = np.log1p(stakes * (losses / risk - 1)).sum(axis=1)
        if logsumexp(wealth) >= math.log(len(stakes) / delta):
            low = risk
    return low
