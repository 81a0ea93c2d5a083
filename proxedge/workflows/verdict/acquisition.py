"""Whether a scan was acquired as the calibration's were, going by its tags and by its noise.

Settings, such as the kernel, must be among the calibration's. Quantities, such as the dose, must
lie within their usual range, and also within that expected of such a patient and such tags. That
finds a lower dose whose files kept the routine dose's tags.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from proxedge.calib.certificate import Acquisitions
from proxedge.calib.ranges import expected_range, usual_range
from proxedge.runtime.records import Record, corrections_of


@dataclass(frozen=True)
class _Quantity:
    words: str
    unit: str
    tolerance: float
    """The share by which it may differ, even if all the calibration's scans had one value."""
    follows: tuple[str, ...] = ()
    """What it rises or falls with in ordinary scans."""
    tail: float = 0.0
    """The share of ordinary scans that may be given up on each side, for a narrower range."""


_SETTINGS = {
    "maker": "maker",
    "model": "scanner model",
    "kv": "kV",
    "kernel": "kernel",
    "thickness_mm": "slice thickness",
    "image_type": "image type",
    "body_part": "body part",
    "field_t": "field strength",
    "sequence": "sequence",
}
_QUANTITIES = {
    "pixel_mm": _Quantity("pixel size", " mm", 0.1),
    "pitch": _Quantity("pitch", "", 0.03),
    "exposure_mas": _Quantity("exposure", " mAs", 0.2, ("size",)),
    "ctdi_vol_mgy": _Quantity("CTDIvol", " mGy", 0.2, ("size",)),
    "noise": _Quantity("measured noise", "", 0.1, ("size", "pixel_mm", "dose")),
    "finest_noise": _Quantity("finest noise", "", 0.1, ("size", "pixel_mm", "dose"), 0.01),
    "sharpness": _Quantity("noise's sharpness", "", 0.05, ("pixel_mm", "noise")),
    "grain": _Quantity("noise's grain", "", 0.05, ("pixel_mm", "noise")),
}
_MEASURED = ("noise", "finest_noise", "sharpness", "grain", "size")
_RARE = 0.05


@dataclass(frozen=True)
class Findings:
    differences: list[str]
    """Each means that the scan is not covered."""
    doubts: list[str]


def acquisitions_of(records: Sequence[Record]) -> Acquisitions:
    """What a calibration keeps of its results. It owes nothing to their order."""
    stated = [_stated(record) for record in records]
    settings = {name: Counter(x[name] for x in stated if name in x) for name in _SETTINGS}
    rows = sorted(map(_quantities, records), key=lambda row: sorted(row.items()))
    names = sorted({name for row in rows for name in row})
    return {
        "settings": {name: dict(sorted(seen.items())) for name, seen in settings.items() if seen},
        "quantities": {name: [row.get(name) for row in rows] for name in names},
        "slices": int(np.median([len(record.get("slices", ())) or 1 for record in records])),
        "scatter": {name: _scatter(records, name) for name in _MEASURED if name in names},
        "corrected": dict(
            sorted(Counter(x for one in records for x in corrections_of(one)).items())
        ),
    }


def compare(calibrated: Acquisitions | None, record: Record) -> Findings:
    if calibrated is None:
        return Findings([], [_without_facts(record)])
    stated, own = _stated(record), _quantities(record)
    differences, doubts = [], []
    for name, seen in calibrated["settings"].items():
        if name not in stated:
            continue
        words = f"its {_SETTINGS[name]} is {stated[name]}"
        if stated[name] not in seen:
            differences.append(f"{words}, not {' or '.join(seen)}")
        elif seen[stated[name]] < _RARE * sum(seen.values()):
            doubts.append(f"Hardly any calibration scan was like this one: {words}.")
    for name in _QUANTITIES:
        if name in own and name in calibrated["quantities"]:
            differences += _out_of_range(name, own, calibrated, _slices(record))
    known = {*stated, *own}
    kept = {*calibrated["settings"], *calibrated["quantities"]}
    if words := _listed(kept - known):
        doubts.append(f"The scan does not show its {words}, so that cannot be checked.")
    if words := _listed(known - kept):
        doubts.append(
            f"The calibration's scans did not show their {words}, so that cannot be checked."
        )
    return Findings(differences, doubts)


