"""The anchor of K-RCPS as published (Teneggi et al., 2023), from a convex surrogate of the loss.

With c the centre of [l, u] and q = γ/(1 − γ), a pixel's surrogate loss is

    max(0, 2(1 + q)|x − c| / (u − l + 2λ) − q),

which is convex in λ, and is 1 where the truth x is on the interval's end.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from proxedge.calib.risk.shifts import Ends
from proxedge.calib.rules.anchors import members
from proxedge.errors import ProxedgeError

GAMMAS = tuple(np.linspace(0.3, 0.7, 16))
_TOLERANCE = 1e-4
_MOST_ROUNDS = 50


@dataclass(frozen=True)
class _Group:
    offsets: np.ndarray
    half_widths: np.ndarray
    weights: np.ndarray

    def tangent(self, value: float, gamma: float) -> tuple[float, float]:
        """The group's share of the surrogate risk at λ = `value`, and its slope."""
        inverse = 1 / (self.half_widths + np.float32(value))
        ratio = self.offsets * inverse
        active = self.weights * (ratio > np.float32(gamma))
        risk, slope = active @ (ratio - np.float32(gamma)), -active @ (ratio * inverse)
        return float(risk) / (1 - gamma), float(slope) / (1 - gamma)


def surrogate_anchor(
    ends: Ends,
    truth: np.ndarray,
    weights: np.ndarray,
    epsilon: float,
    count: int,
    gammas: Sequence[float] = GAMMAS,
) -> np.ndarray:
    """The λ ≥ 0 with the least Σ n_k λ_k at a surrogate risk of at most ε, for the best γ."""
    offsets, half_widths = np.abs(truth - ends.centre), (ends.high - ends.low) / 2
    unit = np.float32(offsets.mean(dtype=float) or 1)
    groups = [
        _Group(offsets[at] / unit, half_widths[at] / unit, weights[at])
        for at in members(ends.groups, count)
    ]
    sizes = np.array([group.weights.sum(dtype=float) for group in groups])
    anchors = (_cutting_planes(groups, sizes, epsilon, float(gamma)) for gamma in gammas)
    best = min(anchors, key=lambda anchor: sizes @ anchor)
    return (unit * np.where(sizes > 0, best, sizes @ best)).astype(np.float32)


def _cutting_planes(
    groups: Sequence[_Group], sizes: np.ndarray, epsilon: float, gamma: float
) -> np.ndarray:
    """Kelley's method. The risk is Σ f_k(λ_k), and each convex f_k is replaced by its tangents.

    The program's variables are every λ_k and t_k ≥ f_k(λ_k), with Σ t_k ≤ ε. Its optimum is never
    above the true one, so it is the true one as soon as it is feasible.
    """
    from scipy.optimize import linprog

    count = len(groups)
    rows, limits = [np.repeat([0, 1 / epsilon], count)], [1.0]

    def cut(index: int, value: float) -> float:
        risk, slope = groups[index].tangent(value, gamma)
        rows.append(np.zeros(2 * count))
        rows[-1][[index, count + index]] = slope / epsilon, -1 / epsilon
        limits.append((slope * value - risk) / epsilon)
        return risk

    # Below a λ whose group alone exceeds ε there is no need to look, and slopes grow huge.
    least = []
    for index, group in enumerate(groups):
        value = float((group.offsets / gamma - group.half_widths).max(initial=0)) / 3 + 1e-6
        while cut(index, value) <= epsilon and value > 1e-5:
            value /= 3 if value > 0.1 else 30
        least.append(value)
    bounds = [(value, None) for value in least] + [(0, None)] * count
    for _ in range(_MOST_ROUNDS):
        solution = linprog(np.r_[sizes, np.zeros(count)], np.array(rows), limits, bounds=bounds)
        if not solution.success:
            raise ProxedgeError(
                f"The widths for the groups of pixels could not be fitted ({solution.message}). "
                "Use another method."
            )
        anchor = solution.x[:count]
        if sum(map(cut, range(count), anchor)) <= epsilon * (1 + _TOLERANCE):
            break
    return anchor
