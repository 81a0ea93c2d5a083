"""Measuring a result: each region's value, its interval, and which promise that has."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NotRequired

import numpy as np

from proxedge.calib.cases import Case
from proxedge.calib.measures.discs import disc_readings, pixels_across, stands_out
from proxedge.calib.measures.organs import labels_in, organ_readings, unlike_usual
from proxedge.calib.measures.promises import LESION_HU, Promise, Readings, Target, name_of
from proxedge.calib.regions import REGIONS, counted_pixels
from proxedge.errors import ProxedgeError

OUTSIDE, ANYWHERE, STANDS_OUT = range(3)
"""The kinds of place at which a disc can lie."""


class Measurement(Target):
    region: str
    at: NotRequired[list[int]]
    value: float
    lower: float | None
    upper: float | None
    """Neither, if nothing of this kind was certified."""
    covered: bool
    promise: str
    """What is promised of the interval, or why nothing is."""
    doubts: list[str]
    """Why the promise may not hold all the same."""


@dataclass(frozen=True)
class Measures:
    """All that measuring needs of a calibration."""

    promises: Sequence[Promise]
    epsilon: float
    region: str
    units: str | None

    @property
    def diameters(self) -> list[float]:
        return [each["diameter_mm"] for each in self.promises if each["kind"] == "disc"]

    def of_disc(self, diameter_mm: float) -> list[Promise]:
        return [x for x in self.promises if math.isclose(x.get("diameter_mm", 0), diameter_mm)]

    def disc_promise(self, diameter_mm: float, place: int) -> tuple[bool, str]:
        """Whether such a disc is covered, and what is promised or why nothing is."""
        kinds, rate = {x["kind"] for x in self.of_disc(diameter_mm)}, f"{100 * self.epsilon:.12g}%"
        where = REGIONS[self.region]
        if not kinds:
            sizes = ", ".join(f"{size:g}" for size in self.diameters)
            return False, (
                f"No disc of {diameter_mm:g} mm was "
                f"certified{f', only of {sizes} mm' if sizes else ''}. Calibrate with --disc "
                f"{diameter_mm:g}."
            )
        if place == OUTSIDE:
            return False, f"The disc's centre is not {where}, where discs were certified."
        anywhere = (
            f"The interval misses the true mean for at most {rate} of such discs placed at random "
            f"{where}"
        )
        if "lesion" in kinds:
            return True, (
                f"{anywhere}. The same holds for those centred on a round lesion of their size, "
                "of ±{} to ±{} HU, in soft tissue.".format(*LESION_HU)
            )
        if place == STANDS_OUT:
            return False, (
                "The disc stands out like a lesion, and only discs placed at random were "
                "certified. Calibrate with --lesions."
            )
        return True, f"{anywhere}. That says nothing of a spot chosen because it stands out."


@dataclass(frozen=True)
class DiscMaps:
    """`[rows, columns]`, for the disc about each pixel of a slice."""

    value: np.ndarray
    ends: tuple[np.ndarray, np.ndarray] | None
    place: np.ndarray


def disc_maps(measures: Measures, case: Case, index: int, diameter_mm: float) -> DiscMaps:
    """Where lesions were certified too, an interval holds both, so it keeps either promise."""
    readings = disc_readings(case, index, diameter_mm, measures.units)
    intervals = [readings.interval(promise) for promise in measures.of_disc(diameter_mm)]
    ends = None
    if intervals:
        lowers, uppers = zip(*intervals, strict=True)
        ends = np.min(lowers, axis=0), np.max(uppers, axis=0)
    one = case.part(slice(index, index + 1))
    place = np.where(counted_pixels(one, measures.region)[0], ANYWHERE, OUTSIDE)
    if measures.units == "HU":
        odd = stands_out(one.reconstruction[0], pixels_across(case, diameter_mm))
        place[odd & (place == ANYWHERE)] = STANDS_OUT
    return DiscMaps(readings.value, ends, place)


def measure_discs(
    measures: Measures, case: Case, centres: Iterable[Sequence[int]], diameter_mm: float
) -> list[Measurement]:
    found: list[Measurement] = []
    mapped, maps = None, None
    for centre in centres:
        index, row, column = at = _checked(centre, case.lower.shape)
        if maps is None or index != mapped:
            mapped, maps = index, disc_maps(measures, case, index, diameter_mm)
        covered, promise = measures.disc_promise(diameter_mm, maps.place[row, column])
        lower, upper = (float(x[row, column]) for x in maps.ends) if maps.ends else (None, None)
        found.append(
            {
                "region": f"{diameter_mm:g} mm disc at {index},{row},{column}",
                "kind": "disc",
                "diameter_mm": diameter_mm,
                "at": at,
                "value": float(maps.value[row, column]),
                "lower": lower,
                "upper": upper,
                "covered": covered,
                "promise": promise,
                "doubts": [],
            }
        )
    return found


def _checked(centre: Sequence[int], shape: tuple[int, ...]) -> list[int]:
    is_inside = len(centre) == 3 and all(x in range(n) for x, n in zip(centre, shape, strict=False))
    if not is_inside:
        raise ProxedgeError(
            f"{','.join(map(str, centre))} is no pixel of the result. Give SLICE,ROW,COLUMN in "
            f"whole numbers, from 0,0,0 to {','.join(str(n - 1) for n in shape)}."
        )
    return [int(x) for x in centre]


def measure_organs(measures: Measures, case: Case) -> list[Measurement]:
    """The mean of each of the case's labels, and each share that was certified for it."""
    found: list[Measurement] = []
    case = replace(case, truth=None)
    for label in labels_in(case):
        own = [promise for promise in measures.promises if promise.get("label") == label]
        mean = next((promise for promise in own if promise["kind"] == "organ mean"), None)
        rows = (
            [] if mean else [_organ(measures, case, {"kind": "organ mean", "label": label}, None)]
        )
        for promise in own:
            target: Target = {"kind": promise["kind"], "label": label}
            if "range" in promise:
                target["range"] = promise["range"]
            rows.append(_organ(measures, case, target, promise))
        if mean:
            _check_organ(rows, organ_readings(case, label, None, measures.units), mean)
        found += rows
    return found


def _check_organ(rows: list[Measurement], organ: Readings | None, mean: Promise) -> None:
    """Tools number their labels differently, so a number alone does not show which organ it is."""
    assert organ is not None
    for row in rows:
        if "usual_mean" not in mean:
            row["doubts"].append(
                "The calibration does not say what its organs were like, so it cannot be checked "
                "that the label is the same organ. Calibrate again, so that it is recorded."
            )
        elif differences := unlike_usual(organ, mean):
            row["covered"] = False
            row["promise"] = (
                f"Label {mean['label']} is unlike every one that was calibrated on: {differences}. "
                "Check that its number means the same organ."
            )


def _organ(measures: Measures, case: Case, target: Target, promise: Promise | None) -> Measurement:
    label = target["label"]
    readings = organ_readings(case, label, target.get("range"), measures.units)
    assert readings is not None
    lower, upper = (float(x[0]) for x in readings.interval(promise)) if promise else (None, None)
    text = (
        f"The interval misses the true value in at most {100 * measures.epsilon:.12g}% of "
        f"subjects, if label {label} is the same organ, drawn as for the calibration."
        if promise
        else f"Label {label} was not certified. Calibrate on enough whole volumes that have it."
    )
    return {
        "region": name_of(target),
        **target,
        "value": float(readings.value[0]),
        "lower": lower,
        "upper": upper,
        "covered": promise is not None,
        "promise": text,
        "doubts": [],
    }
