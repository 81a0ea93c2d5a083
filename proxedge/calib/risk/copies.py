"""Near copies under different names: adjacent slices, or a slice with other noise, size or pose.

Each slice is reduced to a *sketch*: its detail at 64² about its centre of mass, with strong edges
damped, since different people share those. Two sketches that correlate at r, over n independent
details, are as unlikely to be strangers as Fisher's z = artanh(r)·√n is large. Every pair is
compared as it lies. The pairs whose spectra are most alike are also compared at every shift, flip
and quarter turn.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from proxedge.errors import ProxedgeError

_SIDE = 64
_LEAST_SIDE = 32
_SPAN = 5
"""A sketch's side, in standard deviations of the body's mass. An ellipse spans 4."""
_COMPARED = 2**13
"""About so many slices are compared in all, and at least one of each subject."""
_BLOCK = 2**10
_CANDIDATES = 64
"""So many pairs are tried in every pose."""
_MOST_CORRELATION = 0.93
"""Plain slices of strangers, such as the top of a skull, go beyond it. It takes detail to match."""


class Match(NamedTuple):
    """Two subjects, and how alike they are."""

    z: float
    first: str
    second: str


def sketches(slices: Collection[np.ndarray], among: int = 1) -> np.ndarray:
    """int8 `[slices, 64, 64]` of some true slices, which come from one of `among` files."""
    wanted = set(_evenly(len(slices), among))
    images = (np.asarray(one, np.float32) for at, one in enumerate(slices) if at in wanted)
    rows = [_sketch(one) for one in images if min(one.shape[-2:]) >= _LEAST_SIDE]
    return np.array([row for row in rows if row.any()], np.int8).reshape(-1, _SIDE, _SIDE)


def refuse_near_copies(named: Iterable[tuple[str, np.ndarray]]) -> None:
    """Refuse two subjects that are nearly alike. Each entry is a name and some `sketches`."""
    (z, first, second), limit = most_alike(named)
    if z >= limit:
        raise ProxedgeError(
            f"{first} and {second} have slices that are nearly the same, as neighbouring slices "
            "or copies of one patient's are, and the guarantee counts patients. Give all of a "
            "patient's slices the same 'subject', or save them as one file, or remove the copy."
        )


def most_alike(named: Iterable[tuple[str, np.ndarray]]) -> tuple[Match, float]:
    """The closest two subjects, and the z that strangers stay below among so many slices."""
    by_name: dict[str, list[np.ndarray]] = defaultdict(list)
    for name, some in named:
        by_name[name].extend(some)
    kept = [
        (name, own[at]) for name, own in by_name.items() for at in _evenly(len(own), len(by_name))
    ]
    limit = 6.2 + math.log10(max(len(kept), 30))
    if not kept:
        return Match(0, "", ""), limit
    names, stack = zip(*kept, strict=True)
    owners = np.unique(names, return_inverse=True)[1]
    blocks = [np.array(stack[start : start + _BLOCK]) for start in range(0, len(stack), _BLOCK)]
    weights = np.concatenate([_independent_details(block) ** 0.25 for block in blocks])
    spectra = [_spectra(block) for block in blocks]
    scored, likely = [(0.0, 0, 0)], []
    for rows, columns, correlations in _correlations(blocks, owners):
        scores = _fisher(correlations) * np.outer(weights[rows], weights[columns])
        scored += _largest(scores, rows, columns, 1)
    for rows, columns, correlations in _correlations(spectra, owners):
        likely += _largest(correlations, rows, columns, _CANDIDATES)
    for _, i, j in sorted(likely)[-_CANDIDATES:]:
        z = _fisher(_in_best_pose(stack[i], stack[j])) * weights[i] * weights[j]
        scored.append((float(z), i, j))
    largest, i, j = max(scored)
    return Match(largest, names[i], names[j]), limit


def _correlations(
    blocks: list[np.ndarray], owners: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Tiles of the matrix, with their rows and columns. Each pair of owners' slices comes once."""
    for i, block in enumerate(blocks):
        rows, first = i * _BLOCK + np.arange(len(block)), _unit(block)
        for j, other in enumerate(blocks[i:], i):
            columns = j * _BLOCK + np.arange(len(other))
            counted = (rows[:, None] < columns) & (owners[rows, None] != owners[columns])
            yield rows, columns, first @ _unit(other).T * counted


