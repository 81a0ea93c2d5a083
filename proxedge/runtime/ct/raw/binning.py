"""Some rows of a detector, binned as they are read."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Indices, Stack, spread

LARGE_SCAN = 2**29
"""Past so many readings, the axis and the sense are found from a sample of them."""
_SAMPLED_ROWS, _SAMPLED_VIEWS = 16, 32
_CHUNK_VALUES = 2**25
_DEAD = 0.02  # of the brightest row's beam


def with_each(scan: Scan, change: Callable[[Stack], Stack]) -> Scan:
    """With the same change to its data, its flats and its darks."""
    flats, darks = (stack and change(stack) for stack in (scan.flats, scan.darks))
    return replace(scan, data=change(scan.data), flats=flats, darks=darks)


def typical_rows(scan: Scan) -> Scan:
    """A stack of slices or, if it is large, some of them from end to end."""
    if math.prod(scan.data.shape) <= LARGE_SCAN:
        return scan
    rows = spread(len(scan.data), _SAMPLED_ROWS)
    return with_each(scan, lambda stack: stack.part(rows))


def binned(scan: Scan, rows: Indices, binning: int) -> Scan:
    """These rows of the binned detector. Cells that are left over at its ends are dropped."""
    return with_each(scan, lambda stack: _binned(stack, rows, binning))


def _binned(stack: Stack, rows: Indices, binning: int) -> Stack:
    columns = stack.shape[2] // binning

    def read(some: Indices, frames: Indices) -> Iterator[np.ndarray]:
        own = [binning * rows[index] + step for index in some for step in range(binning)]
        cells = (one.astype(np.float32) for one in stack.read(own, frames))
        if binning == 1:
            yield from cells
            return
        for _ in some:
            total = np.asarray(sum(islice(cells, binning)))[:, : binning * columns]
            yield total.reshape(len(frames), columns, binning).sum(2) / binning**2

    return Stack.read_by(read, (len(rows), stack.shape[1], columns), splits=stack.splits)


def in_memory(scan: Scan, binning: int) -> Scan:
    """A `binned` scan, read in one pass over its radiographs."""

    def held(stack: Stack) -> Stack:
        rows, frames, columns = stack.shape
        step = max(_CHUNK_VALUES // (rows * columns * binning**2), 1) if stack.splits else frames
        array = np.empty(stack.shape, np.float32)
        for first in range(0, frames, step):
            some = range(frames)[first : first + step]
            array[:, first : first + step] = stack.part(range(rows), some)
        return Stack.of(array)

    return with_each(scan, held)


def without_dead_rows(scan: Scan) -> Scan:
    """In a scan of counts, a row that saw no beam takes the nearest good row's."""

    def level(stack: Stack) -> np.ndarray:
        return np.array([np.nan_to_num(row, posinf=0, neginf=0).mean(0) for row in stack])

    rows, views, _ = scan.data.shape
    seen = level(scan.data.part(range(rows), spread(views, _SAMPLED_VIEWS)))
    beam = (level(scan.flats) if scan.flats else seen) - (level(scan.darks) if scan.darks else 0)
    bright = np.percentile(beam, 90, axis=1)
    is_dead = (bright <= _DEAD * bright.max()) | ~seen.any(1)
    if is_dead.all() or not is_dead.any():
        return scan
    warnings.warn(
        f"{is_dead.sum()} detector row(s) saw no beam, and were copied from the nearest good row.",
        stacklevel=2,
    )
    good = np.flatnonzero(~is_dead)
    nearest = [int(good[np.abs(good - row).argmin()]) for row in range(rows)]
    return with_each(scan, lambda stack: stack.part(nearest))
