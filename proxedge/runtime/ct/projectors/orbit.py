"""Where the rays of a circular cone-beam scan go.

x runs right, y up, and z along the axis, growing with the detector's row. At angle t the source is
at S·(sin t, −cos t, 0). A point's depth along the central ray is U = S − x sin t + y cos t, and it
lands u = (x cos t + y sin t)/(U·cell) columns and v = z/(U·cell) rows from that ray.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from proxedge.runtime.linear.sparse import Sparse


@dataclass(frozen=True)
class Voxels:
    sides: tuple[int, ...]
    """Slices by rising z, then rows and columns as a picture shows them."""
    pixel_mm: float
    slice_mm: float
    centre_mm: float = 0.0

    @property
    def heights(self) -> np.ndarray:
        return self.centre_mm + self.slice_mm * (np.arange(self.sides[0]) - (self.sides[0] - 1) / 2)

    @property
    def ends(self) -> np.ndarray:
        """The heights of its lower and upper faces."""
        return self.centre_mm + self.slice_mm * self.sides[0] * np.array([-0.5, 0.5])

    @property
    def corner_mm(self) -> float:
        return self.pixel_mm * math.hypot(*self.sides[1:]) / 2

    def extended(self, below: int, above: int) -> "Voxels":
        sides = (self.sides[0] + below + above, *self.sides[1:])
        return replace(
            self, sides=sides, centre_mm=self.centre_mm + self.slice_mm * (above - below) / 2
        )

    def finer(self, times: int) -> "Voxels":
        sides = tuple(times * side for side in self.sides)
        return Voxels(sides, self.pixel_mm / times, self.slice_mm / times, self.centre_mm)


@dataclass(frozen=True)
class Panel:
    """A flat detector with square cells. The central ray meets it at (`centre_row`, `axis`)."""

    rows: int
    columns: int
    centre_row: float
    axis: float
    tilt_deg: float = 0.0
    """With k the tilt: column = axis + u cos k − v sin k, row = centre_row + v cos k + u sin k."""

    def offsets(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(v, u) of these places."""
        cos, sin = math.cos(math.radians(self.tilt_deg)), math.sin(math.radians(self.tilt_deg))
        down, across = row - self.centre_row, column - self.axis
        return down * cos - across * sin, across * cos + down * sin

    def places(self, v: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(row, column) of these offsets."""
        cos, sin = math.cos(math.radians(self.tilt_deg)), math.sin(math.radians(self.tilt_deg))
        return self.centre_row + v * cos + u * sin, self.axis + u * cos - v * sin

    @property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """(v, u) of every cell, each broadcasting to `[rows, columns]`."""
        return self.offsets(np.arange(self.rows)[:, None], np.arange(self.columns))

    @property
    def upright(self) -> "Panel":
        """The least panel with no tilt that covers this one, on the same lattice at its middle."""
        if not self.tilt_deg:
            return self
        v, u = self.offsets(np.array([[0], [self.rows - 1]]), np.array([0, self.columns - 1]))
        below, before = math.ceil(-v.min() - self.centre_row), math.ceil(-u.min() - self.axis)
        centre_row, axis = self.centre_row + below, self.axis + before
        rows, columns = math.ceil(v.max() + centre_row) + 1, math.ceil(u.max() + axis) + 1
        return Panel(rows, columns, centre_row, axis)

    def only(self, rows: range) -> "Panel":
        return replace(self, rows=len(rows), centre_row=self.centre_row - rows.start)

    def finer(self, times: int) -> "Panel":
        centre_row, axis = (times * x + (times - 1) / 2 for x in (self.centre_row, self.axis))
        return Panel(times * self.rows, times * self.columns, centre_row, axis, self.tilt_deg)

    def binned(self, times: int) -> "Panel":
        centre_row, axis = ((x - (times - 1) / 2) / times for x in (self.centre_row, self.axis))
        return Panel(self.rows // times, self.columns // times, centre_row, axis, self.tilt_deg)

    def read_from(self, other: "Panel") -> Sparse:
        """Cubic interpolation (Keys, 1981) of the other panel's picture, continued at its edges."""
        rows, columns = np.broadcast_arrays(*other.places(*self.cells))
        down, down_weights = _cubic(rows.ravel(), other.rows)
        across, across_weights = _cubic(columns.ravel(), other.columns)
        matrix = scipy.sparse.csr_array(
            (
                (down_weights[:, :, None] * across_weights[:, None]).ravel(),
                (down[:, :, None] * other.columns + across[:, None]).ravel(),
                16 * np.arange(rows.size + 1, dtype=np.int32),
            ),
            shape=(rows.size, other.rows * other.columns),
        )
        return Sparse(matrix, (other.rows, other.columns), rows.shape)


def _cubic(places: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    taps = np.floor(places).astype(np.int32)[:, None] + np.arange(-1, 3, dtype=np.int32)
    x = np.abs(taps - places[:, None]).astype(np.float32)
    weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    return taps.clip(0, length - 1), weights


@dataclass(frozen=True)
class Orbit:
    source_to_axis_mm: float
    cell: float
    """A cell's width over the distance from the source to the detector."""
    angles_deg: tuple[float, ...]
    panel: Panel
    rises_mm: tuple[float, ...] = ()
    """How far along z the source and the panel lie in each view, if they leave the plane z = 0."""

    @property
    def rise_range(self) -> np.ndarray:
        """The highest and the lowest, which take a lower and an upper face furthest out."""
        return np.array([max(self.rises_mm, default=0), min(self.rises_mm, default=0)], float)

    @property
    def pitch_mm(self) -> float:
        """The distance between neighbouring rays at the axis."""
        return self.cell * self.source_to_axis_mm

    @property
    def data_shape(self) -> tuple[int, int, int]:
        return self.panel.rows, len(self.angles_deg), self.panel.columns

    def depths(self, radius_mm: float) -> np.ndarray:
        """The least and the greatest depth within this distance of the axis."""
        return self.source_to_axis_mm + np.array([-radius_mm, radius_mm])

    def rows_through(self, voxels: Voxels) -> range:
        """The rows whose rays cross these voxels."""
        ends = voxels.ends - self.rise_range
        v = np.outer(ends, 1 / (self.cell * self.depths(voxels.corner_mm))).reshape(-1, 1)
        rows, _ = self.panel.places(v, np.array([0, self.panel.columns - 1]) - self.panel.axis)
        return range(
            max(math.floor(rows.min()), 0), min(math.ceil(rows.max()) + 1, self.panel.rows)
        )

    def margins(self, voxels: Voxels) -> tuple[int, int]:
        """How many more slices the rays cross, below and above these voxels."""
        v, _ = self.panel.cells
        reach = np.outer([v.min() - 0.5, v.max() + 0.5], self.cell * self.depths(voxels.corner_mm))
        lower, upper = voxels.ends - self.rise_range[::-1]
        beyond = (lower - reach.min(), reach.max() - upper)
        below, above = (max(math.ceil(mm / voxels.slice_mm), 0) for mm in beyond)
        return below, above

    def finer(self, times: int) -> "Orbit":
        return replace(self, cell=self.cell / times, panel=self.panel.finer(times))

    def binned(self, times: int) -> "Orbit":
        return replace(self, cell=self.cell * times, panel=self.panel.binned(times))
