"""CT scanners: parallel and fan beam."""

import math
from typing import Any, ClassVar, Literal, Self

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.fan import Fan, FanBeam
from proxedge.runtime.operators.narrow import NarrowParallelBeam
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.ct.tomograph import Tomograph
from proxedge.runtime.settings import Grid, Length


class ParallelCT(Tomograph):
    kind: Literal["ct-parallel"] = "ct-parallel"

    usual_arc_deg: ClassVar[float] = 180

    def _rays(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros_like(offsets), offsets

    def _cells_across(self, grid: Grid) -> float:
        assert grid.pixel_mm and self.detector_mm
        return math.hypot(*grid.shape) * grid.pixel_mm / self.detector_mm

    def _beam(self, grid: Grid, **options: Any) -> Operator:
        assert self.detector_mm
        return NarrowParallelBeam(grid.shape, detector_mm=self.detector_mm, **options)


class FanCT(Tomograph):
    kind: Literal["ct-fan"] = "ct-fan"
    source_to_axis_mm: Length | None = None
    source_to_detector_mm: Length | None = None
    detector: Literal["flat", "curved"] = "flat"

    usual_arc_deg: ClassVar[float] = 360

    @property
    def _magnification(self) -> float:
        near, far = self.source_to_axis_mm, self.source_to_detector_mm
        if near is None or far is None:
            raise ProxedgeError(
                "A fan beam needs source_to_axis_mm and source_to_detector_mm. Add them under "
                "[scanner]."
            )
        if far < near:
            raise ProxedgeError(
                f"source_to_detector_mm = {far:g} is less than source_to_axis_mm = {near:g}. "
                "Measure both from the source."
            )
        return far / near

    @property
    def _fan(self) -> Fan:
        assert self.source_to_axis_mm and self.source_to_detector_mm and self.detector_mm
        cell = self.detector_mm / self.source_to_detector_mm
        return Fan(self.source_to_axis_mm, cell, self.detector == "curved")

    def _with_pitch(self, grid: Grid, scan: Scan | None) -> Self:
        magnification = self._magnification
        if self.detector_mm:
            return self
        if scan is not None or grid.pixel_mm is None:
            raise ProxedgeError(
                "A fan beam needs the width of a cell. Add detector_mm under [scanner]."
            )
        return self.replace(detector_mm=grid.pixel_mm * magnification)

    def _rays(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angles = self._fan.angle(offsets)
        return angles, np.sin(angles) / self._fan.cell

    def _cells_across(self, grid: Grid) -> float:
        assert grid.pixel_mm
        corner = math.hypot(*grid.shape) * grid.pixel_mm / 2
        if corner > 0.95 * self._fan.source_to_axis_mm:
            raise ProxedgeError(
                f"The image's corners, {corner:.4g} mm from the axis, reach the source. Check "
                "size, pixel_mm and source_to_axis_mm."
            )
        return 2 * float(self._fan.offset(np.tan(np.arcsin(corner / self._fan.source_to_axis_mm))))

    def _check_size(self, grid: Grid) -> None:
        super()._check_size(grid)
        assert self.detectors
        if self.detector == "curved" and self.detectors * self._fan.cell > np.pi / 2:
            raise ProxedgeError(
                f"The detector spans {np.degrees(self.detectors * self._fan.cell):.0f}°, over the "
                "limit of 90°. detector_mm is a cell's length along the arc, not an angle."
            )

    def _beam(self, grid: Grid, **options: Any) -> Operator:
        return FanBeam(grid.shape, self._fan, **options)

    def stated(self) -> dict[str, Any]:
        keys = ("kind", "source_to_axis_mm", "source_to_detector_mm", "detector")
        return super().stated() | {key: getattr(self, key) for key in keys}


SCANNERS = (ParallelCT, FanCT)
