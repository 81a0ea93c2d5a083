"""The linear maps from which every operator is built, with `fourier.py` and `sparse.py`.

Each has an exact adjoint and two forms: SciPy, which is fastest on a CPU, and ONNX nodes, which
keep a loop on a GPU. They act on trailing axes, so any leading axes are a batch. Adjoints are
taken in the real inner product Re⟨x, y⟩, which lets a real image have complex measurements.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from proxedge.runtime.engine.arrays import Array, concatenate
from proxedge.runtime.engine.tracing import Tensor


class Parts(NamedTuple):
    """A traced complex array. ONNX has no complex arithmetic on a GPU."""

    real: Tensor
    imag: Tensor | None = None

    @property
    def present(self) -> list[Tensor]:
        """The real part, and the imaginary one if there is one."""
        return [self.real] if self.imag is None else [self.real, self.imag]

    def map(self, function: Callable[[Tensor], Tensor]) -> Parts:
        return Parts(function(self.real), None if self.imag is None else function(self.imag))

    def times(self, factor: Array) -> Parts:
        """The complex product with a constant or other `Parts`."""
        if not _is_complex(factor):
            return self.map(lambda part: part * factor)
        real, imag = self.real * factor.real, self.real * factor.imag
        if self.imag is None:
            return Parts(real, imag)
        return Parts(real - self.imag * factor.imag, imag + self.imag * factor.real)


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
        return x.times(self.weights)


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
            return x.times(self.weights).map(lambda part: part.sum(-3))
        x = x.map(lambda part: part.reshape(*part.shape[:-2], 1, *part.shape[-2:]))
        return x.times(self.weights)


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
