"""Slices that need not all be in memory at once."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import TypeAlias

import numpy as np

Indices: TypeAlias = Sequence[int]
"""Places along one axis, in rising order."""
Reader: TypeAlias = Callable[[Indices, Indices], Iterator[np.ndarray]]
"""Given some slices and some frames, it yields `array[slice, frames]` for each of the slices."""


@dataclass(frozen=True, eq=False)
class _Held:
    array: np.ndarray

    def __call__(self) -> Iterator[np.ndarray]:
        return iter(self.array)

    def read(self, slices: Indices, frames: Indices) -> Iterator[np.ndarray]:
        return (self.array[index, as_index(frames)] for index in slices)


@dataclass(frozen=True)
class Stack:
    """An array `[slices, frames, ...]` that is produced slice by slice, each time it is iterated
    over. In a CT scan, the slices are the detector's rows and the frames are the views."""

    shape: tuple[int, ...]
    slices: Callable[[], Iterator[np.ndarray]]
    reader: Reader | None = None
    """Given where some slices can be had without those before them."""
    splits: bool = False
    """Whether some frames of a slice can be had without the others, too."""

    @classmethod
    def of(cls, array: np.ndarray) -> "Stack":
        held = _Held(array)
        return cls(array.shape, held, held.read, True) if array.ndim > 1 else cls(array.shape, held)

    @classmethod
    def read_by(cls, reader: Reader, shape: tuple[int, ...], *, splits: bool = True) -> "Stack":
        return cls(shape, lambda: reader(range(shape[0]), range(shape[1])), reader, splits)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.slices()

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if isinstance(self.slices, _Held):
            return np.array(self.slices.array, dtype, copy=copy)
        whole = np.empty(0)
        for index, one in enumerate(self):
            if index == 0:
                whole = np.empty((len(self), *one.shape), dtype or one.dtype)
            elif dtype is None and one.dtype != whole.dtype:
                whole = whole.astype(np.result_type(whole, one), copy=False)
            whole[index] = one
        return whole

    def read(self, slices: Indices, frames: Indices | None = None) -> Iterator[np.ndarray]:
        """These slices, with all their frames or with some. None after the last one is read."""
        if self.reader:
            return self.reader(slices, range(self.shape[1]) if frames is None else frames)
        wanted, numbered = set(slices), enumerate(islice(self, slices[-1] + 1))
        kept = (one for index, one in numbered if index in wanted)
        return kept if frames is None else (one[as_index(frames)] for one in kept)

    def middle(self) -> np.ndarray:
        return next(self.read([len(self) // 2]))

    def only(self, indices: Collection[int]) -> "Stack":
        """These slices, in their own order."""
        return self.part(sorted(indices))

    def part(self, slices: Indices, frames: Indices | None = None) -> "Stack":
        """Some frames of some slices, which are not read yet. A slice may be listed again."""
        if frames is None and not self.reader and len(set(slices)) == len(slices):
            return Stack((len(slices), *self.shape[1:]), lambda: self.read(slices))
        kept = range(self.shape[1]) if frames is None else frames

        def read(some: Indices, own: Indices) -> Iterator[np.ndarray]:
            times = {index: len(list(each)) for index, each in groupby(_among(slices, some))}
            found = self.read(list(times), _among(kept, own))
            for one, count in zip(found, times.values(), strict=True):
                yield from [one] * count

        return Stack.read_by(read, (len(slices), len(kept), *self.shape[2:]), splits=self.splits)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Stack":
        """`function` of each slice. It runs on the first slice now, to learn the shape."""
        shape = (len(self), *function(next(self.read([0]))).shape)

        def read(slices: Indices, frames: Indices) -> Iterator[np.ndarray]:
            return (function(one)[as_index(frames)] for one in self.read(slices))

        can_seek = self.reader and len(shape) > 1
        return Stack(shape, lambda: map(function, self), read if can_seek else None)

    def map_frames(self, function: Callable[[np.ndarray], np.ndarray]) -> "Stack":
        """`function` of each slice, where it treats each frame by itself and keeps the shape."""

        def read(slices: Indices, frames: Indices) -> Iterator[np.ndarray]:
            return map(function, self.read(slices, frames))

        return Stack(self.shape, lambda: map(function, self), read, self.splits)


def as_index(indices: Indices) -> slice | list[int]:
    """For NumPy, which takes a slice without copying."""
    if isinstance(indices, range):
        return slice(indices.start, indices.stop, indices.step)
    return list(indices)


def spread(count: int, most: int) -> range:
    """At most so many of `count` places, evenly spaced and away from the ends.

    >>> list(spread(12, 3))
    [1, 5, 9]
    """
    step = -(-count // most)
    return range((step - 1) // 2, count, step)


def _among(indices: Indices, places: Indices) -> Indices:
    if isinstance(places, range):
        return indices[places.start : places.stop : places.step]
    return [indices[place] for place in places]
