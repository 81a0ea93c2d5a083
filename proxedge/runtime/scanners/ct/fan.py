"""Fan-beam CT."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.operators.fan import Fan, FanBeam
from proxedge.runtime.scanners.ct.geometry import Beam
from proxedge.runtime.scanners.ct.tomograph import Tomograph
from proxedge.runtime.settings import Length


@dataclass(frozen=True)
class FanRays(Beam):
    source_to_axis_mm: float
    source_to_detector_mm: float
    detector: Literal["flat", "curved"]

    @property
    def _fan(self) -> Fan:
        cell = self.detector_mm / self.source_to_detector_mm
        return Fan(self.source_to_axis_mm, cell, self.detector == "curved")

    @property
    def pitch_mm(self) -> float:
        return self.detector_mm / (self.source_to_detector_mm / self.source_to_axis_mm)

    def rays(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angles = self._fan.angle(offsets)
        return angles, np.sin(angles) / self._fan.cell

    def cells_across(self, diagonal_mm: float) -> float:
        corner = diagonal_mm / 2
        if corner > 0.95 * self.source_to_axis_mm:
            raise ProxedgeError(
                f"The image's corners, {corner:.4g} mm from the axis, reach the source. Check "
                "size, pixel_mm and source_to_axis_mm."
            )
        return 2 * float(self._fan.offset(np.tan(np.arcsin(corner / self.source_to_axis_mm))))

    def check_span(self, detectors: int) -> None:
        if self.detector == "curved" and detectors * self._fan.cell > np.pi / 2:
            raise ProxedgeError(
                f"The detector spans {np.degrees(detectors * self._fan.cell):.0f}°, over the "
                "limit of 90°. detector_mm is a cell's length along the arc, not an angle."
            )

    def operator(self, shape: Shape, *, weighted: bool, **options: Any) -> FanBeam:
        return FanBeam(shape, self._fan, rebins=not weighted, **options)

    def stated(self) -> Mapping[str, Any]:
        return {"kind": "ct-fan", **asdict(self)}


class FanCT(Tomograph):
    kind: Literal["ct-fan"] = "ct-fan"
    source_to_axis_mm: Length | None = None
    source_to_detector_mm: Length | None = None
    detector: Literal["flat", "curved"] = "flat"

    usual_arc_deg: ClassVar[float] = 360
    misplaced: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("rows", "detector_rows"), 'A detector with several takes kind = "ct-cone", and rows.'
    )

    def _beam(self, pixel_mm: float | None, *, measured: bool) -> FanRays:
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
        if self.detector_mm:
            return FanRays(self.detector_mm, near, far, self.detector)
        if measured or pixel_mm is None:
            raise ProxedgeError(
                "A fan beam needs the width of a cell. Add detector_mm under [scanner]."
            )
        return FanRays(pixel_mm * (far / near), near, far, self.detector)
