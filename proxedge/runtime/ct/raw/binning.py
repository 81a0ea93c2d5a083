"""Some rows of a flat detector, binned and held in memory."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

_DEAD = 0.02  # of the brightest row's beam


def binned(scan: Scan, rows: Sequence[int], binning: int) -> Scan:
    """These rows of the binned detector. Cells that are left over at its ends are dropped."""

    def part(stack: Stack | None) -> Stack | None:
        return stack and Stack.of(_binned(stack, rows, binning))

    data = Stack.of(_binned(scan.data, rows, binning))
    return replace(scan, data=data, flats=part(scan.flats), darks=part(scan.darks))


def _binned(stack: Stack, rows: Sequence[int], binning: int) -> np.ndarray:
    _, frames, columns = stack.shape
    result = np.empty((len(rows), frames, columns // binning), np.float32)
    cells = iter(stack.only({binning * row + step for row in rows for step in range(binning)}))
    for row in result:
        total = sum(one.astype(np.float32) for one in islice(cells, binning))
        parts = np.asarray(total)[:, : binning * row.shape[1]].reshape(frames, -1, binning)
        row[...] = parts.sum(2) / binning**2
    return result


def mend_dead_rows(scan: Scan) -> None:
    """In a `binned` scan of counts, a row that saw no beam takes the nearest good row's."""
    data = np.asarray(scan.data)
    flats, darks = (None if x is None else np.asarray(x) for x in (scan.flats, scan.darks))

    def level(rows: np.ndarray) -> np.ndarray:
        return np.array([np.nan_to_num(row, posinf=0, neginf=0).mean(0) for row in rows])

    beam = level(data if flats is None else flats) - (0 if darks is None else level(darks))
    bright = np.percentile(beam, 90, axis=1)
    is_dead = (bright <= _DEAD * bright.max()) | ~level(data).any(1)
    if is_dead.all() or not is_dead.any():
        return
    good = np.flatnonzero(~is_dead)
    for row in np.flatnonzero(is_dead):
        for array in (x for x in (data, flats, darks) if x is not None):
            array[row] = array[good[np.abs(good - row).argmin()]]
    warnings.warn(
        f"{is_dead.sum()} detector row(s) saw no beam, and were copied from the nearest good row.",
        stacklevel=2,
    )
