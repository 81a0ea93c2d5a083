"""Cartesian MRI: y = M F S x, for a mask M, the centred unitary DFT F and coil maps S."""

import math
from dataclasses import dataclass, field

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.fourier import Fourier
from proxedge.runtime.linear.primitives import Chain, Diagonal, Linear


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


@dataclass(frozen=True, eq=False)
class Cartesian:
    """The `Sampling` of a mask."""

    samples: Shape
    fourier: Linear
    aliasing: Linear
    weight: Linear = Chain()  # noqa: RUF009 - it is frozen
    density: np.ndarray = field(default_factory=lambda: np.ones((), np.float32))
    norm: float = 1.0
    """It is met when the centre of k-space is sampled."""

    @classmethod
    def of(cls, mask: np.ndarray) -> "Cartesian":
        return cls(mask.shape, centred_fourier(mask), _aliasing(mask))

    def within(self, mask: Array) -> "Cartesian":
        """With only the samples of `mask[..., 1, rows, columns]`, which may be traced."""
        fourier = Diagonal(mask) @ self.fourier
        return Cartesian(self.samples, fourier, fourier.adjoint @ fourier)
