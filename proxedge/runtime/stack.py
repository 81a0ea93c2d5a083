"""Slices that need not all be in memory at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Stack:
    """An array `[slices, ...]` that is produced slice by slice, each time it is iterated over."""

    shape: tuple[int, ...]
    slices: Callable[[], Iterator[np.ndarray]]

    @classmethod
    def of(cls, array: np.ndarray) -> "Stack":
        return cls(array.shape, lambda: iter(array))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.slices()

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.stack(list(self), dtype=dtype)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Stack":
        """`function` of each slice. It runs on the first slice now, to learn the shape."""
        shape = (len(self), *function(next(iter(self))).shape)
        return Stack(shape, lambda: map(function, self))
