"""CT scanners. A sinogram holds line integrals of μ = mu_water × (1 + HU/1000)."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from proxedge.errors import ProxedgeError
from proxedge.runtime.operators.parallel import ParallelBeam
from proxedge.runtime.operators.ramp import Filter
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.base import Scanner, operator_of
from proxedge.runtime.scanners.tuning import CT, Tuning
from proxedge.runtime.settings import MAX_SIDE, Grid, Length
from proxedge.runtime.units import HU, Scale

MAX_RAYS = 2**23
_FINER = 2


class ParallelCT(Scanner):
    kind: Literal["ct-parallel"] = "ct-parallel"
    views: Annotated[int, Field(ge=1, le=8192)] | None = None
    arc_deg: Annotated[float, Field(gt=0, le=360)] | None = None
    angles_deg: tuple[float, ...] | None = None
    detectors: Annotated[int, Field(ge=2, le=8192)] | None = None
    detector_mm: Length | None = None
    axis: float | None = None
    mu_water: PositiveFloat = 0.02
    photons: Annotated[float, Field(ge=1, le=1e15)] | None = None

    data_key: ClassVar[str] = "sinogram"
    tuning: ClassVar[Tuning] = CT

    @model_validator(mode="after")
    def _one_noise_model(self) -> Self:
        if self.photons is not None and self.noise_std is not None:
            raise ValueError("has both noise_std and photons. Keep one.")
        return self

    def resolved(self, grid: Grid, scan: Scan | None) -> tuple[Self, Grid]:
        scanner = self if scan is None else self._with_scan(scan)
        angles = scanner.angles_deg
        if angles is None:
            if scanner.views is None:
                raise ProxedgeError("The protocol gives no views. Add `views` under [scanner].")
            angles = tuple(np.arange(scanner.views) * (scanner.arc_deg or 180) / scanner.views)
        pitch = scanner.detector_mm or grid.pixel_mm or 1.0
        pixel = grid.pixel_mm or pitch
        detectors = scanner.detectors
        if detectors is None:
            assert grid.size is not None
            detectors = 2 * math.ceil(math.hypot(*grid.size) * pixel / pitch / 2)
        size = grid.size or min(round(detectors * pitch / pixel), MAX_SIDE)
        scanner = scanner.replace(
            # Angles are float32, so that a scan has one fingerprint however they were saved.
            angles_deg=tuple(float(str(angle)) for angle in np.asarray(angles, np.float32)),
            views=len(angles),
            arc_deg=None,
            detectors=detectors,
            detector_mm=pitch,
            axis=(detectors - 1) / 2 if scanner.axis is None else scanner.axis,
        )
        grid = grid.replace(size=size, pixel_mm=pixel, units=grid.units or "HU")
        scanner._check_size(grid)
        return scanner, grid

    def _with_scan(self, scan: Scan) -> Self:
        views, detectors = scan.data.shape[1:]
        angles = scan.scanner.get("angles_deg", self.angles_deg)
        expected = self.views if angles is None else len(angles)
        if views != detectors and (
            (expected == detectors and expected != views)
            or (self.detectors == views and expected != views)
        ):
            raise ProxedgeError(
                f"The sinogram is transposed: it has {views} rows of {detectors} values. Save it "
                "as [views, detectors]."
            )
        if angles is not None and len(angles) != views:
            raise ProxedgeError(
                f"There are {len(angles)} angles for {views} views. Give one angle for each view."
            )
        if angles is not None and views > 3 and np.ptp(angles) <= 2 * np.pi + 0.01:
            raise ProxedgeError(
                f"The angles span only {np.ptp(angles):.3g}°, so they look like radians. Convert "
                "them to degrees."
            )
        # A scan's own angles take the place of `views` and `arc_deg`.
        scanner = self if angles is None else self.model_copy(update={"views": None})
        return scanner.filled_from({**scan.scanner, "views": views, "detectors": detectors})

    def _check_size(self, grid: Grid) -> None:
        assert self.views and self.detectors and self.detector_mm and grid.size and grid.pixel_mm
        assert self.axis is not None
        if not 0 <= self.axis <= self.detectors - 1:
            raise ProxedgeError(
                f"axis = {self.axis:g} is off the detector. Give a column, from 0 to "
                f"{self.detectors - 1}."
            )
        across = max(self.detectors, math.hypot(*grid.size) * grid.pixel_mm / self.detector_mm)
        if self.views * across > MAX_RAYS:
            raise ProxedgeError(
                f"{self.views} views across {across:.0f} detector widths is over the limit of "
                f"{MAX_RAYS:,} rays a slice. Check pixel_mm and detector_mm, or bin the data."
            )

    def scale(self, grid: Grid) -> Scale:
        return HU if grid.units == "HU" else Scale(0.0, 1.0)

    def operator(self, grid: Grid, filter: Filter = "hann") -> ParallelBeam:
        assert self.angles_deg and self.detectors and self.detector_mm
        assert grid.size and grid.pixel_mm
        return ParallelBeam(
            grid.size,
            angles_deg=list(self.angles_deg),
            detectors=self.detectors,
            pixel_mm=grid.pixel_mm,
            detector_mm=self.detector_mm,
            axis=self.axis,
            gain=self.mu_water * HU.span / 1000 if grid.units == "HU" else 1.0,
            filter=filter,
        )

    def direct_operator(self, grid: Grid, filter: Filter) -> ParallelBeam:
        return self.operator(grid, filter)

    def measure(self, images: np.ndarray, grid: Grid) -> np.ndarray:
        """Project from a grid and onto a detector that are both twice as fine, then bin.

        So the data never come from the operator that reconstructs them.
        """
        assert self.detectors and self.detector_mm and grid.size and grid.pixel_mm
        assert self.axis is not None
        shape = tuple(_FINER * n for n in grid.size)
        fine = {
            "detectors": _FINER * self.detectors,
            "detector_mm": self.detector_mm / _FINER,
            "axis": _FINER * (self.axis + 0.5) - 0.5,
        }
        fine_grid = grid.model_copy(update={"size": shape, "pixel_mm": grid.pixel_mm / _FINER})
        forward = operator_of(self.model_copy(update=fine), fine_grid).forward
        rays = forward(resample(self.scale(grid).to_working(images), shape))
        return rays.reshape(*rays.shape[:-1], self.detectors, _FINER).mean(-1)

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.photons is None:
            return super().add_noise(data, rng)
        counts = rng.poisson(self.photons * np.exp(-np.maximum(data, -1).astype(float)))
        return -np.log(np.maximum(counts, 0.5) / self.photons).astype(np.float32)

    def noise_level(self, data: np.ndarray) -> float:
        if self.photons is None:
            return super().noise_level(data)
        counts = np.maximum(self.photons * np.exp(-np.maximum(data, 0).astype(float)), 1)
        return float(np.mean(1 / counts) ** 0.5)

    def stated(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("angles_deg", "detector_mm", "axis")}


SCANNERS = (ParallelCT,)
