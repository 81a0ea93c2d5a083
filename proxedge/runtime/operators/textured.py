"""Denoising an image whose noise is stronger at some frequencies than at others."""

import copy
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.operators.base import Noise
from proxedge.runtime.operators.fourier import mirrored_filter
from proxedge.runtime.operators.imaging import Unchanged
from proxedge.runtime.operators.primitives import Linear

Power = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""`(image, frequencies down, frequencies across) → its noise's power at each pair`."""

_WHITE = 0.7
"""The white noise that is assumed beside the image's own, as a share of its variance."""


class Textured(Unchanged):
    """W is a filter with the response c²/(N(f) + c²), for noise of power N(f)."""

    def __init__(self, shape: Shape, power: Power) -> None:
        super().__init__(shape)
        self.shared, self._power = self, power
        self.response: Array = np.ones([side + 1 for side in shape], np.float32)

    @property
    def gram(self) -> Linear:
        return self.weight

    @property
    def inputs(self) -> Mapping[str, np.ndarray]:
        return {"response": self.response}

    def fed(self, **inputs: Array) -> Self:
        other = copy.copy(self)
        other.response = inputs["response"]
        other.weight = mirrored_filter(other.response)
        return other

    def for_slice(self, data: np.ndarray, **beside: np.ndarray) -> tuple[Self, np.ndarray]:
        power = self._power(data, *(np.linspace(0, 0.5, side + 1) for side in data.shape))
        variance = float(power.mean())
        white = _WHITE * variance
        own = self.fed(response=(1 / (1 + power / (white or 1))).astype(np.float32))
        own.noise = Noise(variance**0.5, white**0.5)
        return own, data

    def coloured(self, white: np.ndarray) -> np.ndarray:
        return mirrored_filter(np.sqrt(1 / self.response - 1))(white)

    def whitened(self, residual: np.ndarray) -> np.ndarray:
        return residual * _WHITE**0.5
