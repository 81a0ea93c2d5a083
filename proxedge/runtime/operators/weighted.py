"""CT with each ray weighted by its count of photons, which is the inverse of its variance."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.fft

from proxedge.runtime.engine.arrays import Array, minimum
from proxedge.runtime.operators.base import Noise, Operator
from proxedge.runtime.operators.primitives import Diagonal, Linear
from proxedge.runtime.operators.ramp import Overlap, detector_filter

_KNEE = 0.08
"""In cycles a pixel. Above it the data keep their statistical weight, however many the views."""


@dataclass(frozen=True)
class Exposure:
    """How well each ray of one slice was lit. Arrays are shaped like its data."""

    light: np.ndarray
    """A ray's expected count, over the count from which a ray has full weight."""
    starved: np.ndarray
    noise: Noise


class CountWeighted(Operator):
    """A CT operator with W = M·R·D·R·M. R² is a capped ramp, and D = min(1, `light`).

    Since R·D·R ⪯ R², one norm bounds that of every slice, with nothing to estimate. M is 0 for
    starved rays, which R would otherwise spread to their neighbours. A slice that has any gets its
    own norm estimated, and M scaled down until the bound holds again.
    """

    def __init__(
        self, scanner: Operator, overlap: Overlap, exposure: Callable[..., Exposure]
    ) -> None:
        self.scanner, self.shared, self._exposure = scanner, self, exposure
        self.image_shape, self.data_shape = scanner.image_shape, scanner.data_shape
        self.forward, self.volumetric = scanner.forward, scanner.volumetric
        self.traceable = scanner.traceable
        period = scipy.fft.next_fast_len(math.ceil(1.25 * self.data_shape[-1]), real=True)
        response = overlap.ramp(period, lowest=0.5, most=_KNEE)
        self._root = detector_filter(self.data_shape[-1], period, np.sqrt(response))
        self._set(*np.broadcast_to(np.float32(1), (2, *self.data_shape)))

    def _set(self, light: Array, used: Array) -> None:
        self.light, self.used = light, used
        half = self._root @ Diagonal(used)
        self.weight = half.adjoint @ Diagonal(minimum(light, 1)) @ half

    @property
    def gram(self) -> Linear:
        return self.forward.adjoint @ self.weight @ self.forward

    @cached_property
    def norm(self) -> float:
        return self.estimated_norm() if self.shared is self else self.shared.norm

    @property
    def inputs(self) -> Mapping[str, np.ndarray]:
        return {"light": self.light, "used": self.used}

    def fed(self, **inputs: Array) -> Self:
        other = copy.copy(self)
        other._set(**inputs)
        return other

    def for_slice(self, data: np.ndarray, **beside: np.ndarray) -> tuple[Self, np.ndarray]:
        """`beam` is the flat field, if it is known."""
        exposure = self._exposure(data, **beside)
        used, noise = (~exposure.starved).astype(np.float32), exposure.noise
        own = self.fed(light=exposure.light, used=used)
        if exposure.starved.any():
            shrunk = min(self.norm / own.estimated_norm(), 1) ** 0.5
            own = self.fed(light=exposure.light, used=shrunk * used)
            noise = replace(noise, level=shrunk * noise.level)
        own.noise = noise
        return own, data

    def coloured(self, white: np.ndarray) -> np.ndarray:
        scale = self.used * np.sqrt(self.light)
        return np.divide(white, scale, out=np.zeros_like(white), where=scale > 0)

    def whitened(self, residual: np.ndarray) -> np.ndarray:
        return residual * self.used * np.sqrt(self.light)

    def direct(self, data: np.ndarray) -> np.ndarray:
        return self.scanner.direct(data)

    def ceiling(self, data: np.ndarray) -> np.ndarray | None:
        return self.scanner.ceiling(data)

    def shown(self, unknowns: np.ndarray) -> np.ndarray:
        return self.scanner.shown(unknowns)

    def unknowns(self, images: np.ndarray) -> np.ndarray:
        return self.scanner.unknowns(images)
