"""The discrete Fourier transform along one axis, and the filters that are made of it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.fft

from proxedge.runtime.engine.arrays import Array, concatenate, pad
from proxedge.runtime.engine.tracing import Shape, Tensor
from proxedge.runtime.linear.primitives import Chain, Diagonal, Linear, Parts, RealPart

_LEAST_GAIN = 3
"""Two stages pass over the data once more, so they must take this many times fewer products."""


@dataclass(frozen=True, eq=False)
class Fourier(Linear):
    """The unscaled DFT along axis −1 or −2, of `size` values at `offset` among `period` zeros.

    With `half`, the input is real and only frequencies up to period/2 are kept, or the first `kept`
    of those. The traced form is one or two matrix products, since the DFT operator has no CUDA
    kernel.
    """

    axis: int
    size: int
    period: int
    offset: int = 0
    half: bool = False
    kept: int | None = None
    transposed: bool = False

    @cached_property
    def adjoint(self) -> Linear:
        return replace(self, transposed=not self.transposed)

    def compute(self, x: np.ndarray) -> np.ndarray:
        axis, period = self.axis, self.period
        window: Any = (
            ...,
            slice(self.offset, self.offset + self.size),
            *[slice(None)] * (-1 - axis),
        )
        if self.transposed and self.half:
            # irfft counts every frequency twice, but for 0 and period/2.
            counted = np.where(2 * np.arange(x.shape[axis]) % period, 0.5, 1).astype(np.float32)
            x = x * counted.reshape(-1, *[1] * (-1 - axis))
            return scipy.fft.irfft(x, period, axis, "forward", overwrite_x=True)[window]
        if self.transposed:
            return scipy.fft.ifft(x, period, axis, "forward")[window]
        transform = scipy.fft.rfft if self.half else scipy.fft.fft
        kept: Any = (..., slice(self.kept), *window[2:])
        if self.size == period:
            return transform(x, period, axis)[kept]
        shape = list(x.shape)
        shape[axis] = period
        padded = np.zeros(shape, x.dtype)
        padded[window] = x
        return transform(padded, period, axis, overwrite_x=True)[kept]

    def record(self, x: Parts) -> Parts:
        places = range(self.offset, self.offset + self.size)
        frequencies = range(self.period // 2 + 1 if self.half else self.period)[: self.kept]
        if self.transposed:
            sums = _Sums(frequencies, places, self.period, sign=1, real=self.half)
        else:
            sums = _Sums(places, frequencies, self.period, sign=-1, real=False)
        before, after = x.real.shape[: self.axis], x.real.shape[self.axis :][1:]
        y = sums(x.map(lambda part: part.reshape(math.prod(before), -1, math.prod(after))))
        return y.map(lambda part: part.reshape(*before, -1, *after))


@dataclass(frozen=True)
class _Sums:
    """y[k] = Σₙ x[n] wⁿᵏ for n in `inputs` and k in `outputs`, with w = exp(sign·2πi / period).

    Let period = P·Q, n = aQ + b and k = c + Pd, where b and c run over the first Q inputs and the
    first P outputs. Since w^(PQ) = 1 (Cooley and Tukey, 1965),

        y[c + Pd] = Σ_b w^(bk) Σ_a w^(aQc) x[aQ + b].

    The inner sum is one matrix product, and the outer is one for each c. They take P products for
    each input and Q for each output, where the whole matrix takes one for each pair.
    """

    inputs: range
    outputs: range
    period: int
    sign: int
    real: bool
    """Whether only the real part of y is wanted."""

    def __call__(self, x: Parts) -> Parts:
        """Along the middle one of three axes."""
        (before, _, after), parts = x.real.shape, len(x.present)
        p, q = self._factors()
        n, k = _in_rows(self.inputs, q), _in_rows(self.outputs, p)  # n[a, b] and k[d, c]
        x = x.map(lambda part: pad(part, (0, n.size - len(self.inputs)), (0, 0)))
        y = concatenate(x.present, 1).transpose(1, 0, 2).reshape(parts * len(n), -1)
        if q > 1:
            inner = self._matrices(k[:1].T, n[:, 0] - n[0, 0], parts, real=False)
            y = _product(inner.reshape(2 * p, -1), y).reshape(p, 2 * q, -1)
            y = _product(self._matrices(k.T, n[0], 2, self.real), y)
        else:
            y = _product(self._matrices(k[:, 0], n[:, 0], parts, self.real), y)
        y = y.reshape(p, -1, before, after).transpose(2, 1, 0, 3).reshape(before, -1, after)
        starts = [0] if self.real else [0, k.size]
        return Parts(*(y[:, start : start + len(self.outputs)] for start in starts))

    def _factors(self) -> tuple[int, int]:
        """The P and Q that take the fewest products, or 1 and 1 for the whole matrix."""
        inputs, outputs, period = len(self.inputs), len(self.outputs), self.period
        products = {(1, 1): inputs * outputs / _LEAST_GAIN} | {
            (p, period // p): inputs * p + outputs * period // p
            for p in range(2, period)
            if period % p == 0
        }
        return min(products, key=products.__getitem__)

    def _matrices(self, k: np.ndarray, n: np.ndarray, parts: int, real: bool) -> np.ndarray:
        """wᵏⁿ as real matrices, for vectors that hold real parts and then any imaginary ones."""
        angles = self.sign * 2 * np.pi / self.period * (k[..., None] * n % self.period)
        cos, sin = np.cos(angles), np.sin(angles)
        blocks = [[cos, -sin]] if real else [[cos, -sin], [sin, cos]]
        return np.block([row[:parts] for row in blocks])


def _in_rows(indices: range, width: int) -> np.ndarray:
    """The indices, carried on until they fill rows of this width."""
    return indices.start + np.arange(math.ceil(len(indices) / width) * width).reshape(-1, width)


def _product(matrices: np.ndarray, x: Tensor) -> Tensor:
    shape = (*matrices.shape[:-1], x.shape[-1])
    return x.graph.node("MatMul", [x.graph.constant(matrices), x], shape)


def convolution(shape: Shape, period: Shape, spectrum: np.ndarray) -> Linear:
    """Circular convolution of a real image, zero-padded to `period`, and cropped again.

    `spectrum` is the kernel's `rfft2`.
    """
    transform = Fourier(-2, shape[0], period[0]) @ Fourier(-1, shape[1], period[1], half=True)
    return (
        transform.adjoint
        @ Diagonal(spectrum * half_spectrum_weights(period[1]) / period[0])
        @ transform
    )


def mirrored_filter(response: Array) -> Linear:
    """A symmetric filter of a real image that is mirrored at its edges, by cosine transforms.

    `response[rows + 1, columns + 1]` is its gain at evenly spaced frequencies from 0 to π.
    """
    transform: Linear = Chain()
    for axis in (-1, -2):
        length = response.shape[axis] - 1
        shift = np.exp(-0.5j * np.pi * np.arange(length + 1) / length)
        factors = shift * np.sqrt(2 * half_spectrum_weights(2 * length))
        fourier = Fourier(axis, length, 2 * length, half=True)
        transform = (
            RealPart() @ Diagonal(factors[:, None] if axis == -2 else factors) @ fourier @ transform
        )
    return transform.adjoint @ Diagonal(response) @ transform


def half_spectrum_weights(period: int) -> np.ndarray:
    """The diagonal D with Fᴴ D F = I, for F the half `Fourier` transform of this period."""
    return np.where(2 * np.arange(period // 2 + 1) % period, 2.0, 1.0) / period