def _without_facts(record: Record) -> str:
    words = _listed({*_stated(record), *_quantities(record)} - {"pixel_mm"}) or "acquisition"
    return (
        f"The calibration does not say how its scans were acquired, so this scan's {words} cannot "
        "be checked. Calibrate again, so that it is recorded."
    )


def _listed(names: set[str]) -> str:
    words = {**_SETTINGS, **{name: each.words for name, each in _QUANTITIES.items()}}
    names = names - {"finest_noise", "sharpness", "grain"}  # they are measured with the noise
    *most, last = [text for name, text in words.items() if name in names] or [""]
    return f"{', '.join(most)} and {last}" if most else last


def _stated(record: Record) -> dict[str, str]:
    stated = record.get("notes", {}).get("acquisition", {})
    return {name: stated[name] for name in _SETTINGS if name in stated}


def _measured(record: Record, name: str) -> list[float]:
    """Of each slice. Raw data that were simulated have just the noise that their physics states."""
    kind = record.get("protocol", {}).get("scanner", {}).get("kind")
    if record.get("origin") == "simulated" and kind != "ct-image":
        return []
    values = (entry.get("measured", {}).get(name) for entry in record.get("slices", ()))
    return [value for value in values if isinstance(value, float) and value > 0]


def _slices(record: Record) -> int:
    return max(len(_measured(record, "noise")), 1)


def _quantities(record: Record) -> dict[str, float]:
    found = {"pixel_mm": record.get("pixel_mm"), **record.get("notes", {}).get("acquisition", {})}
    for name in _MEASURED:
        if values := _measured(record, name):
            found[name] = np.median(values)
    names = (*_QUANTITIES, "size")
    return {name: float(f"{found[name]:.5g}") for name in names if found.get(name)}


def _scatter(records: Sequence[Record], name: str) -> float:
    """The standard deviation of its logarithm from one slice of a scan to another."""
    logs = [np.log(_measured(record, name)) for record in records]
    variances = sorted(float(each.var(ddof=1)) for each in logs if len(each) > 1)
    return round(math.sqrt(np.mean(variances)), 5) if variances else 0.0


def _out_of_range(
    name: str, own: dict[str, float], calibrated: Acquisitions, slices: int
) -> Iterator[str]:
    quantity, table = _QUANTITIES[name], calibrated["quantities"]
    # Fewer slices than the calibration's scans had give a less steady value.
    unsteady = math.sqrt(max(1 / slices - 1 / calibrated["slices"], 0))
    slack = 2 * calibrated["scatter"].get(name, 0) * unsteady
    logs = {key: np.log(np.array(values, float)) for key, values in table.items()}
    has = np.isfinite(logs[name])
    values, margin = logs[name][has], math.log1p(quantity.tolerance)
    usable = [key for key in own if key in logs and np.isfinite(logs[key][has]).all()]
    dose = next((key for key in ("ctdi_vol_mgy", "exposure_mas") if key in usable), None)
    terms = [
        key
        for key in usable
        if key in quantity.follows or (key == dose and "dose" in quantity.follows)
    ]
    ranges = {"the calibration covers": usual_range(values, margin)}
    if terms:
        covariates = np.stack([logs[key][has] for key in terms], axis=1)
        mine = np.log([own[key] for key in terms])
        ranges["such a scan should have"] = expected_range(
            values, covariates, mine, margin, quantity.tail
        )
    for basis, (low, high) in ranges.items():
        low, high = math.exp(low - slack), math.exp(high + slack)
        if not low <= own[name] <= high:
            yield (
                f"its {quantity.words} is {own[name]:.3g}{quantity.unit}, where {basis} "
                f"{low:.3g} to {high:.3g}"
            )
            return
