"""The path of a helical scan's source, and the detector that faces it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxedge.errors import ProxedgeError

_MOST_SPOTS = 4
_FEWEST_VIEWS = 8


@dataclass(frozen=True, eq=False)
class Helix:
    """At the angle t the source is at (R sin t, −R cos t, z). Each array has a value a view."""

    angles_deg: np.ndarray
    source_z_mm: np.ndarray
    focal_shifts: np.ndarray | None = None
    """`[views, 3]`: how far a flying focal spot lies from there, in degrees, and in mm outwards and
    along z. The detector does not follow it."""
    air_profile: np.ndarray | None = None
    """The beam's strength in each column, in any unit."""
    photons: np.ndarray | None = None
    """What multiplies `air_profile` to give the photons of each view's rays through air."""
    mirrored: bool = False
    """Whether the images' x runs against this one."""

    @classmethod
    def even(cls, views: int, a_turn: int, feed_mm: float, centre_mm: float = 0.0) -> "Helix":
        """From the angle 0, with the middle of its path at `centre_mm`."""
        turns = np.arange(views) / a_turn
        return cls(360 * turns, centre_mm + feed_mm * (turns - turns.mean()))

    @cached_property
    def angles(self) -> np.ndarray:
        """In radians, counting whole turns."""
        return np.unwrap(np.radians(self.angles_deg))

    @property
    def step(self) -> float:
        """The angle from one view to the next, which is negative if it turns backwards."""
        return float(self.angles[-1] - self.angles[0]) / (len(self.angles) - 1)

    @property
    def feed_mm(self) -> float:
        """How far the table moves in a turn."""
        return float(2 * np.pi * np.ptp(self.source_z_mm[[0, -1]]) / np.ptp(self.angles))

    @cached_property
    def spots(self) -> np.ndarray:
        """The shifts, `[spots, 3]`, that the focal spot takes in turn from the first view on."""
        if (shifts := self.focal_shifts) is None:
            return np.zeros((1, 3))
        for count in range(1, _MOST_SPOTS + 1):
            each = [shifts[first::count] for first in range(count)]
            if all((np.ptp(own, axis=0) < [0.005, 0.25, 0.05]).all() for own in each):
                return np.array([own.mean(0) for own in each])
        raise ProxedgeError(
            f"The flying focal spot does not cycle regularly through {_MOST_SPOTS} or fewer "
            "positions, so views are missing or out of order. Copy the scan again."
        )

    @property
    def views_a_turn(self) -> int:
        """Of each focal spot."""
        return round(2 * np.pi / abs(self.step) / len(self.spots))

    def check(self, views: int) -> None:
        """Refuse a path that is not an even helix, of so many views."""
        for name in ("angles_deg", "source_z_mm"):
            if (count := len(getattr(self, name))) != views:
                raise ProxedgeError(
                    f"There are {count} values of {name} for {views} views. Save the sinogram as "
                    "[rows, views, detectors], with one value for each view."
                )
        if (span := np.degrees(np.ptp(self.angles))) < 180 or views < _FEWEST_VIEWS:
            raise ProxedgeError(
                f"The scan's {views} view(s) span {span:.3g}°, and a slice needs about a turn. "
                "Give the whole scan, with its angles in degrees."
            )
        uneven = abs(self.angles - _evened(self.angles)) / abs(self.step)
        if uneven.max() > 0.25:
            at = abs(np.diff(self.angles) - self.step).argmax()
            raise ProxedgeError(
                f"The views are not evenly spaced: {self.angles_deg[at]:.6g}° is followed by "
                f"{self.angles_deg[at + 1]:.6g}°. Some are missing or out of order. Copy the scan "
                "again."
            )
        if not self.feed_mm:
            raise ProxedgeError(
                "The table does not move, so the scan is not helical. Leave source_z_mm out of it, "
                'and set kind = "ct-fan" or "ct-cone".'
            )
        off = abs(self.source_z_mm - _evened(self.source_z_mm)).max()
        if off > 0.03 * self.feed_mm:
            raise ProxedgeError(
                f"The table strays {off:.2g} mm from an even speed, and a variable pitch is not "
                "supported. Keep only the views in which it moves evenly."
            )

    def within(self, z_mm: float, reach_mm: float) -> range:
        """The views whose source is so near to this height."""
        first, last = self.source_z_mm[[0, -1]]
        ends = (z_mm + np.array([-reach_mm, reach_mm]) - first) / (last - first)
        low, high = np.sort(ends) * (len(self.source_z_mm) - 1)
        return range(max(math.floor(low), 0), min(math.ceil(high) + 1, len(self.source_z_mm)))


def _evened(values: np.ndarray) -> np.ndarray:
    return np.linspace(values[0], values[-1], len(values))


@dataclass(frozen=True, eq=False)
class Rays:
    """Where one focal spot's rays go, seen along the axis. Each array has a value a column."""

    angles: np.ndarray
    """γ. At the angle t the ray is the line x cos(t − γ) + y sin(t − γ) = s."""
    offsets_mm: np.ndarray
    """s."""
    middles_mm: np.ndarray
    """From the source to where the ray is nearest to the axis."""
    lengths_mm: np.ndarray
    """From the source to the detector."""


@dataclass(frozen=True)
class Gantry:
    source_to_axis_mm: float
    source_to_detector_mm: float
    curved: bool
    columns: int
    detector_mm: float
    axis: float
    rows: int
    row_mm: float
    centre_row: float

    @property
    def row_at_axis_mm(self) -> float:
        return self.row_mm * self.source_to_axis_mm / self.source_to_detector_mm

    @property
    def collimation_mm(self) -> float:
        return self.rows * self.row_at_axis_mm

    @property
    def heights_mm(self) -> np.ndarray:
        """Of each row above the source."""
        return (np.arange(self.rows) - self.centre_row) * self.row_mm

    @property
    def cone_deg(self) -> float:
        """Twice the steepest ray's slope."""
        top = abs(self.heights_mm).max() + self.row_mm / 2
        return 2 * math.degrees(math.atan(top / self.source_to_detector_mm))

    def rays(self, turn_deg: float = 0.0, outward_mm: float = 0.0) -> Rays:
        """From a focal spot that is shifted so far."""
        near, far = self.source_to_axis_mm, self.source_to_detector_mm
        along = (np.arange(self.columns) - self.axis) * self.detector_mm
        cells = far * np.exp(1j * along / far) if self.curved else far + 1j * along  # y + ix
        source = -(near + outward_mm) * np.exp(-1j * math.radians(turn_deg))
        paths = cells - near - source
        seen = -source * np.exp(-1j * np.angle(paths))
        return Rays(np.angle(paths), -seen.imag, seen.real, abs(paths))