def _largest(
    tile: np.ndarray, rows: np.ndarray, columns: np.ndarray, count: int
) -> list[tuple[float, int, int]]:
    """Up to `count` positive entries, each the largest of its row."""
    values, places = tile.max(axis=1), columns[tile.argmax(axis=1)]
    top = (at for at in np.argsort(values)[-count:] if values[at] > 0)
    return [(float(values[at]), int(rows[at]), int(places[at])) for at in top]


def _fisher(correlations: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(correlations, 0, _MOST_CORRELATION))


def _in_best_pose(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The largest correlation over flips, quarter turns and shifts by half pixels."""
    from scipy.fft import irfft2, rfft2

    poses = [np.rot90(side, turns) for side in (second, second.T) for turns in range(4)]
    spectra = rfft2(_unit(np.array([first, *poses])).reshape(-1, _SIDE, _SIDE))
    finer = np.insert(spectra[0].conj() * spectra[1:], [_SIDE // 2] * _SIDE, 0, axis=1)
    return 4 * irfft2(finer, (2 * _SIDE, 2 * _SIDE)).max()


def _spectra(block: np.ndarray) -> np.ndarray:
    """The fine structure of each sketch's spectrum, which no shift, flip or turn changes."""
    from scipy.fft import rfft2
    from scipy.ndimage import uniform_filter

    half = np.arange(_SIDE // 2)
    sizes = np.abs(rfft2(block.astype(np.float32)))[..., half]
    folded = sizes[:, half] + sizes[:, -half]
    folded = folded + folded.swapaxes(1, 2) + 1
    return folded / uniform_filter(folded, (1, 7, 7)) - 1


def _evenly(slices: int, among: int) -> list[int]:
    count = min(slices, -(-_COMPARED // among))
    return [(2 * at + 1) * slices // (2 * count) for at in range(count)]


def _sketch(image: np.ndarray) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    grey = image.reshape(-1, *image.shape[-2:]).mean(axis=0)
    low, high = np.percentile(grey[:: -(-len(grey) // 128)], [1, 99.8])
    if high - low <= 1e-5 * abs(high):
        return np.zeros((_SIDE, _SIDE))
    grey = (grey - np.float32(low)) / np.float32(high - low)
    small = _framed(grey, np.clip(grey - 0.15, 0, 0.1))
    smooth = gaussian_filter(small, 2, mode="nearest", truncate=2.5)
    detail = small - smooth
    contrast = np.sqrt(gaussian_filter(detail**2, 1, mode="nearest", truncate=2.5))
    edges = np.hypot(*np.gradient(smooth))
    detail = np.where(smooth > 0.08, detail / (contrast + 4 * edges + 1e-3), 0)  # air has none
    return np.round(127 * detail / (np.abs(detail).max() or 1))


def _framed(image: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Means over a grid of 64² that just spans the body, or over its pixels if they are larger."""
    centres, variances = [], []
    for profile in mass.sum(axis=1, dtype=float), mass.sum(axis=0, dtype=float):
        places = np.arange(len(profile)) + 0.5
        centres.append(np.average(places, weights=profile))
        variances.append(np.average((places - centres[-1]) ** 2, weights=profile))
    step = _SPAN * math.sqrt(max(variances)) / _SIDE
    if step < 1:  # whole pixels, so that a shifted copy is blurred no more than the first
        step, centres = 1, np.round(centres).tolist()
    down, across = map(_averaging, image.shape, centres, (step, step))
    return (down @ image @ across.T).astype(float)


def _averaging(side: int, centre: float, step: float) -> np.ndarray:
    """The matrix that averages `side` pixels into the sketch's. The border is repeated."""
    covered = (centre + step * np.arange(-_SIDE / 2, _SIDE / 2 + 1))[:, None] - np.arange(side)
    covered[:, 1:] = covered[:, 1:].clip(min=0)
    covered[:, :-1] = covered[:, :-1].clip(max=1)
    return (np.diff(covered, axis=0) / step).astype(np.float32)


def _unit(block: np.ndarray) -> np.ndarray:
    """Each picture as a row of length 1."""
    rows = block.reshape(len(block), -1).astype(np.float32)
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) + np.float32(1e-30))[:, None]


def _independent_details(block: np.ndarray) -> np.ndarray:
    """How many pixels each sketch fills, times the share of the spectrum that it fills."""
    from scipy.fft import rfft2

    rows = _unit(block)
    power = np.abs(rfft2(rows.reshape(block.shape))).reshape(len(rows), -1) ** 2
    return power.mean(axis=1) ** 2 / np.square(power).mean(axis=1) / np.square(rows**2).sum(axis=1)
