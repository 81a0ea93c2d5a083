"""Parallel-beam CT."""

from typing import Any, ClassVar, Literal

import numpy as np

from proxedge.runtime.ct.geometry import Beam
from proxedge.runtime.ct.projectors.narrow import NarrowParallelBeam
from proxedge.runtime.ct.tomograph import Tomograph
from proxedge.runtime.engine.tracing import Shape


class ParallelRays(Beam):
    def rays(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros_like(offsets), offsets

    def cells_across(self, diagonal_mm: float) -> float:
        return diagonal_mm / self.detector_mm

    def projector(self, shape: Shape, **options: Any) -> NarrowParallelBeam:
        return NarrowParallelBeam(shape, detector_mm=self.detector_mm, **options)


class ParallelCT(Tomograph):
    kind: Literal["ct-parallel"] = "ct-parallel"

    usual_arc_deg: ClassVar[float] = 180

    def _beam(self, pixel_mm: float | None, *, measured: bool) -> ParallelRays:
        return ParallelRays(self.detector_mm or pixel_mm or 1.0)
