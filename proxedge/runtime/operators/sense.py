"""MRI with coils: y = F S x, for coil maps S and a Fourier transform F at the measured frequencies.

The prior knows only real images. So the image's smooth phase, as the centre of k-space shows it,
is moved into S. What is left of x is nearly real, and the unknowns are its real and imaginary
parts, as two images.
"""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.tracing import Shape, Tensor
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.coils import coarse_images, espirit, normalised
from proxedge.runtime.operators.masks import middle
from proxedge.runtime.operators.primitives import Complex, Linear, Parts, Spread


class Sense(Operator):
    """`maps[coils, rows, columns]` are normalised, and stand in until a slice has its own.

    `aliasing` is FᴴWF. The image that is shown is the magnitude, cropped to `size`.
    """

    def __init__(self, fourier: Linear, aliasing: Linear, maps: np.ndarray, size: Shape) -> None:
        self.shared, self._sides = self, maps.shape[1:]
        self.image_shape = (2, *self._sides)
        self._crop: Any = (..., *map(middle, self._sides, size))
        self._fourier, self._aliasing = fourier, aliasing
        self._set(maps)

    def _set(self, maps: Array, gain: np.ndarray | float = 1.0) -> None:
        self.maps, self._gain = maps, gain
        self._coils = Spread(maps) @ Complex()
        self.forward = self._fourier @ self._coils
        vars(self).pop("gram", None)

    def with_maps(self, maps: np.ndarray | Parts, gain: np.ndarray | float = 1.0) -> Self:
        """This geometry with other normalised maps. `gain` multiplies the image that is shown."""
        other = copy.copy(self)
        other._set(maps, gain)
        return other

    @cached_property
    def gram(self) -> Linear:
        return self._coils.adjoint @ self._aliasing @ self._coils

    def direct(self, data: np.ndarray) -> np.ndarray:
        return self.forward.adjoint(self._compensated(data))

    def _compensated(self, data: np.ndarray) -> np.ndarray:
        """Each sample times the cells of k-space that it stands for."""
        return data

    def _mapped(
        self, data: np.ndarray, centre: np.ndarray, beside: Mapping[str, np.ndarray]
    ) -> tuple[Self, np.ndarray]:
        """A slice's operator and data, given the `centre` of its k-space on a Cartesian grid.

        Without `maps` beside the data, they are estimated. `whitening` mixes the coils.
        """
        shape = self._sides
        gain: np.ndarray | float = 1.0
        if "maps" in beside:
            maps, gain = normalised(beside["maps"])
        else:
            maps = espirit(centre, shape) if len(data) > 1 else np.ones((1, *shape), np.complex64)
        phase = np.angle((maps.conj() * coarse_images(centre, shape)).sum(0))
        if "whitening" in beside:
            data, maps = (np.tensordot(beside["whitening"], x, 1) for x in (data, maps))
            maps, factor = normalised(maps)
            gain = gain * factor
        return self.with_maps(maps * np.exp(1j * phase), gain), data

    @property
    def inputs(self) -> Mapping[str, np.ndarray]:
        return {"maps_real": self.maps.real, "maps_imag": self.maps.imag}

    def fed(self, **inputs: Array) -> Self:
        real, imag = inputs["maps_real"], inputs["maps_imag"]
        return self.with_maps(Parts(real, imag) if isinstance(real, Tensor) else real + 1j * imag)

    def shown(self, unknowns: np.ndarray) -> np.ndarray:
        return (np.abs(Complex()(unknowns)) * self._gain)[self._crop]

    def unknowns(self, images: np.ndarray) -> np.ndarray:
        whole = np.zeros((*images.shape[:-2], *self._sides), np.float32)
        whole[self._crop] = images
        return Complex().adjoint(whole / np.where(self._gain, self._gain, 1).astype(np.float32))


class RootSumOfSquares(Sense):
    """The classical image, from each coil's own. It needs no maps."""

    def for_slice(self, data: np.ndarray, **beside: np.ndarray) -> tuple[Self, np.ndarray]:
        return self.with_maps(*normalised(beside["maps"])) if "maps" in beside else self, data

    def direct(self, data: np.ndarray) -> np.ndarray:
        images = self._fourier.adjoint(self._compensated(data))
        return Complex().adjoint(np.hypot.reduce(np.abs(images), -3))
