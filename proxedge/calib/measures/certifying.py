"""RCPS for each measurement: sides from S_opt, and then a shift from S_cal.

Each disc's promise has its own shift and its own share of δ. The organs' means have one shift and
one share between them, as tissues do in `rcps`, and so have their shares. The shares add up to δ
with the pixels', so all promises hold at once. They are fixed before S_cal is read.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from proxedge.calib.cases import Case
from proxedge.calib.measures.organs import usual_organ
from proxedge.calib.measures.promises import Promise, Readings, Target, name_of
from proxedge.calib.measures.trials import Trial, trials
from proxedge.calib.measures.weights import disc_weights_from, organ_weights_from
from proxedge.calib.pixels import Source
from proxedge.calib.plan import ORGANS_SHARE, Plan
from proxedge.calib.risk.rcps import LossCurve, least_step, losses_at
from proxedge.calib.risk.shifts import LAST_STEP, Anchor, shift_at
from proxedge.calib.risk.subjects import Subject
from proxedge.calib.threads import in_order
from proxedge.errors import ProxedgeError

_FITTED_DISCS = 6000
_SCALING = Anchor(np.ones(1, np.float32), scales=True)
_FROM_THE_SCAN = {"removed", "streaks", "misfit"}

Passes = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Tried:
    """One subject's record with one target."""

    curve: LossCurve
    length: float
    """The mean at a shift of 1."""
    organs: list[Readings]


def likely_organs(fitting: Sequence[Subject], remaining: int, plan: Plan) -> list[int]:
    """The labels that, going by S_opt, enough of the `remaining` subjects may have."""
    having = Counter(label for subject in fitting for label in subject.labels)
    needed = plan.least_for_organ
    is_wanted = plan.organs and remaining >= needed
    return sorted(
        k for k, n in having.items() if is_wanted and 1.3 * n * remaining >= needed * len(fitting)
    )


def certify_measures(
    source: Source, subjects: Sequence[Subject], split: int, organs: Sequence[int], plan: Plan
) -> list[Promise]:
    """The first `split` of the `subjects` are S_opt."""
    targets = _targets(plan, organs, source.units)
    if not targets:
        return []
    weights = _weights(source, subjects, split, targets, plan)

    def tried_by(subject: Subject) -> dict[int, _Tried]:
        return _tried(source, subject, targets, weights)

    rows = list(in_order(tried_by, subjects[split:], source.threads))
    tried = [[row[place] for row in rows if place in row] for place in range(len(targets))]
    promises: list[Promise] = []
    for places, share, passes in _tests(targets, tried, plan):
        step = max(least_step([each.curve for each in tried[at]], passes) for at in places)
        steps = np.array([max(step, 0)], np.int32)
        shift = float(shift_at(steps)[0])
        for at in places:
            promise: Promise = {
                **targets[at],
                "weights": weights[at],
                "shift": shift,
                "delta": plan.delta and plan.delta * share,
                "subjects": len(tried[at]),
                "miss_rate": float(losses_at([each.curve for each in tried[at]], steps).mean()),
                "mean_length": shift * float(np.mean([each.length for each in tried[at]])),
            }
            promises.append(_with_organs(promise, tried[at], source.units))
    return promises


def _with_organs(promise: Promise, tried: Sequence[_Tried], units: str | None) -> Promise:
    organs = [organ for each in tried for organ in each.organs]
    if promise["kind"] == "organ mean":
        return cast(Promise, promise | usual_organ(organs, units))
    if promise["kind"] == "organ share":  # its intervals end at 0 and at 1
        lengths = [np.ptp(organ.interval(promise)) for organ in organs]
        return {**promise, "mean_length": float(np.mean(lengths))}
    return promise


def _targets(plan: Plan, organs: Sequence[int], units: str | None) -> list[Target]:
    targets: list[Target] = [{"kind": "disc", "diameter_mm": size} for size in plan.discs]
    if plan.lesions:
        targets += [{"kind": "lesion", "diameter_mm": size} for size in plan.discs]
    targets += [{"kind": "organ mean", "label": label} for label in organs]
    for within in plan.ranges if units == "HU" else ():
        targets += [{"kind": "organ share", "label": k, "range": list(within)} for k in organs]
    return targets


