"""The measurements of one subject on which a promise is tried."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from proxedge.calib.cases import Case
from proxedge.calib.measures.discs import disc_readings
from proxedge.calib.measures.organs import organ_readings
from proxedge.calib.measures.promises import Readings, Target
from proxedge.calib.regions import counted_pixels


@dataclass(frozen=True)
class Trial:
    """A subject's loss is the mean, over its trials, of the share of readings that are missed."""

    target: int
    """Its place among the targets."""
    readings: Readings
    truth: np.ndarray


def trials(
    case: Case, targets: Sequence[Target], region: str, units: str | None
) -> Iterator[Trial]:
    """One for each slice and disc, and one for each organ. A case with inserted lesions tries the
    promises about lesions, and no other."""
    if case.only_tissue is not None:
        return
    for place, readings in _readings(case, targets, region, units):
        if readings is not None and readings.truth is not None and readings.value.size:
            yield Trial(place, readings, readings.truth)


def _readings(
    case: Case, targets: Sequence[Target], region: str, units: str | None
) -> Iterator[tuple[int, Readings | None]]:
    has_discs = any(target["kind"] == "disc" for target in targets)
    centres = counted_pixels(case, region) if has_discs and case.lesions is None else ()
    for place, target in enumerate(targets):
        if (target["kind"] == "lesion") != (case.lesions is not None):
            continue
        if case.lesions is not None:
            own = case.lesions[np.isclose(case.lesions[:, 3], target["diameter_mm"]), :3].astype(
                int
            )
            for index in np.unique(own[:, 0]):
                at = tuple(own[own[:, 0] == index, 1:].T)
                yield place, disc_readings(case, index, target["diameter_mm"], units).take(at)
        elif target["kind"] == "disc":
            for index, mask in enumerate(centres):
                yield place, disc_readings(case, index, target["diameter_mm"], units).take(mask)
        else:
            yield place, organ_readings(case, target["label"], target.get("range"), units)
