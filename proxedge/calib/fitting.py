"""The two stages of a calibration: a rule from S_opt, then one shift from S_cal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from proxedge.calib.pixels import Source
from proxedge.calib.plan import Plan
from proxedge.calib.regions import CT_TISSUES, REGION
from proxedge.calib.risk.rcps import LossCurve, least_step, loss_curves
from proxedge.calib.risk.shifts import Anchor, shift_at
from proxedge.calib.risk.subjects import Subject
from proxedge.calib.rules.krcps import fit_rule
from proxedge.calib.rules.rule import Rule
from proxedge.calib.rules.sample import Pixels, Sampler
from proxedge.calib.threads import in_order
from proxedge.errors import ProxedgeError

_DESCRIBED_PIXELS = 2**18


@dataclass(frozen=True, eq=False)
class Fit:
    rule: Rule
    anchor: Anchor
    step: int
    subjects_opt: int
    curves: dict[str, list[LossCurve]]
    """For each certified part, the curves of the subjects of S_cal that have it."""
    tissues: tuple[str, ...]
    """The certified tissues, then those that are only described."""
    sampler: Sampler

    @property
    def lambdas(self) -> np.ndarray:
        return self.anchor.lambdas(shift_at(np.array([self.step], np.int32)))

    def sample(self) -> Pixels:
        """Some pixels of S_cal, weighted for the region and `tissues`. They set nothing."""
        return self.sampler.pixels()


def fit(source: Source, subjects: Sequence[Subject], plan: Plan) -> Fit:
    """`subjects` must be in random order. The first few are S_opt."""
    split = plan.fitting_subjects(len(subjects))
    held_out, parts = subjects[split:], (REGION, *plan.tissues)
    for part in parts:
        require_part(part, sum(part in each.parts for each in held_out), len(held_out), plan)
    lacking = {name for subject in subjects for name in subject.lacks}
    rule, anchor = fit_rule(source, subjects[:split], plan, len(held_out), lacking)
    described = CT_TISSUES.values() if source.units == "HU" else ()
    tissues = tuple(dict.fromkeys([*plan.tissues, *described]))
    sampler = Sampler(-(-_DESCRIBED_PIXELS // len(held_out)), plan.seed)

    def curves_of(subject: Subject) -> list[LossCurve | None]:
        return subject_curves(source, subject, rule, anchor, tissues, sampler, len(parts))

    rows = list(in_order(curves_of, held_out, source.threads))
    curves = {part: [own for row in rows if (own := row[at])] for at, part in enumerate(parts)}
    step = max(least_step(each, plan.passes) for each in curves.values())
    return Fit(rule, anchor, step, split, curves, tissues, sampler)


def subject_curves(
    source: Source,
    subject: Subject,
    rule: Rule,
    anchor: Anchor,
    tissues: Sequence[str],
    sampler: Sampler,
    certified: int,
) -> list[LossCurve | None]:
    """One reading gives the curves of the first `certified` parts, and a sample of every part."""
    pieces = sampler.watch(subject, source.pieces(subject, rule, tissues))
    return loss_curves(pieces, rule, anchor, certified)


def require_part(part: str, having: int, subjects: int, plan: Plan) -> None:
    if having < plan.least_for_part:
        raise ProxedgeError(
            f"Too few subjects have any {part}: for {plan.levels} the bound needs at least "
            f"{plan.least_for_part}, and {having} of the {subjects} bounding subjects do. Add "
            "such subjects, leave that tissue out, or raise epsilon or delta."
        )
