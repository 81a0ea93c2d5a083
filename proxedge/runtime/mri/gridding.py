"""MRI along any trajectory: F is a NUFFT on the unitary DFT's scale, and W evens its density."""

import math
from functools import cached_property

import numpy as np
import scipy.fft

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.fourier import Fourier
from proxedge.runtime.linear.lanczos import largest_eigenvalue
from proxedge.runtime.linear.masks import middle
from proxedge.runtime.linear.nufft import complex_nufft
from proxedge.runtime.linear.primitives import Complex, Diagonal, Linear
from proxedge.runtime.mri.coils import LARGEST_CENTRE, LEAST_CENTRE
from proxedge.runtime.mri.masked import centred_fourier

_DENSITY_STEPS = 8
_RELAXATION = 1.5
_CENTRE_SIDES = (LARGEST_CENTRE, 64)
_HELD = 0.9  # the share of the signal's energy that coil maps are estimated from
_COVERED = 0.6


class Gridding:
    """The `Sampling` of a trajectory `[readouts, samples, 2]`, in cycles a pixel."""

    def __init__(self, trajectory: np.ndarray, shape: Shape) -> None:
        self.shape, self.samples = shape, trajectory.shape[:2]
        self._reach = np.abs(trajectory * shape).max(-1)  # in cells
        down, across = np.moveaxis(trajectory.astype(float), -1, 0)
        self.fourier = Diagonal(math.prod(shape) ** -0.5) @ complex_nufft(shape, down, across)
        wide = complex_nufft((2 * shape[0], 2 * shape[1]), down, across)
        self.density = _density(wide, shape, down.shape)
        self.weights = self.density / self.density.max()
        self.weight: Linear = Diagonal(self.weights)
        self.aliasing = _toeplitz(wide.adjoint(self.weights.astype(np.complex64)))

    @cached_property
    def norm(self) -> float:
        return largest_eigenvalue(Complex().adjoint @ self.aliasing @ Complex(), (2, *self.shape))

    def centre(self, data: np.ndarray) -> np.ndarray:
        """`[coils, side, side]`: the middle of k-space, by gridding and one correction."""
        gridded = self.fourier.adjoint(data * self.weights)
        images = gridded / self.norm
        images += (gridded - self.aliasing(images)) * (_RELAXATION / self.norm)
        kspace = centred_fourier(np.ones(self.shape))(images)
        side = self._centre_side(data)
        return kspace[:, *(middle(length, min(side, length)) for length in self.shape)]

    def _centre_side(self, data: np.ndarray) -> int:
        """Enough cells to hold most of the signal, which off-resonance moves outwards."""
        power = np.square(np.abs(data), dtype=float).sum(0)
        noise = np.median(power[self._reach >= np.quantile(self._reach, 0.9)])
        signal = (power - noise) * self.density
        within = np.bincount(np.ceil(self._reach).astype(int).ravel(), signal.ravel()).cumsum()
        reach = np.argmax(within >= _HELD * within[-1])
        return int(np.clip(2 * reach + 1, *_CENTRE_SIDES))

    def require_centre(self) -> None:
        covered = self.density[self._reach <= LEAST_CENTRE / 2].sum() / LEAST_CENTRE**2
        if covered < _COVERED:
            raise ProxedgeError(
                f"The trajectory covers {covered:.0%} of the {LEAST_CENTRE} × {LEAST_CENTRE} cells "
                "at the centre of k-space, which is too little to estimate coil maps. Save 'maps' "
                "with the scan, or check the image's size."
            )


def _density(wide: Linear, shape: Shape, samples: Shape) -> np.ndarray:
    """Pipe and Menon's weights, for the kernel sinc² whose width is one cell.

    A sample's weight is the area that it stands for, in cells, and 1 where it is alone.
    """
    triangle = np.outer(*(1 - np.abs(np.arange(-n, n)) / n for n in shape)) / math.prod(shape)
    crowding = wide @ Diagonal(triangle) @ wide.adjoint
    density = np.ones(samples, np.float32)
    for _ in range(_DENSITY_STEPS):
        density /= np.maximum(crowding(density.astype(np.complex64)).real, density)
    return density


def _toeplitz(spread: np.ndarray) -> Linear:
    """The convolution with a point spread function that is twice the image's size."""
    rows, columns = spread.shape
    spectrum = scipy.fft.fft2(np.fft.ifftshift(spread)).real * (4 / spread.size**2)
    transform = Fourier(-1, columns // 2, columns) @ Fourier(-2, rows // 2, rows)
    return transform.adjoint @ Diagonal(spectrum) @ transform
