"""MRI with coils: y = F S x, for coil maps S and a Fourier transform F at the measured frequencies.

The prior knows only real images. So the image's smooth phase, as the centre of k-space shows it,
is moved into S. What is left of x is nearly real, and the unknowns are its real and imaginary
parts, as two images.
"""

from typing import Protocol

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.linear.primitives import Complex, Linear, Spread


class Sampling(Protocol):
    """What a mask or a trajectory measures of one coil's image."""

    @property
    def samples(self) -> Shape: ...

    @property
    def fourier(self) -> Linear: ...

    @property
    def weight(self) -> Linear: ...

    @property
    def aliasing(self) -> Linear:
        """FᴴWF."""

    @property
    def density(self) -> np.ndarray:
        """The cells of k-space that each sample stands for."""

    @property
    def norm(self) -> float:
        """‖FᴴWF‖, which bounds the norm for any normalised maps."""


class Sense(Operator):
    """`maps[..., coils, rows, columns]` are normalised."""

    def __init__(self, sampling: Sampling, maps: Array) -> None:
        coils, *sides = maps.real.shape[-3:]
        self.image_shape, self.data_shape = (2, *sides), (coils, *sampling.samples)
        self._sampling, self._coils = sampling, Spread(maps) @ Complex()
        self._matrix, self.weight = sampling.fourier @ self._coils, sampling.weight

    def norm_of(self, gram: Linear) -> float:
        return self._sampling.norm

    def _normal(self) -> Linear:
        return self._coils.adjoint @ self._sampling.aliasing @ self._coils

    def _direct(self, data: np.ndarray) -> np.ndarray:
        return self._matrix.adjoint(data * self._sampling.density)


class RootSumOfSquares(Sense):
    """Its direct image is the classical one, from each coil's own. That needs no maps."""

    def _direct(self, data: np.ndarray) -> np.ndarray:
        images = self._sampling.fourier.adjoint(data * self._sampling.density)
        return Complex().adjoint(np.hypot.reduce(np.abs(images), -3))
