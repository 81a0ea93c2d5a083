"""`calibrate --match`: fit the added noise to real low-dose series, and test it on others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from proxedge.calib.certificate import Acquisitions, Likeness, Match
from proxedge.calib.ranges import usual_range
from proxedge.calib.risk.copies import refuse_near_copies, sketches
from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.images.matched_noise import Adjustment
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.records import Record
from proxedge.workflows.site.archive import refuse_all
from proxedge.workflows.site.equivalence import (
    MARGINS,
    Difference,
    Traits,
    differences,
    times_as_many,
)
from proxedge.workflows.site.low_dose import LEAST_IN_A_GROUP, Groups
from proxedge.workflows.site.match_text import describe_refusal
from proxedge.workflows.site.patients import Patient, patients_of
from proxedge.workflows.verdict.acquisition import acquisitions_of, compare

_ROUNDS = 6
_RESPONSE = 0.7  # about how much of a change in the added noise its trait shows
_MOST_DOSE = 0.8
_MOST_UNLIKE = 0.2
_LIMITS = {"frequency": ("finer", 0.12), "centre": ("central", 0.6), "streaks": ("lateral", 0.6)}
"""What sets each trait, and how far. More would hide another kernel, which blurs otherwise."""


@dataclass(frozen=True)
class Matched:
    adjustment: Adjustment
    match: Match
    acquisition: Acquisitions
    """That of the real low-dose series, which new scans must share."""
    subjects: list[str]
    """Those whom it learnt from or was tested on, beside the archive's."""


@dataclass(frozen=True)
class _Seen:
    """What is kept of a patient, once the slices are let go."""

    subject: str
    traits: Traits
    records: Mapping[str, Record]
    sketches: np.ndarray


def match_noise(groups: Groups, protocol: Protocol, seed: int) -> Matched:
    """Refuse, unless the patients that were kept aside show that the two are alike."""
    files = sum(
        map(len, (groups.calibrating.entries, groups.tuning, groups.fitting, groups.testing))
    )

    def seen(patient: Patient) -> _Seen:
        sketched = sketches([hu for hu, _ in patient.slices], files)
        return _Seen(patient.subject, patient.traits(), patient.records, sketched)

    fitting, testing = (
        list(map(seen, patients_of(half, protocol, seed, are_real=True)))
        for half in (groups.fitting, groups.testing)
    )
    tuning = list(patients_of(groups.tuning, protocol, seed, are_real=False))
    adjustment, fit = _fitted(_traits_of(fitting), tuning, seed)
    routine = patients_of(groups.calibrating.entries, protocol, seed, are_real=False)
    simulated = [seen(patient.lowered(adjustment, seed)) for patient in routine]
    real, spared = [*fitting, *testing], list(map(seen, tuning))
    refuse_near_copies((f"'{x.subject}'", x.sketches) for x in (*real, *spared, *simulated))
    _require_same_kind(real, simulated)
    if adjustment.dose > _MOST_DOSE:
        raise ProxedgeError(
            "The series under --match are hardly noisier than the archive's: their noise fits "
            f"{adjustment.dose:.2g} of its dose, and at most {_MOST_DOSE:g} will do. Give routine "
            "series first, and those of a lower dose to --match. With pixels of several "
            "millimetres, anatomy can hide the noise."
        )
    test = differences(_traits_of(testing), _traits_of(simulated))
    factor = times_as_many(fit, test)
    match: Match = {
        "adjustment": {name: round(value, 4) for name, value in asdict(adjustment).items()},
        "archive_subjects": len(tuning) + len(simulated),
        "subjects_tuning": len(tuning),
        "subjects_fitting": len(fitting),
        "subjects_testing": len(testing),
        "subjects_needed": max(math.ceil(factor * len(real)), 2 * LEAST_IN_A_GROUP),
        "differences": {name: _likeness(name, each) for name, each in test.items()},
    }
    if failed := [name for name, x in test.items() if not x.is_within(MARGINS[name][0])]:
        raise ProxedgeError(describe_refusal(match, failed, factor))
    return Matched(adjustment, match, _acquisitions(real), [x.subject for x in (*real, *spared)])


def _fitted(
    real: Sequence[Traits], tuning: Sequence[Patient], seed: int
) -> tuple[Adjustment, dict[str, Difference]]:
    """Each round corrects every setting by its trait's difference, on the same random numbers."""
    sizes = [one["size"] for one in (*real, *_enough([x.traits() for x in tuning]))]
    now = Adjustment(size_mm=math.exp(np.mean(sizes)))
    for _ in range(_ROUNDS):
        apart = differences(real, _enough([x.lowered(now, seed).traits() for x in tuning]))
        changes = {"dose": min(now.dose * math.exp(-2 * apart["level"].estimate), 1)}
        for trait, (name, limit) in _LIMITS.items():
            step = apart[trait].estimate / (_RESPONSE * max(1 - now.dose, 0.5))
            changes[name] = float(np.clip(getattr(now, name) + step, -limit, limit))
        # So few patients give an unsteady slope, so it is fitted only where it is plainly there.
        if now.size_power or abs(apart["growth"].estimate) > 3 * apart["growth"].error > 0:
            changes["size_power"] = now.size_power - 2 * apart["growth"].estimate / float(
                np.std(sizes)
            )
        now = replace(now, **changes)
    return now, apart


def _traits_of(patients: Sequence[_Seen]) -> list[Traits]:
    return _enough([one.traits for one in patients])


def _enough(traits: Sequence[Traits]) -> list[Traits]:
    if len(found := [one for one in traits if one]) < max(0.75 * len(traits), 4):
        raise ProxedgeError(
            "Too many series show too little noisy tissue for --match to measure. Give whole "
            "slices, as the scanner reconstructed them."
        )
    return found


def _acquisitions(patients: Sequence[_Seen]) -> Acquisitions:
    return acquisitions_of([record for one in patients for record in one.records.values()])


def _require_same_kind(real: Sequence[_Seen], routine: Sequence[_Seen]) -> None:
    """Added noise changes no kernel, thickness or kV, and makes no patient larger."""
    settings: Acquisitions = {**_acquisitions(routine), "quantities": {}}
    unlike = {
        name: "; ".join(found)
        for one in real
        for name, record in one.records.items()
        if (found := compare(settings, record).differences)
    }
    refuse_all(
        [f"{name} is unlike the archive: {words}." for name, words in unlike.items()],
        "--match adds only noise, so give series that differ in their dose alone.",
    )
    for name, words in (("size", "water-equivalent diameter"), ("pixel", "pixel size")):
        low, high = usual_range(np.array([x[name] for x in _traits_of(routine)]), 0.1)
        outside = np.mean([not low <= x[name] <= high for x in _traits_of(real)])
        if outside > _MOST_UNLIKE:
            raise ProxedgeError(
                f"{outside:.0%} of the low-dose patients have a {words} outside the archive's "
                f"{math.exp(low):.3g} to {math.exp(high):.3g} mm. Give patients of one population."
            )


def _likeness(name: str, apart: Difference) -> Likeness:
    ratio, low, high = (round(math.exp(apart.estimate + x * apart.reach), 4) for x in (0, -1, 1))
    return {"ratio": ratio, "low": low, "high": high, "margin": MARGINS[name][0]}
