"""Cone-beam line integrals, as two sparse products for each view.

On an upright flat detector, a point's row depends only on its z and its depth. So the first product
sums each slice along each column's fan ray (Joseph, 1982), in bins of depth. The second, which all
views share, takes (depth bin, z) to the rows. Bins are so narrow that a ray rises by under a slice
across one. Where the source rises and falls, each view has a second product of its own.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft
from scipy.sparse import csr_array

from proxedge.calib.threads import in_order
from proxedge.runtime.ct.projectors.orbit import Orbit, Voxels
from proxedge.runtime.engine.arrays import concatenate
from proxedge.runtime.engine.tracing import Tensor
from proxedge.runtime.linear.primitives import Linear, Parts
from proxedge.runtime.linear.sparse import Sparse

_CHUNK_VALUES = 2**24  # what the first product gives for a chunk of views, or gathers if traced
_KEPT_ENTRIES = 2**25  # larger tables are made anew for each product
_CACHED_VALUES = 2**18  # so many values at a time are transposed within the cache
MOST_TRACED_ENTRIES = 2**26


class ConeTables:
    def __init__(self, orbit: Orbit, voxels: Voxels, gain: float) -> None:
        self.orbit, self.voxels, self.panel = orbit, voxels, orbit.panel.upright
        v, u = self.panel.cells
        self.slopes, self.tangents = orbit.cell * v[:, 0], orbit.cell * u[0]
        self.near, far = orbit.depths(voxels.corner_mm)
        rise = np.abs(self.slopes).max() * (far - self.near)
        self.bins = max(math.ceil(rise / voxels.slice_mm), 1)
        self.bin_mm = (far - self.near) / self.bins
        self.subrays = max(math.ceil(orbit.pitch_mm / voxels.pixel_mm - 0.25), 1)
        lengths = np.sqrt(1 + self.slopes[:, None] ** 2 + self.tangents**2)
        self.lengths = (gain * lengths).astype(np.float32)
        self.tilt = orbit.panel.read_from(self.panel) if orbit.panel.tilt_deg else None
        self.view_entries = 2 * self.subrays * self.panel.columns * max(voxels.sides[1:])
        """The most entries that one view's table has."""
        self.entries = self.view_entries * len(orbit.angles_deg)
        self._kept: dict[range, csr_array] = {}

    def chunks(self, values_a_view: int) -> list[range]:
        views, size = len(self.orbit.angles_deg), max(_CHUNK_VALUES // values_a_view, 1)
        return [range(first, min(first + size, views)) for first in range(0, views, size)]

    def fans(self, views: range) -> csr_array:
        """From pixels to (view, column, depth bin)."""
        if views in self._kept:
            return self._kept[views]
        weights, pixels, counts = zip(
            *(self._fan(self.orbit.angles_deg[i]) for i in views), strict=True
        )
        starts = np.cumsum(np.concatenate([[0], *counts]), dtype=np.int32)
        shape = (len(starts) - 1, math.prod(self.voxels.sides[1:]))
        table = csr_array((np.concatenate(weights), np.concatenate(pixels), starts), shape=shape)
        if self.entries <= _KEPT_ENTRIES:
            self._kept[views] = table
        return table

    def _fan(self, angle_deg: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One view's weights and pixels, by column and rising depth, and how many each bin has.

        A ray steps by pixels along the axis that it is nearest to, and interpolates across.
        Arrays are `[columns, steps, subrays]`, and pairs are (image row, image column).
        """
        cos, sin = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
        sides, pixel_mm = np.array(self.voxels.sides[1:]), self.voxels.pixel_mm
        apart = self.orbit.cell * ((np.arange(self.subrays) + 0.5) / self.subrays - 0.5)
        tangents = self.tangents[:, None, None] + apart
        source = (sides - 1) / 2 + np.array([cos, sin]) * self.orbit.source_to_axis_mm / pixel_mm
        heading = np.stack([-cos - tangents * sin, tangents * cos - sin]) / pixel_mm
        middle = heading.mean(3, keepdims=True)
        main = (np.abs(middle[1]) > np.abs(middle[0])).astype(int)
        along, across = (np.where(main, heading[1 - i], heading[i]).astype("f4") for i in (0, 1))

        steps = np.arange(sides.max(), dtype=np.int32)[:, None]
        steps = np.where(along[..., :1] > 0, steps, steps[::-1])
        depths = (steps.astype("f4") - source[main].astype("f4")) / along
        crossings = source[1 - main].astype("f4") + depths * across
        lower = np.floor(crossings)
        taps = lower.astype(np.int32)[..., None] + np.arange(2, dtype=np.int32)
        share = (crossings - lower) / (self.subrays * np.abs(along))
        weights = np.stack([1 / (self.subrays * np.abs(along)) - share, share], -1)

        strides = np.array([sides[1], 1], np.int32)
        pixels = (steps * strides[main])[..., None] + taps * strides[1 - main][..., None]
        inside = (
            (taps >= 0) & (taps < sides[1 - main][..., None]) & (steps < sides[main])[..., None]
        )
        bins = ((depths[..., 0] - self.near) / self.bin_mm).astype(int).clip(0, self.bins - 1)
        bins += self.bins * np.arange(len(bins))[:, None]
        counts = np.bincount(bins.ravel(), inside.sum((2, 3)).ravel(), self.bins * len(bins))
        return weights[inside], pixels[inside], counts.astype(np.int32)

    @cached_property
    def to_rows(self) -> csr_array:
        return self._to_rows(0)

    def _to_rows(self, rise_mm: float) -> csr_array:
        """From (depth bin, z) to rows: linear interpolation, widened to a row's height."""
        slices, slice_mm = self.voxels.sides[0], self.voxels.slice_mm
        depths = (self.near + self.bin_mm * (np.arange(self.bins) + 0.5))[:, None]
        places = (self.slopes[:, None, None] * depths + rise_mm - self.voxels.heights[0]) / slice_mm
        widths = np.maximum(self.orbit.cell * depths / slice_mm, 1)
        reach = math.ceil(widths.max())
        taps = np.floor(places).astype(int) + np.arange(1 - reach, reach + 1)
        weights = np.maximum(1 - np.abs(taps - places) / widths, 0)
        weights /= weights.sum(2, keepdims=True)
        rows, bins, _ = inside = np.nonzero((weights > 0) & (taps >= 0) & (taps < slices))
        entries = (rows.astype(np.int32), (bins * slices + taps[inside]).astype(np.int32))
        shape = (self.panel.rows, self.bins * slices)
        return csr_array((weights[inside].astype(np.float32), entries), shape=shape)

    def _blocks(self, views: range) -> Iterator[tuple[slice, csr_array]]:
        """Some of these views' (view, column), and their table to the rows."""
        size, columns = max(_CACHED_VALUES // self.to_rows.shape[1], 8), self.panel.columns
        rises = self.orbit.rises_mm[views.start : views.stop]
        tables, rays = (
            (map(self._to_rows, rises), columns)
            if rises
            else ([self.to_rows], len(views) * columns)
        )
        for index, table in enumerate(tables):
            for first in range(index * rays, (index + 1) * rays, size):
                yield slice(first, min(first + size, (index + 1) * rays)), table

    def project(self, columns: np.ndarray, views: range) -> np.ndarray:
        """`[rows, views, columns]` from the volume as `[pixels, z]`."""
        binned = (self.fans(views) @ columns).reshape(-1, self.to_rows.shape[1])
        parts = [to_rows @ binned[rays].T for rays, to_rows in self._blocks(views)]
        pictures = np.hstack(parts).reshape(self.panel.rows, len(views), -1).swapaxes(0, 1)
        pictures = pictures * self.lengths
        return (self.tilt(pictures) if self.tilt else pictures).swapaxes(0, 1)

    def spread(self, data: np.ndarray, views: range) -> np.ndarray:
        """The adjoint of `project`, of these views of all the data."""
        pictures = data[:, views.start : views.stop].swapaxes(0, 1)
        pictures = (self.tilt.adjoint(pictures) if self.tilt else pictures) * self.lengths
        rows = pictures.swapaxes(0, 1).reshape(self.panel.rows, -1)
        binned = np.empty((rows.shape[1], self.to_rows.shape[1]), np.float32)
        for rays, to_rows in self._blocks(views):
            binned[rays] = (to_rows.T @ rows[:, rays]).T
        return self.fans(views).T @ binned.reshape(-1, self.voxels.sides[0])


@dataclass(frozen=True, eq=False)
class ConeRays(Linear):
    """From `[slices, rows, columns]` to `[detector rows, views, detector columns]`."""

    tables: ConeTables
    transposed: bool = False

    @cached_property
    def adjoint(self) -> Linear:
        return ConeRays(self.tables, not self.transposed)

    def compute(self, x: np.ndarray) -> np.ndarray:
        shape = self.tables.voxels.sides if self.transposed else self.tables.orbit.data_shape
        result = np.empty((*x.shape[:-3], *shape), np.float32)
        for index in np.ndindex(x.shape[:-3]):
            one = np.asarray(x[index], np.float32)
            (self._spread if self.transposed else self._project)(one, result[index])
        return result

    def _by_chunk(self, work: Callable[[range], np.ndarray]) -> Iterator[tuple[range, np.ndarray]]:
        """In order, with no more results waiting than there are threads."""
        tables, threads = self.tables, scipy.fft.get_workers()
        chunks = tables.chunks(tables.panel.columns * tables.to_rows.shape[1])
        for first in range(0, len(chunks), threads):
            some = chunks[first : first + threads]
            yield from zip(some, in_order(work, some, len(some)), strict=True)

    def _project(self, volume: np.ndarray, data: np.ndarray) -> None:
        columns = transposed(volume.reshape(len(volume), -1))
        for views, part in self._by_chunk(lambda views: self.tables.project(columns, views)):
            data[:, views.start : views.stop] = part

    def _spread(self, data: np.ndarray, volume: np.ndarray) -> None:
        parts = (part for _, part in self._by_chunk(lambda views: self.tables.spread(data, views)))
        columns = next(parts)
        for part in parts:
            columns += part
        transposed(columns, volume.reshape(len(volume), -1))

    def record(self, x: Parts) -> Parts:
        return x.map(self._traced_spread if self.transposed else self._traced_project)

    @cached_property
    def _traced(self) -> tuple[dict[range, Sparse], Sparse]:
        tables, sides = self.tables, self.tables.voxels.sides
        fans = {
            views: Sparse(
                tables.fans(views), sides[1:], (len(views), tables.panel.columns, tables.bins)
            )
            for views in tables.chunks(sides[0] * tables.view_entries)
        }
        return fans, Sparse(tables.to_rows, (tables.bins, sides[0]), (tables.panel.rows,))

    def _traced_project(self, x: Tensor) -> Tensor:
        """As `ConeTables.project`, with the batch as the last axis."""
        (fans, to_rows), tables = self._traced, self.tables
        count, slices, rows = math.prod(x.shape[:-3]), x.shape[-3], tables.panel.rows
        columns = x.reshape(count, slices, -1).transpose(2, 1, 0).reshape(-1, slices * count)
        parts = []
        for fan in fans.values():
            binned = fan.times_columns(columns).reshape(-1, tables.bins * slices, count)
            binned = binned.transpose(1, 0, 2).reshape(tables.bins * slices, -1)
            parts.append(to_rows.times_columns(binned))
        pictures = concatenate(parts, 1).reshape(rows, -1, tables.panel.columns, count)
        pictures = pictures.transpose(3, 1, 0, 2) * tables.lengths
        pictures = tables.tilt(pictures) if tables.tilt else pictures
        return pictures.transpose(0, 2, 1, 3).reshape(*x.shape[:-3], *tables.orbit.data_shape)

    def _traced_spread(self, x: Tensor) -> Tensor:
        (fans, to_rows), tables = self._traced, self.tables
        count, slices = math.prod(x.shape[:-3]), tables.voxels.sides[0]
        pictures = x.reshape(count, *x.shape[-3:]).transpose(0, 2, 1, 3)
        pictures = (tables.tilt.adjoint(pictures) if tables.tilt else pictures) * tables.lengths
        data, total = pictures.transpose(2, 1, 3, 0), None
        for views, fan in fans.items():
            rows = data[:, views.start : views.stop].reshape(tables.panel.rows, -1)
            binned = to_rows.adjoint.times_columns(rows).reshape(tables.bins * slices, -1, count)
            part = fan.adjoint.times_columns(binned.transpose(1, 0, 2).reshape(-1, slices * count))
            total = part if total is None else total + part
        assert total is not None
        volumes = total.reshape(-1, slices, count).transpose(2, 1, 0)
        return volumes.reshape(*x.shape[:-3], *tables.voxels.sides)


def transposed(matrix: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """A long, narrow matrix's transpose, copied in pieces that stay in the cache."""
    out = np.empty(matrix.shape[::-1], matrix.dtype) if out is None else out
    source, target = (matrix.T, out) if len(out) >= len(matrix) else (matrix, out.T)
    for first in range(0, len(source), 64):
        target[first : first + 64] = source[first : first + 64]
    return out
