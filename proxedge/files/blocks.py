"""Reading parts of a scan in few calls, and in little memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from proxedge.runtime.stack import Indices


def runs(indices: Indices, longest: int | None = None) -> list[tuple[slice, slice]]:
    """Each run of neighbours: where it is among the indices, and where it is in the array.

    >>> [(at.start, run.start, run.stop) for at, run in runs([3, 4, 5, 9], longest=2)]
    [(0, 3, 5), (2, 5, 6), (3, 9, 10)]
    """
    step = indices.step if isinstance(indices, range) else 1
    breaks = (np.flatnonzero(np.diff(indices) != step) + 1).tolist()
    starts = [
        start
        for first, last in pairwise([0, *breaks, len(indices)])
        for start in range(first, last, longest or len(indices))
    ]
    return [
        (slice(first, last), slice(indices[first], indices[last - 1] + 1, step))
        for first, last in pairwise([*starts, len(indices)])
    ]


@dataclass
class LastBlock:
    """Rows of radiographs take a pass over all the files, so the last ones read are kept."""

    read: Callable[[Indices, Indices], np.ndarray]
    """Gives `[frames, rows, columns]`, for some frames and some rows."""
    _kept: tuple[Indices, Indices, np.ndarray] | None = None

    def rows(self, frames: Indices, rows: Indices, around: tuple[Indices, Indices]) -> Iterator:
        """`[frames, columns]` for each row. If they are not at hand, all of `around` is read."""
        kept = self._kept
        if kept is None or not (np.isin(frames, kept[0]).all() and np.isin(rows, kept[1]).all()):
            kept = self._kept = None  # never two at once
            kept = self._kept = (*around, self.read(*around))
        places = np.searchsorted(kept[0], frames)
        return (kept[2][places, row] for row in np.searchsorted(kept[1], rows))


@dataclass
class Bookmark:
    """A stream that cannot seek goes on from where it was left, unless that is past the start."""

    frames: Callable[[], Iterator[np.ndarray]]
    _left: list[tuple[int, Iterator[np.ndarray]]] = field(default_factory=list)

    def read(self, entries: Indices, rows: Indices) -> Iterator[np.ndarray]:
        for entry in entries:
            place, stream = self._left.pop() if self._left else (0, self.frames())
            if place > entry:
                place, stream = 0, self.frames()
            for _ in range(entry - place):
                next(stream)
            one = next(stream)
            self._left.append((entry + 1, stream))
            yield one[list(rows)]
