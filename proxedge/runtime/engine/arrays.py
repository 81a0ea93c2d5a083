"""The few operations, beyond arithmetic, that a step may use. Each runs on NumPy or is traced."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from proxedge.runtime.engine.tracing import Tensor

Array: TypeAlias = Any
"""A float32 `numpy.ndarray`, or the `Tensor` that stands for one. The first axis is the batch."""

_TINY = 1e-30


def dot(a: Array, b: Array) -> Array:
    """Each sample's inner product, shaped to broadcast against the samples."""
    if isinstance(a, Tensor):
        return (a * b).sum(tuple(range(1, a.ndim)), keepdims=True)
    # einsum, unlike BLAS, starts no threads and adds in the same order for any batch size.
    rows = np.einsum("...i,...i->...", a, b)
    return rows.sum(tuple(range(1, rows.ndim))).reshape(-1, *[1] * (a.ndim - 1))


def maximum(x: Array, floor: float) -> Array:
    return x.maximum(floor) if isinstance(x, Tensor) else np.maximum(x, floor)


def minimum(x: Array, ceiling: float) -> Array:
    return -maximum(-x, -ceiling)


def clip(x: Array, floor: Array | None, ceiling: Array | None) -> Array:
    x = x if floor is None else maximum(x, floor)
    return x if ceiling is None else x - maximum(x - ceiling, 0)


def ratio(numerator: Array, denominator: Array) -> Array:
    """Division by a number that is never negative, with 0/0 = 0."""
    return numerator / maximum(denominator, _TINY)


def is_positive(x: Array) -> Array:
    """1 or 0, for a number that is never negative."""
    return ratio(x, x)


def sqrt(x: Array) -> Array:
    return x.apply("Sqrt", x.shape) if isinstance(x, Tensor) else np.sqrt(x)


def pad(x: Array, rows: tuple[int, int], columns: tuple[int, int]) -> Array:
    """Zeros before and after the last two axes."""
    if not any(rows + columns):
        return x
    shape = (*x.shape[:-2], x.shape[-2] + sum(rows), x.shape[-1] + sum(columns))
    if isinstance(x, Tensor):
        lead = [0] * (x.ndim - 2)
        return x.apply("Pad", shape, [*lead, rows[0], columns[0], *lead, rows[1], columns[1]])
    padded = np.zeros(shape, x.dtype)
    padded[..., rows[0] : shape[-2] - rows[1], columns[0] : shape[-1] - columns[1]] = x
    return padded


def concatenate(parts: Sequence[Array], axis: int = 0) -> Array:
    first = parts[0]
    if len(parts) == 1:
        return first
    if not isinstance(first, Tensor):
        return np.concatenate(parts, axis)
    shape = list(first.shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return first.graph.node("Concat", parts, tuple(shape), axis=axis)


def stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """As `np.stack`, but one array alone, which may be a whole volume, is not copied."""
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)
