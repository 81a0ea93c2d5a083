"""Making a calibration, and applying it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxedge.calib.bounds import named_bound
from proxedge.calib.cases import Case
from proxedge.calib.certificate import new_certificate
from proxedge.calib.groups import GroupRule, OneGroup
from proxedge.calib.krcps import fit_anchor
from proxedge.calib.plan import Plan
from proxedge.calib.rcps import least_shift, loss_curve
from proxedge.calib.regions import choose_region
from proxedge.calib.shifts import widen
from proxedge.calib.subjects import shuffled_subjects


@dataclass(frozen=True, eq=False)
class Calibration:
    """How to widen raw intervals, and what is then promised."""

    rule: GroupRule
    lambdas: np.ndarray
    """What each group adds to both ends, in float32 and in the image's units."""
    certificate: dict[str, Any]
    """The guarantee and how it was reached, ready for JSON."""
    seen: frozenset[int]
    """Hashes of the true slices that were used, by which `audit` knows them again."""


def calibrate(
    cases: Sequence[Case],
    *,
    epsilon: float,
    delta: float,
    method: str = "k-rcps",
    groups: int | None = None,
    bound: str = "wsr",
    region: str | None = None,
    units: str | None = None,
    seed: int = 0,
) -> Calibration:
    """Find λ such that P[E[loss of a new subject] ≤ ε] ≥ 1 − δ, over the draw of `cases`.

    A slice's loss is the share of its `region` whose truth lies outside [l − λ, u + λ], and a
    subject's is the mean over its slices. The region is "body", "mask" or "all": by default the
    cases' own masks if they have any, else the body if `units` is "HU", else all pixels. Slices
    with nothing in the region are left out.

    "rcps" finds one λ. "k-rcps" first spends a few subjects on an anchor for each of `groups`
    groups of pixels, then finds one shift of that anchor on the others.

    The order and the names of the cases do not matter. They are read one at a time,
    so a sequence that loads them on demand keeps memory small.

    >>> rng = np.random.default_rng(0)
    >>> zero = np.zeros((32, 32))
    >>> cases = [Case(zero, zero, truth=rng.normal(size=(32, 32))) for _ in range(100)]
    >>> lower, upper = apply(calibrate(cases, epsilon=0.1, delta=0.1), Case(zero, zero))
    >>> round(float(upper.mean()), 1)  # 1.64 would miss exactly a tenth
    1.8
    """
    plan = Plan(epsilon, delta, method, bound, groups, seed)
    masked = region is None and any(case.region is not None for case in cases)
    region = choose_region(region, units, masked=masked)
    subjects = shuffled_subjects(cases, region, seed)
    plan.require(len(subjects))
    fitting = plan.fitting_subjects(len(subjects))
    rule: GroupRule = OneGroup()
    anchor = np.zeros(1, np.float32)
    if fitting:
        rule, anchor = fit_anchor(cases, subjects[:fitting], region, plan, len(subjects) - fitting)
    curves = [loss_curve(each.read(cases), region, rule, anchor) for each in subjects[fitting:]]
    shift, losses = least_shift(curves, named_bound(bound), epsilon, delta)
    lambdas = anchor + shift
    certificate = new_certificate(plan, region, units, lambdas, subjects, losses)
    seen = frozenset(digest for subject in subjects for digest in subject.digests)
    return Calibration(rule, lambdas, certificate, seen)


def apply(calibration: Calibration, case: Case) -> tuple[np.ndarray, np.ndarray]:
    """The calibrated lower and upper ends, as float32 `[slices, rows, columns]`.

    Every pixel is widened, but the guarantee is about those in the calibration's region.
    """
    groups = calibration.rule.assign(case, np.ones(case.lower.shape, bool))
    return widen(case.lower, case.upper, calibration.lambdas[groups].reshape(case.lower.shape))
