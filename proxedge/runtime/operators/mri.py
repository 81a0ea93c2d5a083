"""Cartesian MRI: y = M F S x, for a mask M, the centred unitary DFT F and coil maps S.

The prior knows only real images. So the image's smooth phase, as the centre of k-space shows it,
is moved into S. What is left of x is nearly real, and the unknowns are its real and imaginary
parts, as two images.
"""

import copy
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.tracing import Shape, Tensor
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.coils import (
    centre_of,
    coarse_images,
    espirit,
    normalised,
    require_centre,
)
from proxedge.runtime.operators.masks import middle
from proxedge.runtime.operators.primitives import (
    Chain,
    Complex,
    Diagonal,
    Fourier,
    Linear,
    Parts,
    Spread,
)


def centred_fourier(mask: np.ndarray) -> Linear:
    """M F. Phase ramps put the origins of the image and of k-space at index n // 2."""
    before = [np.exp(2j * np.pi * (n // 2) * np.arange(n) / n) for n in mask.shape]
    after = np.outer(*(ramp / ramp[len(ramp) // 2] for ramp in before)) / math.sqrt(mask.size)
    down, across = (Fourier(axis, mask.shape[axis], mask.shape[axis]) for axis in (-2, -1))
    return Diagonal(after * mask) @ down @ across @ Diagonal(np.outer(*before))


def _aliasing(mask: np.ndarray) -> Linear:
    """Fᴴ M F. It needs no ramps, and no transform along an axis on which the mask is constant."""
    weights, transform = np.fft.ifftshift(mask).astype(np.float32), Chain()
    for axis in (-1, -2):
        length, line = mask.shape[axis], weights.take([0], axis)
        if (weights == line).all():
            weights = line
        else:
            weights = weights / length
            transform = Chain((transform, Fourier(axis, length, length)))
    return transform.adjoint @ Diagonal(weights) @ transform


class CartesianMri(Operator):
    """`maps[coils, rows, columns]` are normalised, and stand in until a slice has its own.

    The image that is shown is the magnitude, cropped to `size`.
    """

    norm = 1.0
    """A bound for any maps, which is met when the centre of k-space is sampled."""

    def __init__(self, mask: np.ndarray, maps: np.ndarray, size: Shape) -> None:
        self.mask, self.shared = mask, self
        self.image_shape = (2, *mask.shape)
        self.data_shape = maps.shape
        self._centre = (..., *centre_of(mask))
        self._crop: Any = (..., *map(middle, mask.shape, size))
        self._fourier, self._aliasing = centred_fourier(mask), _aliasing(mask)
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
        return self.forward.adjoint(data)

    def for_slice(self, data: np.ndarray, **beside: np.ndarray) -> tuple[Self, np.ndarray]:
        """Without `maps` beside the data, they are estimated. `whitening` mixes the coils."""
        data = (data * self.mask).astype(np.complex64)
        centre, shape = data[self._centre], self.mask.shape
        gain: np.ndarray | float = 1.0
        if "maps" in beside:
            maps, gain = normalised(beside["maps"])
        else:
            maps = espirit(centre, shape) if len(data) > 1 else np.ones_like(data)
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
        whole = np.zeros((*images.shape[:-2], *self.mask.shape), np.float32)
        whole[self._crop] = images
        return Complex().adjoint(whole / np.where(self._gain, self._gain, 1).astype(np.float32))


class EachSliceMasked(CartesianMri):
    """Each slice measures its own part of `mask`: wherever its data are not 0."""

    def __init__(self, mask: np.ndarray, maps: np.ndarray, size: Shape) -> None:
        super().__init__(mask, maps, size)
        self._unmasked = centred_fourier(np.ones_like(mask))
        self._own: Array = mask[None].astype(np.float32)

    @cached_property
    def gram(self) -> Linear:
        return self.forward.adjoint @ self.forward

    def _masked(self, mask: Array) -> Self:
        other = copy.copy(self)
        other._own, other._fourier = mask, Diagonal(mask) @ self._unmasked
        other._set(self.maps)
        return other

    def for_slice(self, data: np.ndarray, **beside: np.ndarray) -> tuple[Self, np.ndarray]:
        mask = np.asarray(data.any(0)) if data.any() else self.mask
        if len(data) > 1 and "maps" not in beside:
            require_centre(mask)
        own = self._masked(mask[None].astype(np.float32))
        own._centre = (..., *centre_of(mask))
        return super(EachSliceMasked, own).for_slice(data, **beside)

    @property
    def inputs(self) -> Mapping[str, np.ndarray]:
        return {**super().inputs, "mask": self._own}

    def fed(self, **inputs: Array) -> Self:
        return super().fed(**inputs)._masked(inputs["mask"])


class ZeroFilled(CartesianMri):
    """The classical image: the root sum of squares of each coil's inverse DFT. It needs no maps."""

    def for_slice(self, data: np.ndarray, **beside: np.ndarray) -> tuple[Self, np.ndarray]:
        return self.with_maps(*normalised(beside["maps"])) if "maps" in beside else self, data

    def direct(self, data: np.ndarray) -> np.ndarray:
        return Complex().adjoint(np.hypot.reduce(np.abs(self._fourier.adjoint(data)), -3))
