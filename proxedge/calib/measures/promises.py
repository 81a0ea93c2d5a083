"""What is promised of one kind of measurement, and the intervals that keep that promise."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NotRequired, TypeAlias, TypedDict

import numpy as np

from proxedge.calib.risk.shifts import Ends
from proxedge.errors import ProxedgeError

Kind: TypeAlias = Literal["disc", "lesion", "organ mean", "organ share"]

LESION_HU = (30, 200)
"""The contrasts of inserted lesions, of either sign."""
LESION_SIZES = (0.9, 1.1)
"""Their diameters, as multiples of the disc's."""


class Target(TypedDict):
    """A disc anywhere in the region, a disc on a lesion, or a labelled organ."""

    kind: Kind
    diameter_mm: NotRequired[float]
    label: NotRequired[int]
    range: NotRequired[list[float]]


class Promise(Target):
    weights: dict[str, float]
    """An interval's sides are `shift` times this weighted sum of `Readings.sides`."""
    shift: float
    delta: float | None
    """Its share of the calibration's δ. Promises with one shift have one share between them."""
    subjects: int
    miss_rate: float
    mean_length: float
    usual_mean: NotRequired[list[float]]
    usual_area: NotRequired[list[float]]
    """Of an organ's mean: the ranges within which a new organ is like those calibrated on."""


@dataclass(frozen=True)
class Readings:
    """Some measurements, each an entry of these arrays."""

    value: np.ndarray
    sides: Mapping[str, np.ndarray]
    """Sizes, never negative, from which the distances down and up are made: `[2, ...]` each.
    A stored promise names them, so no name ever changes its meaning."""
    truth: np.ndarray | None = None
    area: float = 0
    """An organ's mean cross-section, in mm² or, where their size is unknown, in pixels."""

    def take(self, at: np.ndarray | tuple[np.ndarray, ...]) -> "Readings":
        sides = {name: np.stack([down[at], up[at]]) for name, (down, up) in self.sides.items()}
        return Readings(self.value[at], sides, None if self.truth is None else self.truth[at])

    def ends(self, weights: Mapping[str, float]) -> Ends:
        total = sum(np.float32(weight) * self.sides[name] for name, weight in weights.items())
        down, up = np.maximum(total, np.float32(1e-30))
        return Ends(self.value, self.value, self.value, down, up, np.zeros(down.shape, np.intp))

    def interval(self, promise: Promise) -> tuple[np.ndarray, np.ndarray]:
        if not promise["weights"].keys() <= self.sides.keys():
            raise ProxedgeError(
                "The calibration sets a disc's interval from the arrays 'direct' and 'misfit', "
                "which this result lacks. Reconstruct it again."
            )
        lower, upper = self.ends(promise["weights"]).at(np.array(promise["shift"], np.float32))
        if promise["kind"] == "organ share":
            return lower.clip(0, 1), upper.clip(0, 1)
        return lower, upper


def both(size: np.ndarray) -> np.ndarray:
    """A size that widens both sides alike."""
    return np.stack([size, size], dtype=np.float32)


def toward(signed: np.ndarray) -> np.ndarray:
    """A size that widens the side to which its sign points."""
    return np.maximum(np.stack([-signed, signed], dtype=np.float32), 0)


def name_of(target: Target) -> str:
    """
    >>> name_of({"kind": "organ share", "label": 3, "range": [-190, -30]})
    'share of label 3 from -190 to -30 HU'
    """
    match target["kind"]:
        case "disc":
            return f"mean of a {target['diameter_mm']:g} mm disc"
        case "lesion":
            return f"mean of a {target['diameter_mm']:g} mm lesion"
        case "organ mean":
            return f"mean of label {target['label']}"
        case "organ share":
            return "share of label {} from {:g} to {:g} HU".format(
                target["label"], *target["range"]
            )
