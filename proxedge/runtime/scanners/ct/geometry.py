"""A CT scanner once its values are known. A sinogram holds line integrals of the attenuation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.disc import InDisc
from proxedge.runtime.operators.fan import FanBeam
from proxedge.runtime.operators.parallel import ParallelBeam
from proxedge.runtime.operators.primitives import Linear
from proxedge.runtime.operators.ramp import Filter, view_shares
from proxedge.runtime.operators.weighted import CountWeighted
from proxedge.runtime.records import Measured
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.base import Geometry
from proxedge.runtime.scanners.ct.photons import exposure, uncorrected
from proxedge.runtime.units import HU, Scale

Projector: TypeAlias = ParallelBeam | FanBeam

FINER = 2
_MEASURED_RAYS = 2**16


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
    def operator(self, shape: Shape, *, weighted: bool, **options: Any) -> Projector: ...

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
    photons: float | None
    hardening: float | None
    disc_mu: float | None
    weighted: bool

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

    def _operator(self, filter: Filter, finer: int = 1) -> Projector:
        beam = replace(self.beam, detector_mm=self.beam.detector_mm / finer)
        return beam.operator(
            tuple(finer * n for n in self.grid.size),
            angles_deg=list(self.angles_deg),
            detectors=finer * self.detectors,
            pixel_mm=self.pixel_mm / finer,
            axis=finer * self.axis + (finer - 1) / 2,
            gain=self.gain,
            filter=filter,
            weighted=self.weighted,
        )

    def direct_operator(self, filter: Filter) -> Operator:
        return self._operator(filter)

    def new_operator(self) -> Operator:
        projector = self._operator("hann")
        operator = self._in_disc(projector)
        if not self.weighted:
            return operator
        lit = partial(exposure, photons=self.photons, hardening=self.hardening)
        return CountWeighted(operator, projector.overlap, lit)

    def _in_disc(self, operator: Operator) -> Operator:
        if self.disc_mu is None:
            return operator
        fan_angles, distances = self.beam.rays(np.arange(self.detectors) - self.axis)
        normals = np.radians(self.angles_deg)[:, None] - fan_angles
        offsets = distances * self.beam.pitch_mm / self.pixel_mm
        return InDisc(operator, normals, offsets, self.disc_mu / self.gain)

    def measured(self, data: np.ndarray) -> Measured:
        rays = data.reshape(-1, data.shape[-1])
        rays = rays[:: math.ceil(rays.size / _MEASURED_RAYS)]
        return {
            "noise": self.estimated_noise(rays),
            "size": float(np.exp(np.median(rays).clip(-9, 9))),
        }

    def noise_level(self, data: np.ndarray) -> float:
        if self.photons is None:
            return super().noise_level(data)
        counts = np.maximum(self.photons * np.exp(-np.maximum(data, 0).astype(float)), 1)
        return float(np.mean(1 / counts) ** 0.5)

    @cached_property
    def _fine_projector(self) -> Linear:
        return self._operator("hann", FINER).forward

    def measure(self, images: np.ndarray) -> np.ndarray:
        """Project from a grid and onto a detector that are both twice as fine, then bin.

        So the data never come from the operator that reconstructs them.
        """
        shape = tuple(FINER * n for n in self.grid.size)
        rays = self._fine_projector(resample(self.scale.to_working(images), shape))
        rays = rays.reshape(*rays.shape[:-1], self.detectors, FINER).mean(-1)
        return uncorrected(rays, self.hardening)

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.photons is None:
            return super().add_noise(data, rng)
        counts = rng.poisson(self.photons * np.exp(-np.maximum(data, -1).astype(float)))
        return -np.log(np.maximum(counts, 0.5) / self.photons).astype(np.float32)

    def simulated(self, scan: Scan) -> Scan:
        turning = self.scanner.model_dump(include={"angles_deg", "reverse"}, exclude_defaults=True)
        return replace(scan, scanner={**turning, "axis": self.axis, **self.beam.stated()})
