"""Checking a calibration on subjects whose truth is known."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NotRequired, TypedDict

import numpy as np

from proxedge.calib.calibration import Calibration, apply
from proxedge.calib.cases import Case, by_slice
from proxedge.calib.certificate import certified_tissues
from proxedge.calib.measures.promises import name_of
from proxedge.calib.measures.trials import trials
from proxedge.calib.regions import REGION, REGIONS, part_masks, slice_counts, tissue_masks
from proxedge.calib.risk.bounds import lower_bound, upper_bound
from proxedge.calib.risk.subjects import shuffled_subjects
from proxedge.errors import ProxedgeError

_CONFIDENCE = 0.9


class Misses(TypedDict):
    subjects: int
    miss_rate: float
    miss_rate_interval: list[float]
    mean_length: float


class TissueMisses(Misses):
    certified: bool


class SubjectMisses(TypedDict):
    subject: str | None
    slices: int
    miss_rate: float
    mean_length: float
    in_calibration: bool


Verdict = Literal["within", "inconclusive", "exceeds", "not independent"]


class Audit(Misses):
    epsilon: float
    delta: float | None
    region: str
    units: str | None
    confidence: float
    verdict: Verdict
    passed: bool
    slices: int
    subjects_in_calibration: int
    tissues: dict[str, TissueMisses]
    measures: dict[str, Misses]
    """The certified measurements that these subjects try."""
    untried: list[str]
    by_subject: list[SubjectMisses]
    # An audit of files has these too.
    calibration: NotRequired[str]
    notes: NotRequired[list[str]]


def audit(calibration: Calibration, cases: Sequence[Case]) -> Audit:
    """The miss rate and mean length of the calibrated intervals, ready for JSON.

    Both are averaged as the loss is: over a slice's region, a subject's slices, then subjects.
    `miss_rate_interval` is a two-sided 90% interval for the true risk; those of the region, the
    certified tissues and the certified measurements hold jointly. The `verdict` is "exceeds" if one
    of them lies above ε, "within" if all lie at or below it, and otherwise "inconclusive". It is
    "not independent" if a subject shares a true slice with the calibration set. That and "exceeds"
    have not `passed`.
    """
    certificate = calibration.certificate
    region, epsilon = certificate["region"], certificate["epsilon"]
    certified = certified_tissues(certificate)
    subjects = shuffled_subjects(cases, region, 0, certified)
    by_subject: list[SubjectMisses] = []
    parts, measured = defaultdict(list), defaultdict(list)
    for subject in subjects:
        name, figures = _measure(calibration, subject.read(cases))
        for part, pair in figures.items():
            parts[part].append(pair)
        own = (cases[at] for at in (*subject.indices, *subject.with_lesions))
        for target, pair in _measurements(calibration, own).items():
            measured[target].append(pair)
        if REGION in figures:
            by_subject.append(
                {
                    "subject": name,
                    "slices": subject.slices,
                    "miss_rate": figures[REGION][0],
                    "mean_length": figures[REGION][1],
                    "in_calibration": not calibration.seen.isdisjoint(subject.digests),
                }
            )
    if not by_subject:
        raise ProxedgeError(
            f"No slice has a pixel {REGIONS[region]}, so there is nothing to audit. Give results "
            "that have such pixels."
        )
    promised = [REGION, *certified]
    jointly = len(promised) + len(measured)
    names = [name_of(promise) for promise in certificate.get("measures", [])]
    measures = {name: _summary(measured[name], jointly) for name in names if name in measured}
    rows = {
        part: _summary(parts[part], jointly if part in promised else 1)
        for part in sorted(parts, key=lambda name: (name.startswith("label"), len(name), name))
    }
    spans = [rows[part]["miss_rate_interval"] if part in rows else (0, 1) for part in promised]
    spans += [row["miss_rate_interval"] for row in measures.values()]
    low, high = np.max(spans, axis=0)
    verdict: Verdict = (
        "exceeds" if low > epsilon else "within" if high <= epsilon else "inconclusive"
    )
    reused = sum(row["in_calibration"] for row in by_subject)
    return {
        "epsilon": epsilon,
        "delta": certificate["delta"],
        "region": region,
        "units": certificate["units"],
        **rows.pop(REGION),
        "confidence": _CONFIDENCE,
        "verdict": "not independent" if reused else verdict,
        "passed": not reused and verdict != "exceeds",
        "slices": sum(subject.slices for subject in subjects),
        "subjects_in_calibration": reused,
        "tissues": {name: {**row, "certified": name in certified} for name, row in rows.items()},
        "measures": measures,
        "untried": [name for name in names if name not in measures],
        "by_subject": sorted(by_subject, key=lambda row: -row["miss_rate"]),
    }


def _measure(
    calibration: Calibration, cases: Iterable[Case]
) -> tuple[str | None, dict[str, list[float]]]:
    """A subject's name, and its miss rate and length in the region and each tissue it has."""
    certificate = calibration.certificate
    region, units = certificate["region"], certificate["units"]
    name = None
    slices: dict[str, list[np.ndarray]] = defaultdict(list)
    for case in cases:
        name = None if case.subject is None else str(case.subject)
        lower, upper = apply(calibration, case)
        missed = (case.known_truth < lower) | (case.known_truth > upper)
        masks = part_masks(case, region, units, None)
        others = [part for part in certified_tissues(certificate) if part not in masks]
        for part, mask in (masks | tissue_masks(case, region, units, others)).items():
            counts = slice_counts(mask)
            lengths = by_slice(upper - lower).sum(axis=1, dtype=float, where=by_slice(mask))
            sums = np.stack([slice_counts(missed & mask), lengths], axis=1)
            slices[part] += list(sums[counts > 0] / counts[counts > 0, None])
    return name, {part: np.mean(rows, axis=0).tolist() for part, rows in slices.items() if rows}


def _measurements(calibration: Calibration, cases: Iterable[Case]) -> dict[str, list[float]]:
    """A subject's miss rate and length for each certified measurement that it tries."""
    certificate = calibration.certificate
    promises, found = certificate.get("measures", []), defaultdict(list)
    for case in cases if promises else ():
        for trial in trials(case, promises, certificate["region"], certificate["units"]):
            lower, upper = trial.readings.interval(promise := promises[trial.target])
            missed = (trial.truth < lower) | (trial.truth > upper)
            found[name_of(promise)].append([missed.mean(), np.mean(upper - lower, dtype=float)])
    return {name: np.mean(rows, axis=0).tolist() for name, rows in found.items()}


def _summary(pairs: Sequence[Sequence[float]], jointly: int) -> Misses:
    losses, lengths = np.transpose(pairs)
    tail = (1 - _CONFIDENCE) / 2 / jointly
    mean = float(losses.mean())
    low, high = lower_bound(losses, tail), upper_bound(losses, tail)
    return {
        "subjects": len(losses),
        "miss_rate": mean,
        "miss_rate_interval": [min(low, mean), max(high, mean)],
        "mean_length": float(lengths.mean()),
    }
