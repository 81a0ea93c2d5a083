"""A body that is larger than the image's grid, or than the detector.

An iterative method must explain every ray, so it would push what lies outside its grid inside. The
whole body is therefore reconstructed roughly first, and the projection of what lies outside the
grid is taken from the data (Ziegler, Nielsen and Grass, 2008).
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from proxedge.runtime.ct.field.shadow import FEWEST_COLUMNS, shaded_rays
from proxedge.runtime.ct.field.truncation import Extension
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.methods.data_term import DataTerm
from proxedge.runtime.methods.tv import tv
from proxedge.runtime.problem import Problem

if TYPE_CHECKING:
    from proxedge.runtime.ct.geometry import CtGeometry

_SIDES = (512, 1024)  # the whole body's grid has up to twice the image's side, within these
_VOXELS = 2**23  # and up to twice the image's voxels, or so many
_ROUNDED = 16  # its margins are multiples of so many pixels, so that slices share a few grids
_CLEAR = 0.6  # of the source's distance: half its side at most, so that its corners stay clear
_RIM = 4  # pixels of it that lie inside the image's edge
_LIMITED_ARC_DEG = 150


class Field:
    """What one geometry needs to complete its problems. Nothing is built until a slice needs it."""

    def __init__(self, geometry: CtGeometry) -> None:
        self._geometry, self._read = geometry, geometry.as_read
        self.extension = Extension(self._read)
        self._on_grid = lru_cache(maxsize=4)(self._read.on_grid)
        self._extended_projector = lru_cache(maxsize=4)(self._new_extended_projector)

    def completed(self, problem: Problem) -> Problem:
        """With what lies beyond the detector in its direct image, and what lies outside the grid
        in its data term. It is returned as it is if the body lies inside both."""
        data, columns = problem.data, (0, 0)
        if truncated := self.extension.share(data):
            data, columns = self.extension.extended(data), self.extension.columns
            start = self._extended_projector(self._geometry).direct(data)
            problem = replace(
                problem, start=start, corrections={**problem.corrections, "truncated": truncated}
            )
        if self._geometry.direct_filter or data.shape[-1] < FEWEST_COLUMNS:
            return problem
        shaded = shaded_rays(data)
        misses = self._misses_extended if truncated else self._misses
        if not (share := float(shaded.max(where=misses, initial=0))):
            return problem
        _, places = self._read.column_rays(columns)
        radius_mm = abs(places[shaded.any(0)]).max() + 3 * self._read.beam.pitch_mm
        wide = self._holding(radius_mm)
        first = self._extended_projector(wide) if truncated else wide.operator
        whole = _rough_image(wide, problem, first.direct(data), radius_mm)
        return replace(
            problem,
            start=problem.start if truncated else problem.operator.direct(data),
            outside=share * self._projected_outside(wide, whole),
            corrections={**problem.corrections, "outside_grid": share},
        )

    def _new_extended_projector(self, geometry: CtGeometry) -> Operator:
        return geometry.with_columns(self.extension.columns)

    @cached_property
    def _misses(self) -> np.ndarray:
        return _misses_grid(self._read, (0, 0))

    @cached_property
    def _misses_extended(self) -> np.ndarray:
        return _misses_grid(self._read, self.extension.columns)

    def _holding(self, radius_mm: float) -> CtGeometry:
        """The geometry of a grid that holds the body. It is no finer than the rays are."""
        own = self._geometry.operator.image_shape
        most = int(np.clip(2 * max(own[-2:]), *_SIDES))
        if len(own) == 3:
            most = min(most, math.isqrt(max(2 * math.prod(own), _VOXELS) // own[0]))
        pitch_mm = self._read.beam.pitch_mm
        finest_mm = pitch_mm if pitch_mm > 1.25 * self._read.pixel_mm else self._read.pixel_mm
        return self._on_grid(*grid_holding(self._read, radius_mm, finest_mm, most))

    def _projected_outside(self, wide: CtGeometry, whole: np.ndarray) -> np.ndarray:
        """A coarser grid cannot be cut at the image's edge. So it is cut a little inside, and
        that rim is taken away again on the image's own grid."""
        own = self._geometry
        down, across = (
            _centres(n) * own.pixel_mm / wide.pixel_mm for n in own.grid.size
        )  # in the wide grid's pixels
        rows, columns = map(_centres, wide.grid.size)
        is_deep = (abs(rows[:, None]) < down[-1] - _RIM) & (abs(columns) < across[-1] - _RIM)
        ring = whole * ~is_deep
        to_rows, to_columns = np.sinc(down[:, None] - rows), np.sinc(across - columns[:, None])
        rim = to_rows.astype(np.float32) @ ring @ to_columns.astype(np.float32)
        return wide.operator.forward(ring) - own.operator.forward(own.slices_of(rim, wide))


def grid_holding(
    geometry: CtGeometry, half_side_mm: float, finest_mm: float, most: int
) -> tuple[tuple[int, int], float]:
    """The size and pixel of a grid that holds both the image and a square about the axis. It has
    at most `most` pixels a side, and keeps clear of a fan's source."""
    size, pixel_mm = geometry.grid.size, geometry.pixel_mm
    source_mm = geometry.beam.stated().get("source_to_axis_mm", math.inf)
    wanted = 2 * min(half_side_mm, _CLEAR * source_mm) / pixel_mm
    sides = [n + _ROUNDED * max(math.ceil((wanted - n) / _ROUNDED), 0) for n in size]
    coarser = max(finest_mm / pixel_mm, max(sides) / most)
    rows, columns = (min(math.ceil(side / coarser), most) for side in sides)
    return (rows, columns), pixel_mm * coarser


def _centres(count: int) -> np.ndarray:
    return np.arange(count) - (count - 1) / 2


def _misses_grid(geometry: CtGeometry, added: tuple[int, int]) -> np.ndarray:
    """The rays that pass the grid by more than a pixel, `[views, columns]`."""
    fan_angles, places = geometry.column_rays(added)
    normals = np.radians(geometry.angles_deg)[:, None] - fan_angles
    rows, columns = geometry.grid.size
    reach = (columns * abs(np.cos(normals)) + rows * abs(np.sin(normals))) / 2
    return abs(places) > (reach + 1) * geometry.pixel_mm


def _rough_image(
    wide: CtGeometry, problem: Problem, direct: np.ndarray, radius_mm: float
) -> np.ndarray:
    """A few steps of TV take the streaks of few views out of the direct image, and fit it to the
    measured rays. There is only air beyond `radius_mm`."""
    rows, columns = map(_centres, wide.grid.size)
    is_inside = np.hypot(rows[:, None], columns) * wide.pixel_mm < radius_mm + wide.pixel_mm
    term = DataTerm.of(
        wide.operator_for,
        problem.data[None],
        problem.noise.level,
        inputs={name: x[None] for name, x in problem.inputs.items()},
        start=(direct * is_inside)[None],
    )
    tuning = wide.tuning
    term = replace(term, tuning=tuning, ceiling=np.where(is_inside, np.inf, 0).astype("f4")[None])
    (run,) = tv(
        term,
        tuning.tv_strength * term.level,
        Engine(),
        floor=tuning.floor,
        steps=100 if wide.arc_deg < _LIMITED_ARC_DEG else int(np.clip(5 / wide.sampling, 6, 14)),
        tolerance=0,
        slice_weight=tuning.slice_weight if wide.grid.slices else 0,
    )
    return run.image
