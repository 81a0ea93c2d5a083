"""An image's integrals along any lines, interpolated from its parallel projections.

It is three times as slow as `linogram`, and serves fans with even weights, whose stored
calibrations rest on its very values.
"""

import math

import numpy as np
import scipy.fft
import scipy.sparse
import scipy.special

from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.fourier import Fourier, half_spectrum_weights
from proxedge.runtime.linear.nufft import nufft
from proxedge.runtime.linear.primitives import Diagonal, Linear, RealPart
from proxedge.runtime.linear.sparse import Sparse

_TAPS = 6
_STEPS = np.arange(1 - _TAPS // 2, 1 + _TAPS // 2, dtype=np.int32)
_ANGULAR_OVERSAMPLING = 1.5


def _taps(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices and weights of a Kaiser-windowed sinc: within 1% up to half the Nyquist frequency."""
    taps = np.floor(position).astype(np.int32)[:, None] + _STEPS
    offset = (taps - position[:, None]).astype(np.float32)
    taper = scipy.special.i0(4.7 * np.sqrt(np.maximum(1 - (2 * offset / _TAPS) ** 2, 0)))
    weights = np.sinc(offset) * taper
    return taps, weights / weights.sum(1, keepdims=True)


def _gather(indices: np.ndarray, weights: np.ndarray, source: Shape, target: Shape) -> Linear:
    starts = np.arange(len(indices) + 1, dtype=np.int32) * _TAPS
    entries = (weights.ravel(), indices.ravel(), starts)
    shape = (len(indices), math.prod(source))
    return Sparse(scipy.sparse.csr_array(entries, shape=shape), source, target)


def _needed(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct indices, and each one's place among them: `np.unique` without its sort."""
    present = np.bincount(indices.ravel()) > 0
    return np.flatnonzero(present).astype(np.int32), (np.cumsum(present, dtype=np.int32) - 1)[
        indices
    ]


def line_integrals(shape: Shape, normals: np.ndarray, offsets: np.ndarray, band: float) -> Linear:
    """Integrals along the lines x cos θ + y sin θ = s, of the image's frequencies up to `band`.

    θ = `normals[views, detectors]`, s = `offsets[detectors]`, and the unit of length is a pixel.
    The Fourier slice theorem gives parallel projections, sampled finely enough in s and in θ to be
    interpolated along one and then the other. Only those that some line needs are made.
    """
    reach = math.hypot(*shape) / 2 + 2
    half_turn = math.ceil(_ANGULAR_OVERSAMPLING * np.pi * max(shape) * min(band, 0.5)) + _TAPS
    columns = len(offsets)

    # Half a turn on, a projection is its own mirror image, so each column has a mirrored twin.
    steps, across_views = _taps(normals.ravel() % (2 * np.pi) * half_turn / np.pi)
    mirrored, view = np.divmod(steps % (2 * half_turn), half_turn)
    column = np.tile(np.arange(columns, dtype=np.int32), len(normals))[:, None]
    views, view = _needed(view)
    points, point = _needed((2 * view + mirrored) * columns + column)

    # Projections come out periodic, and the period is long enough that no line meets a copy.
    samples = 4 * band * (reach + min(abs(offsets).max(), reach))
    period = scipy.fft.next_fast_len(math.ceil(samples) + 2 * _TAPS, real=True)
    both = np.concatenate([offsets, -offsets])
    cells, along = _taps(both * 4 * band)
    along *= abs(both[:, None]) < reach
    view, twin = np.divmod(points, 2 * columns)
    cells = view[:, None] * period + (cells % period)[twin]

    kept = np.arange((period + 3) // 4)
    angles, frequency = views * np.pi / half_turn, kept * 4 * band / period
    u, v = -np.outer(np.sin(angles), frequency), np.outer(np.cos(angles), frequency)
    turns = u * ((shape[0] - 1) / 2 - shape[0] // 2) + v * ((shape[1] - 1) / 2 - shape[1] // 2)
    slices = 4 * band * half_spectrum_weights(period)[kept] * np.exp(2j * np.pi * turns)
    slices *= np.maximum(abs(u), abs(v)) <= 0.5
    return (
        _gather(point, across_views, (len(points),), normals.shape)
        @ _gather(cells, along[twin], (len(views), period), (len(points),))
        @ RealPart()
        @ Fourier(-1, len(kept), period)
        @ Diagonal(slices.conj())
        @ nufft(shape, -u, -v)
    )
