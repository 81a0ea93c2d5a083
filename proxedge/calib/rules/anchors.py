"""The anchor with the shortest intervals at a given 0-1 risk."""

import numpy as np

from proxedge.calib.risk.shifts import Ends
from proxedge.calib.rules.thresholds import exceeded_by
from proxedge.errors import ProxedgeError

_KNOTS = 33
_MOST_RISK = 2.0
"""A group's miss rate may reach this multiple of the target, so that none is given up."""


def members(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The pixels of each group."""
    order = np.argsort(groups.astype(np.uint8), kind="stable")
    return np.split(order, np.bincount(groups, minlength=count).cumsum()[:-1])


def shortest_anchor(
    ends: Ends, truth: np.ndarray, weights: np.ndarray, targets: np.ndarray, count: int
) -> np.ndarray:
    """The λ of each group with the least mean length, if each part t may miss `targets[t]`.

    Length and risk are both sums over groups. Each group k gets knots λ_kj at quantiles of its
    scores, with length a_kj in the region and risk r_tkj, and a linear program mixes them:

        minimise Σ p_kj a_kj  subject to  Σ p_kj r_tkj ≤ target_t,  Σ_j p_kj = 1,  p ≥ 0.

    The anchor is Σ_j p_kj λ_kj. A group with no pixel takes the λ that would suit them all.
    """
    from scipy.optimize import linprog
    from scipy.sparse import csr_array

    scores, anywhere = ends.scores(truth), weights.sum(axis=0)
    rates = min(_MOST_RISK * targets.max(), 1) * np.linspace(0, 1, _KNOTS) ** 1.5
    knots = np.full((count, _KNOTS), exceeded_by(scores, anywhere, targets[0]))
    lengths, risks = np.zeros(knots.shape), np.zeros((len(weights), *knots.shape))
    for group, at in enumerate(members(ends.groups, count)):
        if at.size:
            knots[group] = exceeded_by(scores[at], anywhere[at], rates)
            lambdas = knots[group, :, None]
            lengths[group] = ends.take(at).lengths(lambdas) @ weights[0, at]
            risks[:, group] = weights[:, at] @ (scores[at] > lambdas).T
    columns = np.arange(knots.size)
    solution = linprog(
        lengths.ravel() / (lengths.max() or 1),
        A_ub=risks.reshape(len(weights), -1),
        b_ub=targets,
        A_eq=csr_array((np.ones(knots.size), columns, np.arange(0, knots.size + 1, _KNOTS))),
        b_eq=np.ones(count),
    )
    if not solution.success:
        raise ProxedgeError(
            f"The factors for the groups of pixels could not be fitted ({solution.message}). Use "
            "the method rcps."
        )
    return (solution.x.reshape(knots.shape) * knots).sum(axis=1).astype(np.float32)
