"""What an image leaves unexplained of its data, and what that says of the assumed noise."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxedge.runtime.operators.base import Noise, Operator
from proxedge.runtime.records import Measured, Status
from proxedge.runtime.scan import Block
from proxedge.runtime.scanners.base import Geometry

_TOO_LOW, _TOO_HIGH = 2.0, 0.4


@dataclass(frozen=True)
class Posed:
    """A block with its own operator, and its data as that takes them."""

    geometry: Geometry
    block: Block
    operator: Operator
    data: np.ndarray
    kept: int = 1
    """How many slices of the result it gives."""

    @property
    def first(self) -> int:
        return self.block.slices.start

    @cached_property
    def noise(self) -> Noise:
        if self.operator.noise:
            return self.operator.noise
        std = self.geometry.noise_level(self.data)
        return Noise(std, std)

    @property
    def measured(self) -> Measured:
        return self.geometry.measured(self.data)

    def residual(self, solution: np.ndarray) -> np.ndarray:
        """Ax − y, for unknowns in physical units."""
        return self.operator.forward(self.geometry.scale.to_working(solution)) - self.data

    def misfit(self, solution: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """How a whole gradient step on the data would change the image that is shown."""
        operator = self.operator
        step = operator.back_project(residual) * (self.geometry.scale.span / operator.norm)
        return operator.shown(solution - step) - operator.shown(solution)

    def size(self, residual: np.ndarray) -> float:
        """The residual's root mean square, to set beside `Noise.level`."""
        return _rms(self.operator.whitened(residual))

    def fit(self, residual: np.ndarray, allowed: float) -> Status:
        """`allowed` is the noise's level, with what no operator models."""
        noise = self.noise
        counted = self.operator.whitened(np.ones_like(residual)) != 0
        status: Status = {"noise_std": noise.std, "data_residual": _rms(residual * counted)}
        if noise.photons:
            status["photons"] = noise.photons
        unmodelled = max(allowed**2 - noise.level**2, 0) ** 0.5
        is_large = status["data_residual"] > _TOO_LOW * math.hypot(noise.std, unmodelled)
        # A run that was cut short, or a coarse grid, leaves a large residual that is not rough.
        if is_large and self._roughness(residual) > _TOO_LOW * noise.level:
            status["noise_assumed"] = "too low"
        # Few data are fitted closely whatever their noise, so their roughness must agree.
        elif max(self.size(residual), self._roughness(self.data)) < _TOO_HIGH * noise.level:
            status["noise_assumed"] = "too high"
        return status

    def _roughness(self, values: np.ndarray) -> float:
        """The level of white noise that would be as rough."""
        if values.shape[-1] < 5:
            return math.inf
        rough = np.diff(values.real, 4, prepend=values.real[..., :4]) / 70**0.5
        rough = np.abs(self.operator.whitened(rough))
        return float(np.median(rough[rough > 0])) / 0.6745 if rough.any() else 0.0


def _rms(values: np.ndarray) -> float:
    """Over what was measured: the rest is exactly 0."""
    parts = np.stack([values.real, values.imag]) if np.iscomplexobj(values) else values
    return float(np.sqrt(np.square(parts, dtype=float).sum() / max(1, np.count_nonzero(parts))))
