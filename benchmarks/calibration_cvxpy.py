"""The K-RCPS anchor as the paper solves it, with cvxpy. It is the peer and the test oracle."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from proxedge.calib.risk.shifts import Ends


def cvxpy_anchor(
    ends: Ends, truth: np.ndarray, epsilon: float, count: int, gammas: Sequence[float]
) -> np.ndarray:
    """Pixels weigh alike. One problem is compiled, and solved for each γ."""
    offsets = np.abs(truth - ends.centre).astype(float)
    unit = offsets.mean()
    lambdas, q = cp.Variable(count, nonneg=True), cp.Parameter(nonneg=True)
    lengths = (ends.high - ends.low) / unit + 2 * lambdas[ends.groups]
    losses = cp.pos(2 * (1 + q) * cp.multiply(offsets / unit, cp.inv_pos(lengths)) - q)
    sizes = np.bincount(ends.groups, minlength=count) / len(truth)
    problem = cp.Problem(cp.Minimize(sizes @ lambdas), [cp.mean(losses) <= epsilon])
    found = []
    for gamma in gammas:
        q.value = gamma / (1 - gamma)
        problem.solve()
        found.append(unit * lambdas.value)
    return min(found, key=lambda anchor: sizes @ anchor)
