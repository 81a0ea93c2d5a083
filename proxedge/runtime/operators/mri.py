"""Cartesian MRI: y = M F S x, for a mask M, the centred unitary DFT F and coil maps S."""

import copy
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.operators.coils import centre_of, require_centre
from proxedge.runtime.operators.fourier import Fourier
from proxedge.runtime.operators.primitives import Chain, Diagonal, Linear
from proxedge.runtime.operators.sense import RootSumOfSquares, Sense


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


class CartesianMri(Sense):
    norm = 1.0
    """A bound for any maps, which is met when the centre of k-space is sampled."""

    def __init__(self, mask: np.ndarray, maps: np.ndarray, size: Shape) -> None:
        super().__init__(centred_fourier(mask), _aliasing(mask), maps, size)
        self.mask, self.data_shape = mask, maps.shape
        self._centre = (..., *centre_of(mask))

    def for_slice(self, data: np.ndarray, **beside: np.ndarray) -> tuple[Self, np.ndarray]:
        data = (data * self.mask).astype(np.complex64)
        return self._mapped(data, data[self._centre], beside)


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


class ZeroFilled(RootSumOfSquares, CartesianMri):
    pass
