"""From a detector's counts to line integrals."""

from dataclasses import dataclass

import numpy as np

from proxedge.errors import ProxedgeError

_AROUND = 7  # a fault may be up to three columns wide
_SEEN = 20  # so many times the floor cannot read as 0 by chance
_FAULTY = 0.05  # the share of its views that a column must lose to be trusted in none


@dataclass(frozen=True, eq=False)
class Correction:
    """What all of a slice's views showed of its columns. It then corrects any of those views."""

    dark: np.ndarray | np.float32
    beam: np.ndarray
    floor: float
    """The least share of the beam that a reading is taken for."""
    dead: np.ndarray
    """Whether each column is replaced in every view."""

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        passed = (_finite(counts) - self.dark) / self.beam
        return _logged(passed, self.floor, _lost(passed, self.floor) | self.dead)


@dataclass(frozen=True)
class Mended:
    """One slice's line integrals, and what had to be done to get them."""

    sinogram: np.ndarray
    beam: np.ndarray
    """Each column's reading without the object, above the dark level."""
    dead: np.ndarray
    """The columns that were replaced in every view."""
    lost: int
    """How many other readings were replaced."""
    floored: int
    """How many readings were at or below the dark level, where their neighbours are dim too."""
    correction: Correction


def line_integrals(
    counts: np.ndarray, flats: np.ndarray | None = None, darks: np.ndarray | None = None
) -> Mended:
    """−log((counts − dark) / (flat − dark)), for `counts[views, detectors]`.

    Without `flats[frames, detectors]` the beam is taken as even, and the result is right only up
    to a constant, which `less_air` removes.

    >>> mended = line_integrals(np.array([[60, 10, 60]]), np.full((1, 3), 110), np.full((1, 3), 10))
    >>> mended.sinogram.round(2), mended.dead
    (array([[0.69, 0.69, 0.69]], dtype=float32), array([1]))
    """
    dark = np.float32(0) if darks is None else _finite(darks).mean(0)
    signal = _finite(counts) - dark
    if flats is None:
        beam = np.full(signal.shape[1], np.percentile(np.nan_to_num(signal), 99), np.float32)
    else:
        beam = _finite(flats).mean(0) - dark
    dead = ~(beam > 0.1 * np.maximum(_around(beam), 0)) | ~(signal > 0).any(0) | _stuck(signal)
    if dead.all():
        raise ProxedgeError(
            "No detector column reads above the dark level in both the flats and the counts. Check "
            "that flats and darks are not swapped."
        )
    divisor = np.where(dead, 1, beam)
    passed = signal / divisor
    # Half a count, unless the data were scaled and counts can no longer be told.
    floor = min(np.clip(0.5 / np.median(beam[~dead]), 1e-6, 0.01), passed[passed > 0].min())
    lost = _lost(passed, floor)
    dead |= lost.sum(0) > max(1, _FAULTY * len(lost))
    replaced = lost | dead
    if replaced.all(1).any():
        raise ProxedgeError(
            f"View {replaced.all(1).argmax()} has no usable reading. Remove it and its angle."
        )
    sinogram, correction = _logged(passed, floor, replaced), Correction(dark, divisor, floor, dead)
    floored = int(((passed <= 0) & ~replaced).sum())
    beam = np.interp(np.arange(len(beam)), np.flatnonzero(~dead), beam[~dead])
    return Mended(
        sinogram, beam, np.flatnonzero(dead), int((lost & ~dead).sum()), floored, correction
    )


def _lost(passed: np.ndarray, floor: float) -> np.ndarray:
    lost, dim = np.isnan(passed), passed <= 0
    if (views := dim.any(1)).any():
        lost[views] |= dim[views] & (_around(passed[views]) > _SEEN * floor)
    return lost


def _logged(passed: np.ndarray, floor: float, replaced: np.ndarray) -> np.ndarray:
    sinogram = -np.log(np.maximum(passed, floor), dtype=np.float32)
    for index in np.flatnonzero(replaced.any(1)):
        view, bad = sinogram[index], replaced[index]
        view[bad] = np.interp(np.flatnonzero(bad), np.flatnonzero(~bad), view[~bad])
    return sinogram


def less_air(sinogram: np.ndarray, left: int, right: int) -> np.ndarray:
    """Shift each view so that its outermost columns, which see only air, transmit 1 on average."""
    air = np.concatenate([sinogram[:, :left], sinogram[:, sinogram.shape[1] - right :]], 1)
    least = air.min(1, keepdims=True)
    return sinogram - least + np.log(np.exp(least - air).mean(1, keepdims=True))


def _finite(values: np.ndarray) -> np.ndarray:
    values = np.asarray(values, np.float32)
    return np.where(infinite, np.nan, values) if (infinite := np.isinf(values)).any() else values


def _around(values: np.ndarray) -> np.ndarray:
    from scipy.ndimage import median_filter

    size = (1,) * (values.ndim - 1) + (_AROUND,)
    return median_filter(np.nan_to_num(values), size, mode="mirror")


def _stuck(signal: np.ndarray) -> np.ndarray:
    """Columns that never change, among ones that do."""
    spread = np.ptp(signal, axis=0)
    return (spread == 0) & (_around(spread) > 0) & (len(signal) >= 8)
