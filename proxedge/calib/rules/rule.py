"""The rule that gives each pixel its group and its nested intervals, from what a new scan has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self, TypedDict

import numpy as np

from proxedge.calib.cases import Case
from proxedge.calib.plan import SHIFTS
from proxedge.calib.risk.shifts import Ends
from proxedge.calib.rules.features import arrays_needed
from proxedge.calib.rules.spreads import LearnedSpread, Spread, SpreadSettings, spread_from
from proxedge.errors import ProxedgeError

_BLOCK = 2**17
"""Pixels worked on at once: enough that threads seldom wait for the interpreter's lock."""


class RuleSettings(TypedDict):
    shift: str
    spread: SpreadSettings | None
    by: str
    thresholds: tuple[float, ...]


class View(NamedTuple):
    """All that a rule may know of some pixels, which lie along the last axis."""

    lower: np.ndarray
    upper: np.ndarray
    image: np.ndarray
    places: np.ndarray
    """Each pixel's group by position, or 0."""
    table: np.ndarray
    """What the spread takes."""

    def take(self, at: np.ndarray | slice) -> "View":
        return View(*(array[..., at] for array in self))

    def blocks(self) -> Iterator[tuple[slice, "View"]]:
        for start in range(0, len(self.lower), _BLOCK):
            yield (at := slice(start, start + _BLOCK)), self.take(at)


@dataclass(frozen=True, eq=False)
class Rule:
    """With "add", λ is added to the raw ends. With "scale", it multiplies the spread's sides."""

    shift: str = "add"
    spread: Spread | None = None
    by: str = "position"
    """What sorts pixels into groups: "position", "intensity" or "difficulty"."""
    thresholds: tuple[float, ...] = ()
    positions: np.ndarray | None = None
    """The group at each row and column. Without it, all positions are one group."""

    @property
    def count(self) -> int:
        return 1 + (len(self.thresholds) if self.positions is None else int(self.positions.max()))

    @property
    def needs(self) -> list[str]:
        """The optional arrays of a case that it cannot do without."""
        return arrays_needed(self.spread.features if isinstance(self.spread, LearnedSpread) else ())

    def view(self, case: Case, at: np.ndarray | slice) -> View:
        """The pixels at these flat positions."""
        lower, upper, image = (x.ravel()[at] for x in (case.lower, case.upper, case.reconstruction))
        places = np.zeros(len(lower), np.uint8)
        if self.positions is not None:
            require_size(case, self.positions.shape)
            places = np.broadcast_to(self.positions, case.lower.shape).ravel()[at]
        table = self.spread.table(case, at) if self.spread else np.empty((0, len(lower)), "f4")
        return View(lower, upper, image, places, table)

    def ends(self, view: View) -> Ends:
        sides = self.spread.sides(view.table) if self.spread else np.empty((2, 0))
        groups = view.places.astype(np.intp)
        if self.thresholds:
            above = self.sorted_by(view, sides) > np.array(self.thresholds, np.float32)[:, None]
            groups = above.sum(axis=0, dtype=np.uint8).astype(np.intp)
        if self.shift == "scale":
            return Ends(view.image, view.image, view.image, sides[0], sides[1], groups)
        ones = np.ones_like(view.lower)
        return Ends(view.lower, view.upper, (view.lower + view.upper) / 2, ones, ones, groups)

    def sorted_by(self, view: View, sides: np.ndarray) -> np.ndarray:
        """What the thresholds cut. Difficulty is the length, or the widening, that is predicted."""
        if self.by == "intensity":
            return view.image
        length = sides[0] + sides[1]
        return (
            length / view.table[-1] if self.shift == "scale" else length - view.upper + view.lower
        )

    def settings(self) -> RuleSettings:
        """All but `positions`, as JSON. No value here ever changes its meaning."""
        spread = self.spread.settings() if self.spread else None
        return {"shift": self.shift, "spread": spread, "by": self.by, "thresholds": self.thresholds}

    @classmethod
    def from_settings(cls, settings: RuleSettings, positions: np.ndarray | None) -> Self:
        shift, by = settings["shift"], settings["by"]
        if shift not in SHIFTS or by not in ("position", "intensity", "difficulty"):
            raise ValueError(f"unknown rule '{shift}' by '{by}'")
        spread = spread_from(settings["spread"])
        return cls(shift, spread, by, tuple(settings["thresholds"]), positions)


def require_size(case: Case, size: tuple[int, ...]) -> None:
    if case.lower.shape[-2:] != size:
        raise ProxedgeError(
            f"Groups by position need slices of one size, {size}, but some are "
            f"{case.lower.shape[-2:]}. Use results of that size, or set grouping to difficulty."
        )
