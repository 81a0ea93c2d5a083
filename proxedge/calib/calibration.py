"""Making a calibration, and applying it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from proxedge.calib.cases import Case
from proxedge.calib.certificate import MATCHED, Certificate, new_certificate
from proxedge.calib.fitting import fit
from proxedge.calib.measures.certifying import certify_measures, likely_organs
from proxedge.calib.measures.measuring import Measurement, Measures, measure_discs, measure_organs
from proxedge.calib.novelty import reference_table
from proxedge.calib.pixels import Source
from proxedge.calib.plan import ORGANS_SHARE, Plan, make_plan
from proxedge.calib.regions import CT_TISSUES, choose_region
from proxedge.calib.risk.subjects import shuffled_subjects
from proxedge.calib.rules.rule import Rule
from proxedge.errors import ProxedgeError


@dataclass(frozen=True, eq=False)
class Calibration:
    """How to turn raw intervals into calibrated ones, and what is then promised."""

    rule: Rule
    lambdas: np.ndarray
    """Each group's λ, in float32: added to both raw ends, or the factor on its spread."""
    certificate: Certificate
    """The guarantee and how it was reached, ready for JSON."""
    seen: frozenset[int]
    """Hashes of the true slices that were used, by which `audit` knows them again."""
    reference: np.ndarray
    """Summaries of the subjects' results, against which a new scan is compared."""


def calibrate(
    cases: Sequence[Case],
    *,
    epsilon: float,
    delta: float | None = None,
    method: str = "k-rcps",
    groups: int | None = None,
    grouping: str | None = None,
    shift: str | None = None,
    bound: str | None = None,
    region: str | None = None,
    tissues: Iterable[str | int] | None = (),
    opt_subjects: int | None = None,
    units: str | None = None,
    seed: int = 0,
    discs: Iterable[float] | None = (),
    lesions: bool = False,
    organs: bool = False,
    ranges: Iterable[Sequence[float]] | None = None,
) -> Calibration:
    """Find intervals with P[E[loss of a new subject] ≤ ε] ≥ 1 − δ, over the draw of `cases`.

    A slice's loss is the share of its region whose truth lies outside the interval, and a subject's
    loss is the mean over its slices. Slices with an empty region are left out. Promises about
    tissues and measurements hold together with that one, at the same ε and δ.

    Args:
        cases: The subjects, with their truth, in any order. They are read one at a time, so a
            sequence that loads them on demand keeps memory small.
        epsilon: The greatest expected loss.
        delta: The greatest chance that the promise is broken. It is left out if `bound` is "crc".
        method: "rcps" widens all pixels by one amount λ. "k-rcps" first fits a λ for each group of
            pixels on some subjects, and then finds one shift of them all on the others.
            "k-rcps-paper" does that exactly as published.
        groups: The number of groups of pixels.
        grouping: "difficulty", "segmentation", "miss-rate", "error" or "otsu".
        shift: "add" widens intervals by a constant, and "scale" by a factor.
        bound: The confidence bound: "wsr", "hoeffding-bentkus" or "hoeffding". Or "crc", which
            promises ε only on average over the draw of `cases`.
        region: "body", "mask" or "all". The default is the cases' own masks if they have any, else
            the body if `units` is "HU", and else all pixels.
        tissues: Make the same promise for each of "bone", "soft", "lung" or a label's number.
        opt_subjects: How many of the subjects are set aside to fit the groups.
        units: "HU" for CT, or "magnitude" for MRI.
        discs: The diameters in mm of discs whose means get intervals, at centres in the region.
        lesions: Make the discs' intervals hold on the lesions that the cases list, too.
        organs: Give intervals to the mean of each label that enough subjects have.
        ranges: Pairs of HU. Each organ's share within each pair gets an interval. The default is
            the ranges of fat and emphysema.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> zero = np.zeros((32, 32))
        >>> cases = [Case(zero, zero, truth=rng.normal(size=(32, 32))) for _ in range(100)]
        >>> lower, upper = apply(calibrate(cases, epsilon=0.1, delta=0.1), Case(zero, zero))
        >>> round(float(upper.mean()), 1)  # 1.64 would miss exactly a tenth
        1.8
    """
    plan = make_plan(
        epsilon,
        delta,
        method=method,
        bound=bound,
        groups=groups,
        grouping=grouping,
        shift=shift,
        tissues=tissues,
        opt_subjects=opt_subjects,
        seed=seed,
        discs=discs,
        lesions=lesions,
        organs=organs,
        ranges=ranges,
    )
    masked = region is None and any(case.region is not None for case in cases)
    return calibrate_as(plan, Source(cases, choose_region(region, units, masked=masked), units))


