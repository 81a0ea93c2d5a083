"""K-RCPS (Teneggi et al., 2023): groups of pixels and an anchor λ for each, learnt on S_opt.

Nothing here carries the guarantee. A poor anchor only makes the intervals longer.
"""

from collections.abc import Sequence

import numpy as np

from proxedge.calib.bounds import named_bound
from proxedge.calib.cases import Case
from proxedge.calib.groups import DifficultyGroups, GroupRule, features
from proxedge.calib.plan import Plan
from proxedge.calib.regions import counted_pixels, pixel_weights
from proxedge.calib.shifts import scores
from proxedge.calib.subjects import Subject
from proxedge.errors import ProxedgeError

DEFAULT_GROUPS = 12
_PIXELS_A_SUBJECT = 2**14
_KNOTS = 25
_MOST_RISK = 2.0
"""A group's miss rate may reach this multiple of the target, so that none is given up."""


def fit_anchor(
    cases: Sequence[Case], subjects: Sequence[Subject], region: str, plan: Plan, remaining: int
) -> tuple[GroupRule, np.ndarray]:
    """The rule and the anchor, from `subjects`. `remaining` is the size of S_cal."""
    rng = np.random.default_rng(plan.seed)
    drawn = [_draw_pixels(cases, subject, region, rng) for subject in subjects]
    owners = np.repeat(np.arange(len(drawn)), [pixels.shape[1] for pixels in drawn])
    pixels = np.hstack(drawn)
    score, table = pixels[0], pixels[2:]
    weights = pixels[1] / np.bincount(owners, pixels[1])[owners] / len(drawn)
    rule = DifficultyGroups.fit(table, score, plan.groups or DEFAULT_GROUPS)
    missed = score >= _score_at(score, weights, np.array([plan.epsilon]))[0]
    target = acceptable_risk(np.bincount(owners, weights * missed), plan, remaining)
    return rule, shortest_anchor(score, table[0], weights, rule.bands(table), target)


def _draw_pixels(
    cases: Sequence[Case], subject: Subject, region: str, rng: np.random.Generator
) -> np.ndarray:
    """The score, weight and features (as rows) of a bounded sample of a subject's pixels."""
    quota = -(-_PIXELS_A_SUBJECT // len(subject.indices))
    parts = []
    for case in subject.read(cases):
        mask = counted_pixels(case, region)
        weights = pixel_weights(mask)
        if len(weights) > quota:
            kept = np.sort(rng.choice(len(weights), quota, replace=False))
            positions = np.flatnonzero(mask)[kept]
            mask = np.zeros_like(mask)
            mask.flat[positions] = True
            weights = weights[kept] * len(weights) / quota
        score = scores(case.lower[mask], case.upper[mask], case.known_truth[mask])
        parts.append(np.vstack([score, weights, features(case, mask)]))
    return np.hstack(parts)


def _score_at(score: np.ndarray, weights: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The least scores that at most these shares of the weight exceed."""
    order = np.argsort(-score)
    above = weights[order].cumsum()
    return score[order[above[:-1].searchsorted(rates * above[-1], side="right")]]


def acceptable_risk(losses: np.ndarray, plan: Plan, count: int) -> float:
    """The largest mean that the bound passes for `count` subjects who vary as `losses` do."""
    risks = np.linspace(0, plan.epsilon, 41)
    trial = np.minimum(np.resize(losses / losses.mean(), count)[:, None] * risks, 1)
    return float(risks[named_bound(plan.bound)(trial, plan.epsilon, plan.delta)].max())


def shortest_anchor(
    score: np.ndarray, width: np.ndarray, weights: np.ndarray, groups: np.ndarray, target: float
) -> np.ndarray:
    """The λ of each group that minimises the mean length at a 0-1 risk of at most `target`.

    Length and risk are both sums over groups. Each group k gets knots λ_kj at quantiles of its
    scores, with length a_kj and risk r_kj, and a linear program mixes them:

        minimise Σ p_kj a_kj  subject to  Σ p_kj r_kj ≤ target,  Σ_j p_kj = 1,  p ≥ 0.

    The anchor is Σ_j p_kj λ_kj. At a vertex at most one group mixes two knots.
    """
    from scipy.optimize import linprog
    from scipy.sparse import csr_array

    rates = np.linspace(0, min(_MOST_RISK * target, 1), _KNOTS)
    members = np.split(np.argsort(groups), np.bincount(groups).cumsum()[:-1])
    knots, lengths, risks = np.empty((3, len(members), _KNOTS))
    for group, at in enumerate(members):
        knots[group] = _score_at(score[at], weights[at], rates)
        lambdas = knots[group, :, None]
        lengths[group] = np.maximum(width[at] + 2 * lambdas, 0) @ weights[at]
        risks[group] = (score[at] > lambdas) @ weights[at]
    columns = np.arange(knots.size)
    solution = linprog(
        lengths.ravel() / (lengths.max() or 1),
        A_ub=risks.reshape(1, -1),
        b_ub=[target],
        A_eq=csr_array((np.ones(knots.size), columns, np.arange(0, knots.size + 1, _KNOTS))),
        b_eq=np.ones(len(members)),
    )
    if not solution.success:
        raise ProxedgeError(f"No anchor was found ({solution.message}). Use the method rcps.")
    return (solution.x.reshape(knots.shape) * knots).sum(axis=1).astype(np.float32)
