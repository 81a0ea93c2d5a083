"""Operators that degrade an image. Each treats the channels of a colour image alike."""

import math

import numpy as np
import scipy.fft

from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.fourier import (
    Fourier,
    convolution,
    half_spectrum_weights,
    mirrored_filter,
)
from proxedge.runtime.linear.masks import fixed_uniform, lowest
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.linear.primitives import Chain, Diagonal, Linear
from proxedge.runtime.linear.smooth import filled_in, smoothest_fit
from proxedge.runtime.linear.sparse import Sparse
from proxedge.runtime.resample import resample

_FAINT = 0.05  # a blur's data are weighted up to where it leaves this share of the power


class Unchanged(Operator):
    """Plain denoising."""

    norm = 1.0

    def __init__(self, shape: Shape, weight: Linear | None = None) -> None:
        self.image_shape = self.data_shape = shape
        self._matrix, self.weight = Chain(), weight or Chain()

    def _direct(self, data: np.ndarray) -> np.ndarray:
        return data


class Blurred(Operator):
    """Convolution with a kernel of odd sides.

    A blurred picture holds light from beyond its frame. So the unknowns include that margin, and
    nothing is assumed to wrap round or to be mirrored. The weight evens out the frequencies that
    the blur lets through, so that a gradient step restores them all at a similar rate.
    """

    def __init__(self, shape: Shape, kernel: np.ndarray) -> None:
        margins = [side // 2 for side in kernel.shape]
        wide = [n + 2 * margin for n, margin in zip(shape[-2:], margins, strict=True)]
        self.data_shape, self.image_shape = shape, (*shape[:-2], *wide)
        rows, columns = period = [scipy.fft.next_fast_len(n, real=True) for n in wide]
        whole = Fourier(-2, wide[0], rows) @ Fourier(-1, wide[1], columns, half=True)
        frame = Fourier(-2, shape[-2], rows, len(kernel) - 1) @ Fourier(
            -1, shape[-1], columns, kernel.shape[1] - 1, half=True
        )
        spectrum = scipy.fft.rfft2(kernel, period) * half_spectrum_weights(columns) / rows
        self._matrix = frame.adjoint @ Diagonal(spectrum) @ whole
        down, across = (
            np.exp(1j * np.pi * np.outer(np.arange(n + 1) / n, np.arange(side)))
            for n, side in zip(shape[-2:], kernel.shape, strict=True)
        )
        power = (
            np.maximum(*(np.abs(waves @ kernel @ across.T) for waves in (down, down.conj()))) ** 2
        )
        self.weight = mirrored_filter((power.min() + _FAINT) / (power + _FAINT))

    def _direct(self, data: np.ndarray) -> np.ndarray:
        return smoothest_fit(
            self.forward,
            self.image_shape,
            data,
            with_margin(data, self.image_shape),
            smoothing=0.05,
            steps=8,
        )


def with_margin(images: np.ndarray, shape: Shape) -> np.ndarray:
    """Images that are mirrored at their edges, out to this shape."""
    margins = [
        ((wide - n) // 2,) * 2 for wide, n in zip(shape[-2:], images.shape[-2:], strict=True)
    ]
    return np.pad(images, [(0, 0)] * (images.ndim - 2) + margins, "symmetric")


class Masked(Operator):
    """Inpainting. The data have the image's shape, and are 0 where it was not seen."""

    norm = 1.0

    def __init__(self, shape: Shape, mask: np.ndarray) -> None:
        self.image_shape = self.data_shape = shape
        self.mask, self._matrix = mask, Diagonal(mask)

    def _normal(self) -> Linear:
        return self.forward

    def _direct(self, data: np.ndarray) -> np.ndarray:
        return filled_in(self.forward(data), self.mask.astype(np.float32))


class Binned(Operator):
    """Downsampling: the mean of each block of `factor` × `factor` pixels."""

    def __init__(self, shape: Shape, factor: int) -> None:
        from scipy.sparse import csr_array

        rows, columns = (n // factor for n in shape[-2:])
        self.image_shape, self.data_shape = shape, (*shape[:-2], rows, columns)
        down, across = np.indices(shape[-2:]).reshape(2, -1) // factor
        weights = np.full(len(down), factor**-2, np.float32)
        matrix = csr_array((weights, (down * columns + across, np.arange(len(down)))))
        self._matrix, self.norm = Sparse(matrix, shape[-2:], (rows, columns)), factor**-2

    def _direct(self, data: np.ndarray) -> np.ndarray:
        return resample(data, self.image_shape[-2:])


class RandomProjections(Operator):
    """Compressed sensing: random signs, a random circular convolution, then `count` entries.

    The convolution's spectrum has modulus 1, so the rows are orthonormal. The data are
    `[channels, count]`.
    """

    norm = 1.0

    def __init__(self, shape: Shape, count: int, seed: int) -> None:
        from scipy.sparse import eye_array

        size, colour = shape[-2:], len(shape) == 3
        self.image_shape, self.data_shape = shape, (3 if colour else 1, count)
        signs = np.sign(fixed_uniform(size, "signs", seed) - 0.5)
        spectrum = scipy.fft.rfft2(fixed_uniform(size, "filter", seed) - 0.5)
        self._mixing = convolution(size, size, spectrum / np.abs(spectrum)) @ Diagonal(signs)
        self._kept = lowest(fixed_uniform(size, "entries", seed), count)
        rows = eye_array(math.prod(size), dtype=np.float32, format="csr")[self._kept.ravel()]
        self._matrix = Sparse(rows, size, (count,) if colour else (1, count)) @ self._mixing

    def _normal(self) -> Linear:
        return self._mixing.adjoint @ Diagonal(self._kept) @ self._mixing

    def _direct(self, data: np.ndarray) -> np.ndarray:
        start = np.zeros((*data.shape[:-2], *self.image_shape), np.float32)
        rate = float(self._kept.mean())
        return smoothest_fit(
            self.forward,
            self.image_shape,
            data,
            start,
            smoothing=0.3 * rate,
            steps=20,
            mean_gain=rate,
        )
