"""A CT scanner once its values are known. A sinogram holds line integrals of the attenuation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.disc import disc_in
from proxedge.runtime.ct.field.small_field import Field
from proxedge.runtime.ct.noise.exposure import Exposure, counted
from proxedge.runtime.ct.noise.metal import metal_shadow
from proxedge.runtime.ct.noise.photons import ray_counts, uncorrected
from proxedge.runtime.ct.noise.roughness import dose_and_size
from proxedge.runtime.ct.noise.variance import NoiseModel
from proxedge.runtime.ct.noise.weights import ray_precisions
from proxedge.runtime.ct.projectors.fan import FanBeam
from proxedge.runtime.ct.projectors.parallel import ParallelBeam
from proxedge.runtime.ct.projectors.ramp import view_shares
from proxedge.runtime.ct.projectors.weighted import RayWeighted
from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.linear.primitives import Linear
from proxedge.runtime.problem import Problem
from proxedge.runtime.records import Measured
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.units import HU, Scale

Projector: TypeAlias = ParallelBeam | FanBeam
Weighting: TypeAlias = Literal["variance", "counts", "even"]

FINER = 2
MEASURED_RAYS = 2**16
_BEAM = ("flat_field", "tube_current")


@dataclass(frozen=True)
class Beam(ABC):
    """Where the rays of one view go."""

    detector_mm: float

    @property
    def pitch_mm(self) -> float:
        """The distance between neighbouring rays at the axis."""
        return self.detector_mm

    @abstractmethod
    def rays(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `axis.Rays`."""

    @abstractmethod
    def cells_across(self, diagonal_mm: float) -> float:
        """How many detector cells an image's diagonal covers."""

    @abstractmethod
    def projector(self, shape: Shape, **options: Any) -> Projector: ...

    def check_span(self, detectors: int) -> None:  # noqa: B027 - most beams may be any width
        """Refuse a detector that cannot be so wide."""

    def stated(self) -> Mapping[str, Any]:
        return {"detector_mm": self.detector_mm}