def calibrate_as(plan: Plan, source: Source) -> Calibration:
    require_ct_units(plan, source.units)
    subjects = shuffled_subjects(
        source.cases, source.region, plan.seed, plan.tissues, source.threads
    )
    plan.require(len(subjects))
    split = plan.fitting_subjects(len(subjects))
    if organs := likely_organs(subjects[:split], len(subjects) - split, plan):
        plan = replace(plan, share=plan.share - ORGANS_SHARE, opt_subjects=split, least_opt=split)
    promises = certify_measures(source, subjects, split, organs, plan)
    fitted = fit(source, subjects, plan)
    return Calibration(
        fitted.rule,
        fitted.lambdas,
        new_certificate(plan, source, subjects, fitted, promises),
        frozenset(digest for subject in subjects for digest in subject.digests),
        reference_table([subject.summaries for subject in subjects], plan.seed),
    )


def require_ct_units(plan: Plan, units: str | None) -> None:
    if plan.lesions and units not in ("HU", None):
        raise ProxedgeError(
            f"Lesions are defined in HU, but the units are '{units}'. Calibrate without lesions."
        )
    if units not in ("HU", None) and (named := set(plan.tissues) & set(CT_TISSUES.values())):
        raise ProxedgeError(
            f"The tissue {min(named)} is defined in HU, but the units are '{units}'. Name labels "
            "by their numbers instead."
        )


def apply(calibration: Calibration, case: Case) -> tuple[np.ndarray, np.ndarray]:
    """The calibrated lower and upper ends, as float32 with the slice axis.

    Every pixel gets an interval, but the guarantee is about those in the calibration's region.
    """
    rule, parts = calibration.rule, []
    for piece in case.pieces():
        for _, view in rule.view(piece, slice(None)).blocks():
            ends = rule.ends(view)
            parts.append(ends.at(calibration.lambdas[ends.groups]))
    lower, upper = (
        np.concatenate(end).reshape(case.lower.shape) for end in zip(*parts, strict=True)
    )
    return lower, upper


def measure(
    calibration: Calibration,
    case: Case,
    *,
    at: Iterable[Sequence[int]] | None = None,
    diameter_mm: float | None = None,
) -> list[Measurement]:
    """Measure the mean of a disc at each centre in `at`, or without `at`, of each label.

    A centre is (slice, row, column), counted from 0. Each measurement has its `value`, `lower` and
    `upper`, whether it is `covered`, and its `promise` in words.
    """
    measures = measures_of(calibration.certificate)
    if (at is None) != (diameter_mm is None) or (at is None and case.labels is None):
        raise ProxedgeError("Give positions with a diameter, or else a case that has labels.")
    if at is None or diameter_mm is None:
        rows = measure_organs(measures, case)
    else:
        rows = measure_discs(measures, case, at, float(diameter_mm))
    for row in rows:
        if row["covered"] and "match" in calibration.certificate:
            row["promise"] += f" {MATCHED}"
    return rows


def measures_of(certificate: Certificate) -> Measures:
    promises = certificate.get("measures", [])
    return Measures(promises, certificate["epsilon"], certificate["region"], certificate["units"])
