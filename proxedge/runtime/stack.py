"""Slices that need not all be in memory at once."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np


@dataclass(frozen=True, eq=False)
class _Held:
    array: np.ndarray

    def __call__(self) -> Iterator[np.ndarray]:
        return iter(self.array)


@dataclass(frozen=True)
class Stack:
    """An array `[slices, ...]` that is produced slice by slice, each time it is iterated over."""

    shape: tuple[int, ...]
    slices: Callable[[], Iterator[np.ndarray]]

    @classmethod
    def of(cls, array: np.ndarray) -> "Stack":
        return cls(array.shape, _Held(array))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.slices()

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if isinstance(self.slices, _Held):
            return np.array(self.slices.array, dtype, copy=copy)
        return np.stack(list(self), dtype=dtype)

    def middle(self) -> np.ndarray:
        return next(islice(self, len(self) // 2, None))

    def only(self, indices: Collection[int]) -> "Stack":
        """These slices, in their own order. None after the last of them is read."""

        def kept() -> Iterator[np.ndarray]:
            numbered = enumerate(islice(self, max(indices) + 1))
            return (one for index, one in numbered if index in indices)

        return Stack((len(indices), *self.shape[1:]), kept)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Stack":
        """`function` of each slice. It runs on the first slice now, to learn the shape."""
        shape = (len(self), *function(next(iter(self))).shape)
        return Stack(shape, lambda: map(function, self))