@dataclass(frozen=True, eq=False)
class CtGeometry(Geometry):
    beam: Beam
    angles_deg: tuple[float, ...]
    detectors: int
    axis: float
    pixel_mm: float
    gain: float
    """The attenuation per mm of a pixel whose value, to the operator, is 1."""
    exposure: Exposure | None
    hardening: float | None
    disc_mu: float | None
    weighting: Weighting

    @property
    def scale(self) -> Scale:
        return HU if self.grid.units == "HU" else Scale(0.0, 1.0)

    @property
    def sampling(self) -> float:
        return len(self.angles_deg) / (np.pi / 2 * max(self.grid.size))

    @property
    def arc_deg(self) -> float:
        return min(
            float(np.degrees(view_shares(np.radians(self.angles_deg), 2 * np.pi).sum())), 180
        )

    def _projector(self, finer: int = 1) -> Projector:
        beam = replace(self.beam, detector_mm=self.beam.detector_mm / finer)
        return beam.projector(
            tuple(finer * n for n in self.grid.size),
            angles_deg=list(self.angles_deg),
            detectors=finer * self.detectors,
            pixel_mm=self.pixel_mm / finer,
            axis=finer * self.axis + (finer - 1) / 2,
            gain=self.gain,
            filter=self.direct_filter or "hann",
        )

    @property
    def mu_water(self) -> float:
        return getattr(self.scanner, "mu_water")  # noqa: B009 - every CT's table has it

    def column_rays(self, added: tuple[int, int] = (0, 0)) -> tuple[np.ndarray, np.ndarray]:
        """Each column's fan angle, and distance in mm from the axis, with more at either end."""
        offsets = np.arange(-added[0], self.detectors + added[1]) - self.axis
        fan_angles, distances = self.beam.rays(offsets)
        return fan_angles, distances * self.beam.pitch_mm

    @property
    def as_read(self) -> Self:
        """With just the detector that its operator takes."""
        return self

    def on_grid(self, size: tuple[int, int], pixel_mm: float) -> Self:
        """The same scanner, with slices of another size."""
        grid = self.grid
        spacing = grid.spacing_mm and (*grid.spacing_mm[:-2], pixel_mm, pixel_mm)
        grid = replace(grid, sides=(*grid.sides[:-2], *size), spacing_mm=spacing)
        return replace(self, grid=grid, pixel_mm=pixel_mm)

    def with_columns(self, added: tuple[int, int]) -> Operator:
        """The projector of its unknowns onto a detector with more columns at either end."""
        wider = replace(self, detectors=self.detectors + sum(added), axis=self.axis + added[0])
        return wider._projector()

    def slices_of(self, unknowns: np.ndarray, other: Self) -> np.ndarray:
        """Of the slices that it solves for `on_grid`, those that it solves for itself."""
        return unknowns

    @cached_property
    def _field(self) -> Field:
        return Field(self)

    @property
    def _weighs_rays(self) -> bool:
        return self.weighting != "even" and not self.direct_filter

    def new_operator(self) -> Operator:
        projector = self._projector()
        return RayWeighted(projector, projector.overlap) if self._weighs_rays else projector

    def operator_for(self, **inputs: Array) -> Operator:
        operator = self.operator
        return operator.with_weights(**inputs) if isinstance(operator, RayWeighted) else operator

    @property
    def input_size(self) -> int:
        return 2 * math.prod(self.operator.data_shape) if self._weighs_rays else 0

    def problem(self, data: np.ndarray, **references: np.ndarray) -> Problem:
        """The reference `ray_variance` is each ray's variance, shaped like the data. Without it,
        that follows from the stated `exposure`, or else is estimated as by `ray_variances`. Either
        way, a `flat_field` `[..., 1, columns]` and a `tube_current` `[..., views, 1]`, in any
        units, give the beam's shape."""
        if self._weighs_rays:
            problem = self._weighted_problem(data, references)
        else:
            problem = super().problem(data)
        problem = self._field.completed(problem)
        if self.disc_mu is None or self.direct_filter:
            return problem
        fan_angles, distances_mm = self.column_rays()
        normals = np.radians(self.angles_deg)[:, None] - fan_angles
        disc = disc_in(data, normals, distances_mm / self.pixel_mm, self.grid.size)
        return replace(problem, ceiling=disc * np.float32(self.disc_mu / self.gain))

    @property
    def _photons_a_ray(self) -> float | None:
        return self.exposure.photons if self.exposure else None

    def _stated_noise(self, columns: int, **references: np.ndarray) -> NoiseModel | None:
        """For data of so many columns, which are fewer than the detector's if they are binned."""
        if self.exposure is None:
            return None
        offsets = np.linspace(0, self.detectors - 1, columns) - self.axis
        binned = self.exposure.binned(self.detectors // columns)
        return binned.model(np.array(self.angles_deg), offsets, **references)

    def _weighted_problem(self, data: np.ndarray, references: dict[str, np.ndarray]) -> Problem:
        """With masked rays the norm may pass its bound, so the mask is scaled down to meet it."""
        beam = {name: references[name] for name in _BEAM if name in references}
        mask: np.ndarray = np.broadcast_to(np.float32(1), data.shape)
        corrections = {}
        if self.weighting == "counts":
            photons = self._photons_a_ray
            counts, mask, noise = ray_counts(data, beam.get("flat_field"), photons, self.hardening)
        else:
            known = references.get("ray_variance", self._stated_noise(data.shape[-1], **beam))
            mended = data
            if shadow := metal_shadow(data, self.operator):
                mask, mended = 1 - shadow.share, shadow.mended
                corrections["metal"] = float(shadow.share.max())
            exposure = math.prod(beam.values())
            counts, noise = ray_precisions(data, mask, known, exposure, self.hardening)
            data = mended
        weights = np.minimum(counts, 1)
        if mask.min() < 1:
            own = self.operator.norm_of(self.operator_for(weights=weights, mask=mask).gram)
            shrunk = min(self.operator.norm / own, 1) ** 0.5
            mask, noise = shrunk * mask, replace(noise, level=shrunk * noise.level)
        noise = replace(noise, whitening=mask * np.sqrt(counts))
        return Problem(
            self, data, noise, {"weights": weights, "mask": mask}, corrections=corrections
        )

    def measured(self, data: np.ndarray) -> Measured:
        rays = data.reshape(-1, data.shape[-1])
        step = math.ceil(rays.size / MEASURED_RAYS) if data.ndim > 2 else 1
        return self._measured_in(rays[::step])

    def _measured_in(self, rays: np.ndarray) -> Measured:
        return dose_and_size(rays)

    def noise_level(self, data: np.ndarray) -> float:
        if self.exposure is None:
            return super().noise_level(data)
        counts = np.maximum(self.exposure.photons * np.exp(-np.maximum(data, 0).astype(float)), 1)
        return float(np.mean(1 / counts) ** 0.5)

    @cached_property
    def _fine_projector(self) -> Linear:
        return self._projector(FINER).forward

    def project(self, images: np.ndarray) -> np.ndarray:
        """Project from a grid and onto a detector that are both twice as fine, then bin.

        So the data never come from the operator that reconstructs them.
        """
        shape = tuple(FINER * n for n in self.grid.size)
        rays = self._fine_projector(resample(self.scale.to_working(images), shape))
        rays = rays.reshape(*rays.shape[:-1], self.detectors, FINER).mean(-1)
        return uncorrected(rays, self.hardening)

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        stated = self._stated_noise(data.shape[-1])
        return counted(data, stated, rng) if stated else super().add_noise(data, rng)

    def simulated(self, scan: Scan) -> Scan:
        if self.scanner.gives("dose"):
            raise ProxedgeError(
                "dose under [scanner] lowers the dose of measured raw scans, and these are images. "
                "To simulate scans of images, give photons in its place."
            )
        turning = self.scanner.model_dump(include={"angles_deg", "reverse"}, exclude_defaults=True)
        return replace(scan, scanner={**turning, "axis": self.axis, **self.beam.stated()})
