"""A gantry that flexes: small offsets of the source and the detector, which differ by view.

Each radiograph is resampled onto a detector that faces the axis from where its source really was.
What is left of the offsets is exact, and goes to the projectors: a source that is set off sideways
is one at another angle, and one that is set off along the axis takes its detector with it.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.projectors.orbit import Orbit
from proxedge.runtime.stack import Indices, Stack

_MOST_SHARE = 0.25  # of the detector's side
_SPLINE_REACH = 7  # rows further off weigh under 10⁻⁴
_CHUNK_VALUES, _FEWEST_ROWS = 2**23, 16


@dataclass(frozen=True)
class Flex:
    """It belongs to one scan, not to the recipe, so no fingerprint holds it."""

    offsets_mm: tuple[tuple[float, ...], ...]
    """For each view: the source's towards later columns and rows, and then the detector's."""

    @classmethod
    def of(cls, stated: Any, views: int) -> Self:
        with suppress(TypeError, ValueError):
            offsets = np.array(stated, float)
            if offsets.shape == (views, 4) and np.isfinite(offsets).all():
                return cls(tuple(map(tuple, offsets.tolist())))
        raise ProxedgeError(
            "The scan's source and detector offsets do not fit its views. Make the file again."
        )

    def every(self, step: int) -> Self:
        return replace(self, offsets_mm=self.offsets_mm[::step])

    def about(self, *, mean_column: bool, mean_row: bool) -> Self:
        """Counted from the detector's mean place, along either side of it."""
        offsets = np.array(self.offsets_mm)
        offsets -= offsets.mean(0) * [0, 0, mean_column, mean_row]
        return replace(self, offsets_mm=tuple(map(tuple, offsets.tolist())))

    def source_mm(self, tilt_deg: float) -> tuple[np.ndarray, np.ndarray]:
        """How far the source is set off sideways, and along the axis."""
        across, along, _, _ = np.transpose(self.offsets_mm)
        turned = (across + 1j * along) * np.exp(-1j * math.radians(tilt_deg))
        return turned.real, turned.imag


@dataclass(frozen=True)
class Steadying:
    """From the radiographs as they were taken to those of the `orbit`."""

    flex: Flex
    orbit: Orbit
    cell_mm: float

    def __post_init__(self) -> None:
        """Where an offset takes a ray off the detector, its edge is taken to go on."""
        offsets, panel = np.array(self.flex.offsets_mm), self.orbit.panel
        on_detector = np.abs(offsets[:, :2] - offsets[:, 2:]) / self.cell_mm
        cells = np.maximum(on_detector, np.abs(offsets[:, :2]) / self.orbit.pitch_mm).max(0)
        if (share := (cells / [panel.columns, panel.rows]).max()) > _MOST_SHARE:
            raise ProxedgeError(
                f"The scan's source and detector move by {share:.0%} of the detector's side from "
                f"view to view, over the limit of {_MOST_SHARE:.0%}. Check detector_mm, or align "
                "the radiographs first."
            )

    def places(self, view: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (row, column) at which the rays of these steady rows met the real detector."""
        panel, cell = self.orbit.panel, self.orbit.cell
        v, u = panel.offsets(rows[:, None], np.arange(panel.columns))
        turn = math.atan(self._sideways_mm[view] / self.orbit.source_to_axis_mm)
        cos, sin = math.cos(turn), math.sin(turn)
        depth = cos + sin * cell * u
        row, column = panel.places(v / depth, (cos * u - sin / cell) / depth)
        source, detector = np.reshape(self.flex.offsets_mm[view], (2, 2)) / self.cell_mm
        across, along = source - detector
        return row + along, column + across

    @cached_property
    def _sideways_mm(self) -> np.ndarray:
        return self.flex.source_mm(self.orbit.panel.tilt_deg)[0]

    @cached_property
    def _reach(self) -> int:
        ends = np.array([0, self.orbit.panel.rows - 1])
        moves = (
            self.places(view, ends)[0] - ends[:, None] for view in range(len(self._sideways_mm))
        )
        return math.ceil(max(np.abs(each).max() for each in moves)) + _SPLINE_REACH

    def rows_for(self, rows: Indices) -> list[int]:
        """The real rows from which these are interpolated."""
        around = np.add.outer(rows, np.arange(-self._reach, self._reach + 1))
        return np.unique(around.clip(0, self.orbit.panel.rows - 1)).tolist()

    def steadied(self, data: Stack, rows: Indices) -> Stack:
        """These rows, by cubic splines from line integrals of the `rows_for` them."""
        from scipy.ndimage import map_coordinates

        given, panel = self.rows_for(rows), self.orbit.panel

        def chunk(own: np.ndarray, views: Indices) -> np.ndarray:
            real = self.rows_for(own.tolist())
            held = np.asarray(data.part(np.searchsorted(given, real).tolist(), views))
            skipped = (own - np.searchsorted(real, own))[:, None]
            steady = np.empty((len(own), len(views), panel.columns), np.float32)
            for at, view in enumerate(views):
                row, column = self.places(view, own)
                places = [row.clip(0, panel.rows - 1) - skipped, column.clip(0, panel.columns - 1)]
                steady[:, at] = map_coordinates(held[:, at], places, mode="nearest")
            return steady

        def read(some: Indices, views: Indices) -> Iterator[np.ndarray]:
            own = np.take(rows, some)
            step = max(_CHUNK_VALUES // (len(views) * panel.columns), _FEWEST_ROWS)
            for first in range(0, len(own), step):
                yield from chunk(own[first : first + step], views)

        return Stack.read_by(read, (len(rows), *data.shape[1:]), splits=data.splits)
