"""The linear maps from which every operator is built.

Each has an exact adjoint and two forms: SciPy, which is fastest on a CPU, and ONNX nodes, which
keep a loop on a GPU. They act on trailing axes, so any leading axes are a batch. Adjoints are
taken in the real inner product Re⟨x, y⟩, which lets a real image have complex measurements.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.fft

from proxedge.runtime.engine.arrays import Array, concatenate
from proxedge.runtime.engine.tracing import Shape, Tensor

if TYPE_CHECKING:
    from scipy.sparse import sparray

_TABLE_ENTRIES = 2**21
"""A gather makes a value for each entry of its table and each image, so tables are kept small."""


class Parts(NamedTuple):
    """A traced complex array. ONNX has no complex arithmetic on a GPU."""

    real: Tensor
    imag: Tensor | None = None

    def map(self, function: Callable[[Tensor], Tensor]) -> Parts:
        return Parts(function(self.real), None if self.imag is None else function(self.imag))

    def times(self, factor: Array, product: Callable[[Tensor, Array], Tensor]) -> Parts:
        """The complex product with a constant or other `Parts`, from a real bilinear `product`."""
        if not _is_complex(factor):
            return self.map(lambda part: product(part, factor))
        real, imag = product(self.real, factor.real), product(self.real, factor.imag)
        if self.imag is None:
            return Parts(real, imag)
        return Parts(real - product(self.imag, factor.imag), imag + product(self.imag, factor.real))


def _is_complex(x: Array) -> bool:
    return isinstance(x, Parts) or (not isinstance(x, Tensor) and np.iscomplexobj(x))


class Linear(ABC):
    """A linear map. `b @ a` applies `a` and then `b`."""

    @property
    @abstractmethod
    def adjoint(self) -> Linear: ...

    @abstractmethod
    def compute(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def record(self, x: Parts) -> Parts: ...

    def __call__(self, x: Array) -> Array:
        if not isinstance(x, Tensor):
            return self.compute(x)
        result = self.record(Parts(x))
        if result.imag is not None:
            raise TypeError("a traced map must end in real values")
        return result.real

    def __matmul__(self, first: Linear) -> Linear:
        return Chain((first, self))


@dataclass(frozen=True, eq=False)
class Chain(Linear):
    """Maps applied in order. With none, it is the identity."""

    maps: tuple[Linear, ...] = ()

    @cached_property
    def adjoint(self) -> Linear:
        return Chain(tuple(step.adjoint for step in reversed(self.maps)))

    def compute(self, x: np.ndarray) -> np.ndarray:
        for step in self.maps:
            x = step.compute(x)
        return x

    def record(self, x: Parts) -> Parts:
        for step in self.maps:
            x = step.record(x)
        return x


class Diagonal(Linear):
    """Multiplication by weights that broadcast against the input without enlarging it.

    In a traced step real weights may be the graph's own inputs.
    """

    def __init__(self, weights: Array) -> None:
        kind = np.complex64 if _is_complex(weights) else np.float32
        self.weights: Array = weights if isinstance(weights, Tensor) else np.asarray(weights, kind)

    @cached_property
    def adjoint(self) -> Linear:
        return Diagonal(self.weights.conj()) if _is_complex(self.weights) else self

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x * self.weights

    def record(self, x: Parts) -> Parts:
        return x.times(self.weights, operator.mul)


@dataclass(frozen=True, eq=False)
class Spread(Linear):
    """Copies of an image, each times its own complex weights `[..., copies, rows, columns]`.

    The adjoint is a weighted sum. In a traced step the weights may be the graph's own inputs.
    """

    weights: np.ndarray | Parts
    transposed: bool = False

    @cached_property
    def adjoint(self) -> Linear:
        weights: Array = self.weights
        traced = isinstance(weights, Parts)
        conjugate = Parts(weights.real, -weights.imag) if traced else weights.conj()
        return Spread(conjugate, not self.transposed)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return (x * self.weights).sum(-3) if self.transposed else x[..., None, :, :] * self.weights

    def record(self, x: Parts) -> Parts:
        if self.transposed:
            return x.times(self.weights, operator.mul).map(lambda part: part.sum(-3))
        x = x.map(lambda part: part.reshape(*part.shape[:-2], 1, *part.shape[-2:]))
        return x.times(self.weights, operator.mul)


class RealPart(Linear):
    """The real part, an orthogonal projection."""

    @property
    def adjoint(self) -> Linear:
        return self

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.real

    def record(self, x: Parts) -> Parts:
        return Parts(x.real)


@dataclass(frozen=True, eq=False)
class Complex(Linear):
    """A complex image from its two parts, `[..., 2, rows, columns]`."""

    transposed: bool = False

    @cached_property
    def adjoint(self) -> Linear:
        return Complex(not self.transposed)

    def compute(self, x: np.ndarray) -> np.ndarray:
        if self.transposed:
            return np.stack([x.real, x.imag], -3)
        return x[..., 0, :, :] + 1j * x[..., 1, :, :]

    def record(self, x: Parts) -> Parts:
        *lead, rows, columns = x.real.shape
        if self.transposed:
            parts = [x.real, 0 * x.real if x.imag is None else x.imag]
            return Parts(
                concatenate([p.reshape(*lead, 1, rows, columns) for p in parts], len(lead))
            )
        real, imag = x.real[..., :1, :, :], x.real[..., 1:, :, :]
        return Parts(real, imag).map(lambda part: part.reshape(*lead[:-1], rows, columns))


@dataclass(frozen=True, eq=False)
class Fourier(Linear):
    """The unscaled DFT along axis −1 or −2, of `size` values at `offset` among `period` zeros.

    With `half`, the input is real and only frequencies up to period/2 are kept, or the first `kept`
    of those. The traced form multiplies by cosine and sine matrices, since the DFT operator has no
    CUDA kernel.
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

    @cached_property
    def _matrix(self) -> np.ndarray:
        frequencies = np.arange(self.period // 2 + 1 if self.half else self.period)[: self.kept]
        turns = np.outer(frequencies, self.offset + np.arange(self.size)) % self.period
        matrix = np.exp(-2j * np.pi * turns / self.period).astype(np.complex64)
        return matrix.conj().T if self.transposed else matrix

    def _product(self, x: Tensor, matrix: np.ndarray) -> Tensor:
        shape = list(x.shape)
        shape[self.axis] = len(matrix)
        graph = x.graph
        inputs = [x, graph.constant(matrix.T)] if self.axis == -1 else [graph.constant(matrix), x]
        return graph.node("MatMul", inputs, tuple(shape))

    def record(self, x: Parts) -> Parts:
        if not (self.transposed and self.half):
            return x.times(self._matrix, self._product)
        real = self._product(x.real, self._matrix.real)
        return Parts(real if x.imag is None else real - self._product(x.imag, self._matrix.imag))


@dataclass(frozen=True, eq=False)
class Sparse(Linear):
    """A real sparse matrix, from trailing axes of shape `source` to ones of shape `target`.

    The traced form only gathers, in the adjoint too: ONNX Runtime's scatter loses updates when
    it has several threads, and TensorRT has none that adds.
    """

    matrix: sparray
    source: Shape
    target: Shape

    @cached_property
    def adjoint(self) -> Linear:
        return Sparse(self.matrix.T, self.target, self.source)

    def compute(self, x: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(x.reshape(-1, math.prod(self.source)).T)
        reals = columns.view(columns.real.dtype)
        if reals.shape[1] == 2 and self.matrix.format == "csr":  # SciPy is twice as slow on both
            product = np.stack([self.matrix @ column for column in reals.T], 1).view(columns.dtype)
        else:
            product = (self.matrix @ reals).view(columns.dtype)
        return np.ascontiguousarray(product.T).reshape(*x.shape[: -len(self.source)], *self.target)

    @cached_property
    def _buckets(self) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
        """Rows of similar length as dense (index, weight) tables, and where each row ends up."""
        matrix = self.matrix.tocsr()
        lengths = np.diff(matrix.indptr)
        classes = np.ceil(2 * np.log2(np.maximum(lengths, 1)))
        tables = []
        for each in np.unique(classes):
            rows = np.flatnonzero(classes == each)
            slots = np.arange(max(1, lengths[rows].max()))
            for part in np.array_split(rows, -(-len(rows) * len(slots) // _TABLE_ENTRIES)):
                used = slots < lengths[part, None]
                entries = np.where(used, matrix.indptr[part, None] + slots, 0)
                tables.append((matrix.indices[entries], matrix.data[entries] * used))
        return tables, np.argsort(np.argsort(classes, kind="stable"))

    def _gathered(self, x: Tensor) -> Tensor:
        def take(values: Tensor, indices: np.ndarray) -> Tensor:
            inputs = [values, x.graph.constant(indices, np.int32)]
            return x.graph.node("Gather", inputs, (values.shape[0], *indices.shape), axis=1)

        tables, places = self._buckets
        flat = x.reshape(-1, math.prod(self.source))
        rows = concatenate([(take(flat, index) * weight).sum(2) for index, weight in tables], 1)
        if (np.diff(places) < 0).any():
            rows = take(rows, places)
        return rows.reshape(*x.shape[: -len(self.source)], *self.target)

    def record(self, x: Parts) -> Parts:
        return x.map(self._gathered)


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
