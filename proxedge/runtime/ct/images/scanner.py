"""Reconstructed CT images, for a site that has no raw data."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.images import earlier_noise, texture
from proxedge.runtime.ct.images.measured_noise import measured_noise
from proxedge.runtime.ct.images.own_noise import OwnNoise
from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.grid import Grid, ImageTable
from proxedge.runtime.imaging.base import Imaging
from proxedge.runtime.imaging.operators import Unchanged
from proxedge.runtime.linear.fourier import mirrored_filter
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.problem import Noise, Problem
from proxedge.runtime.records import Measured
from proxedge.runtime.scan import Scan
from proxedge.runtime.tuning import Tuning

_TUNING = Tuning(
    prior_strength=0.65, tv_strength=0.6, mismatch=0.0005, steps=20, tv_steps=60, first_sigma=0.08
)
_WHITE = 0.7
"""The white noise that is assumed beside the image's own, as a share of its variance."""
_USUAL_FIELD_MM = 360


class CtImage(Imaging):
    kind: Literal["ct-image"] = "ct-image"
    dose: Annotated[float, Field(ge=1e-3, le=1)] | None = None
    """The share of the routine dose, whose noise `simulate` adds."""
    kernel: texture.Kernel | None = None
    """The texture of the noise that `simulate` adds, if not that of the image's own."""
    noise_model: Literal["rays", "patches"] = "rays"
    """How the image's noise is estimated and simulated. Earlier calibrations have the second."""

    colour: ClassVar[bool] = False
    any_pixel: ClassVar[bool] = True
    physics: ClassVar[tuple[str, ...]] = ("noise_std", "dose", "kernel", "noise_model")

    @model_validator(mode="after")
    def _one_level(self) -> Self:
        if self.dose is not None and self.noise_std is not None:
            raise ValueError("has both dose and noise_std. Keep one.")
        return self

    def geometry(self, image: ImageTable) -> Geometry:
        return self._on(self.image_for(image).grid("HU"))

    def _with_scan(self, scan: Scan) -> Self:
        return self

    def _on(self, grid: Grid) -> "ImageGeometry":
        if grid.units != "HU" or grid.channels != 1:
            raise ProxedgeError(
                f"ct-image takes grey CT images in HU, and these are in '{grid.units}'. If they "
                'are HU, set units = "HU" under [image]. Otherwise, use kind = "identity".'
            )
        return ImageGeometry(
            self, grid, _TUNING, self.dose, self.kernel, self.noise_model == "patches"
        )


@dataclass(frozen=True, eq=False)
class ImageGeometry(Geometry):
    dose: float | None
    kernel: texture.Kernel | None
    is_earlier: bool

    def new_operator(self) -> Operator:
        return Unchanged(self.grid.shape)

    def operator_for(self, **inputs: Array) -> Operator:
        return Unchanged(self.grid.shape, mirrored_filter(inputs["response"]) if inputs else None)

    @property
    def input_size(self) -> int:
        return math.prod(self.grid.shape)

    def problem(self, data: np.ndarray, **references: np.ndarray) -> Problem:
        """W is a filter with the response c²/(N(f) + c²), for noise of power N(f)."""
        if self.direct_filter:
            return super().problem(data)
        spectrum, stated = self._own_spectrum(data), self.scanner.noise_std
        spectrum = spectrum if stated is None else spectrum.with_std(stated)
        power = spectrum.on(*(np.linspace(0, 0.5, side + 1) for side in data.shape))
        variance = float(power.mean())
        white = _WHITE * variance
        response = (1 / (1 + power / (white or 1))).astype(np.float32)

        def coloured(noise: np.ndarray) -> np.ndarray:
            return mirrored_filter(np.sqrt(1 / response - 1))(noise)

        noise = Noise(variance**0.5, white**0.5, whitening=_WHITE**0.5, colouring=coloured)
        return Problem(self, data, noise, {"response": response})

    def measured(self, data: np.ndarray) -> Measured:
        return measured_noise(data, self.grid.pixel_mm or 1)

    def simulated(self, scan: Scan) -> Scan:
        return replace(scan, scanner={"kind": "ct-image"})

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """That of a lower dose, or else of the stated level."""
        stated, more = self.scanner.noise_std, 1 / (self.dose or 1) - 1
        if not (stated or more):
            return data
        own = None if self.is_earlier else OwnNoise.of(data, self.pixel_mm)
        spectrum = own.spectrum if own else earlier_noise.estimated(data)
        if not (std := stated or spectrum.std * math.sqrt(more)):
            return data
        wanted = (texture.typical(self.kernel) if self.kernel else spectrum).with_std(std)
        if own is None:
            return data + earlier_noise.noise(data, self.pixel_mm, rng, wanted)
        noise = replace(own, spectrum=wanted).drawn(rng)
        return data + (texture.at_level(noise, data, stated) if stated else noise)

    @property
    def pixel_mm(self) -> float:
        return self.grid.pixel_mm or _USUAL_FIELD_MM / max(self.grid.size)

    def _own_spectrum(self, data: np.ndarray) -> texture.Spectrum:
        if self.is_earlier:
            return earlier_noise.estimated(data)
        return OwnNoise.of(data, self.pixel_mm).spectrum
