"""Checking a calibration on subjects whose truth is known."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from proxedge.calib.bounds import upper_bound
from proxedge.calib.calibration import Calibration, apply
from proxedge.calib.cases import Case
from proxedge.calib.regions import REGIONS, counted_pixels, ct_tissues, pixel_weights
from proxedge.calib.subjects import shuffled_subjects
from proxedge.errors import ProxedgeError

_CONFIDENCE = 0.9
_REGION = "region"


def audit(calibration: Calibration, cases: Sequence[Case]) -> dict[str, Any]:
    """The miss rate and mean length of the calibrated intervals, ready for JSON.

    Both are averaged as the loss is: over a slice's region, a subject's slices, then subjects.
    `miss_rate_interval` is a two-sided 90% WSR interval for the true risk. The `verdict` is
    "within" if it lies at or below ε, "exceeds" if above, and otherwise "inconclusive"; it is
    "not independent" if a subject shares a true slice with the calibration set.
    """
    certificate = calibration.certificate
    region, epsilon = certificate["region"], certificate["epsilon"]
    subjects = shuffled_subjects(cases, region, seed=0)
    if not subjects:
        raise ProxedgeError(
            f"No slice has a pixel {REGIONS[region]}, so there is nothing to audit. Give others."
        )
    by_subject: list[dict[str, Any]] = []
    tissues = defaultdict(list)
    for subject in subjects:
        name, figures = _measure(calibration, subject.read(cases))
        miss_rate, length = figures.pop(_REGION)
        by_subject.append(
            {
                "subject": name,
                "slices": subject.slices,
                "miss_rate": miss_rate,
                "mean_length": length,
                "in_calibration": not calibration.seen.isdisjoint(subject.digests),
            }
        )
        for tissue, pair in figures.items():
            tissues[tissue].append(pair)
    overall = _summary([(row["miss_rate"], row["mean_length"]) for row in by_subject])
    low, high = overall["miss_rate_interval"]
    reused = sum(row["in_calibration"] for row in by_subject)
    verdict = "exceeds" if low > epsilon else "within" if high <= epsilon else "inconclusive"
    return {
        **{key: certificate[key] for key in ("epsilon", "delta", "region", "units")},
        **overall,
        "confidence": _CONFIDENCE,
        "verdict": "not independent" if reused else verdict,
        "slices": sum(subject.slices for subject in subjects),
        "subjects_in_calibration": reused,
        "tissues": {tissue: _summary(tissues[tissue]) for tissue in sorted(tissues)},
        "by_subject": sorted(by_subject, key=lambda row: -row["miss_rate"]),
    }


def _measure(
    calibration: Calibration, cases: Iterable[Case]
) -> tuple[str | None, dict[str, list[float]]]:
    """A subject's name, and its miss rate and length in the region and each tissue it has."""
    region = calibration.certificate["region"]
    name = None
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for case in cases:
        name = None if case.subject is None else str(case.subject)
        lower, upper = apply(calibration, case)
        missed = (case.known_truth < lower) | (case.known_truth > upper)
        masks = {_REGION: counted_pixels(case, region)}
        if calibration.certificate["units"] == "HU":
            masks |= ct_tissues(case, region)
        for part, mask in masks.items():
            weights = pixel_weights(mask)
            lengths = upper[mask] - lower[mask]
            sums[part] += (weights * missed[mask]).sum(), (weights * lengths).sum(), weights.sum()
    return name, {part: (row[:2] / row[2]).tolist() for part, row in sums.items() if row[2]}


def _summary(pairs: Sequence[Sequence[float]]) -> dict[str, Any]:
    losses, lengths = np.transpose(pairs)
    tail = (1 - _CONFIDENCE) / 2
    mean = float(losses.mean())
    low, high = 1 - upper_bound(1 - losses, tail), upper_bound(losses, tail)
    return {
        "subjects": len(losses),
        "miss_rate": mean,
        "miss_rate_interval": [min(low, mean), max(high, mean)],
        "mean_length": float(lengths.mean()),
    }