def _trials(source: Source, subject: Subject, targets: Sequence[Target]) -> Iterator[Trial]:
    cases: Iterator[Case] = (source.cases[at] for at in (*subject.indices, *subject.with_lesions))
    return (one for case in cases for one in trials(case, targets, source.region, source.units))


def _weights(
    source: Source, subjects: Sequence[Subject], split: int, targets: Sequence[Target], plan: Plan
) -> list[dict[str, float]]:
    rng, sample = np.random.default_rng(plan.seed), defaultdict(list)
    for subject in subjects[:split]:
        quota = -(-_FITTED_DISCS // (split * max(subject.slices, 1)))
        for trial in _trials(source, subject, targets):
            at = rng.permutation(len(trial.truth))[:quota]
            sample[trial.target].append(
                Trial(trial.target, trial.readings.take(at), trial.truth[at])
            )
    lacking = _FROM_THE_SCAN if any(subject.lacks for subject in subjects) else set()
    weights = {}
    for place, target in enumerate(targets):
        if "diameter_mm" in target:
            names = sample[place][0].readings.sides if sample[place] else ()
            usable = [name for name in names if name not in lacking]
            weights[place] = disc_weights_from(sample[place], usable, 0.6 * plan.epsilon)
    for kind in ("organ mean", "organ share"):
        places = [at for at, target in enumerate(targets) if target["kind"] == kind]
        weights |= zip(places, organ_weights_from([sample[at] for at in places]), strict=True)
    return [weights[place] for place in range(len(targets))]


def _tried(
    source: Source, subject: Subject, targets: Sequence[Target], weights: Sequence[dict[str, float]]
) -> dict[int, _Tried]:
    covering: dict[int, Counter[int]] = defaultdict(Counter)
    lengths, organs = defaultdict(list), defaultdict(list)
    for trial in _trials(source, subject, targets):
        ends = trial.readings.ends(weights[trial.target])
        steps, counts = np.unique(_SCALING.covering_steps(ends, trial.truth), return_counts=True)
        covering[trial.target].update(dict(zip(steps.tolist(), counts / counts.sum(), strict=True)))
        lengths[trial.target].append(np.mean(ends.down + ends.up, dtype=float))
        if "label" in targets[trial.target]:
            organs[trial.target].append(trial.readings)
    found = {}
    for place, shares in covering.items():
        row = np.bincount(np.add([*shares], LAST_STEP), [*shares.values()])
        found[place] = _Tried(LossCurve.of(row), float(np.mean(lengths[place])), organs[place])
    return found


def _tests(
    targets: Sequence[Target], tried: Sequence[Sequence[_Tried]], plan: Plan
) -> Iterator[tuple[list[int], float, Passes]]:
    """The targets of each shift, with their share of δ and their test."""
    for place, target in enumerate(targets):
        if "diameter_mm" not in target:
            continue
        if len(tried[place]) < plan.least_for_bound:
            raise ProxedgeError(
                f"Too few subjects have a place to test the {name_of(target)}: for {plan.levels} "
                f"the bound needs at least {plan.least_for_bound}, and {len(tried[place])} do. "
                "Add subjects, or ask for fewer or smaller discs."
            )
        yield [place], plan.disc_share, replace(plan, share=plan.disc_share).passes
    for kind in ("organ mean", "organ share"):
        places = [at for at, target in enumerate(targets) if target["kind"] == kind]
        if enough := [at for at in places if len(tried[at]) >= plan.least_for_organ]:
            yield enough, ORGANS_SHARE / 2, _organs_test(plan)


def _organs_test(plan: Plan) -> Passes:
    """An organ is missed or it is not, so the binomial tail is an exact test."""
    from scipy.special import bdtr

    def passes(losses: np.ndarray) -> np.ndarray:
        missed = np.ceil(losses)  # a subject with several scans is missed if any is
        if plan.delta is None:
            return plan.passes(missed)
        chance = bdtr(missed.sum(axis=0), len(missed), plan.epsilon)
        return chance <= plan.delta * ORGANS_SHARE / 2

    return passes
