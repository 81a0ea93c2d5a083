"""An image's integrals along any lines, by way of its linograms (Edholm and Herman, 1987).

A line nearer to upright than to level is x = t − m·y, with a slope |m| ≤ 1. Its integral is
√(1 + m²)·q(m, t), where q(m, t) = Σ_y image(t − m·y, y) is the linogram. Each row's transform turns
that shift into a phase, so a chirp transform down the columns gives q for evenly spaced slopes.
Each line then reads 4 × 4 values of q. The other lines do the same in the transposed image.
"""

import math

import numpy as np
import scipy.fft
import scipy.sparse

from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.fourier import Fourier, half_spectrum_weights
from proxedge.runtime.linear.nufft import kernel, kernel_spectrum
from proxedge.runtime.linear.primitives import Diagonal, Linear
from proxedge.runtime.linear.sparse import Sparse

_WIDTH = 4
_SLOPES = 1.25  # times as many as the finest detail at the image's edge needs
_INTERCEPTS = 1.5  # likewise


def line_integrals(shape: Shape, normals: np.ndarray, offsets: np.ndarray, band: float) -> Linear:
    """Integrals along the lines x cos θ + y sin θ = s, of the image's frequencies up to `band`.

    θ = `normals[views, detectors]`, s = `offsets[detectors]`, and the unit of length is a pixel.
    """
    side, top = max(shape), min(band, 0.5)
    period = scipy.fft.next_fast_len(2 * side + 4 * _WIDTH, real=True)
    frequency = np.arange(math.ceil(top * period)) / period
    step = 1 / (_SLOPES * top * side)
    steepest = math.ceil(1 / step) + _WIDTH // 2
    slopes = step * np.arange(-steepest, steepest + 1)
    intercepts = scipy.fft.next_fast_len(math.ceil(_INTERCEPTS * 2 * len(frequency)), real=True)

    from_centre = np.exp(1j * np.pi * (side - 1) * frequency)
    in_band = frequency * np.hypot(1, slopes[:, None]) <= band
    gain = half_spectrum_weights(period)[: len(frequency)] * from_centre * in_band
    linograms = (
        Fourier(-1, intercepts, intercepts, half=True, kept=len(frequency)).adjoint
        @ _sheared_sums(side, frequency, slopes, gain / _response(frequency * period / intercepts))
        @ Fourier(-1, side, period, half=True, kept=len(frequency))
    )

    cos, sin = np.cos(normals).ravel(), np.sin(normals).ravel()
    is_level = abs(sin) > abs(cos)
    along, across = np.where(is_level, -sin, cos), np.where(is_level, cos, -sin)
    rows, row_weights = _taps(across / along / step + steepest)
    to_centre = ((side - shape[1]) * cos - (side - shape[0]) * sin) / 2
    intercept = (np.broadcast_to(offsets, normals.shape).ravel() - to_centre) / along
    columns, column_weights = _taps(intercept * intercepts / period)
    meets_image = abs(intercept) < side / 2 * (1 + abs(across / along)) + _WIDTH
    rows = (rows + len(slopes) * is_level[:, None]) * intercepts
    row_weights /= abs(along[:, None])
    entries = (
        (row_weights[:, :, None] * column_weights[:, None])[meets_image].ravel(),
        (rows[:, :, None] + columns[:, None] % intercepts)[meets_image].astype(np.int32).ravel(),
        np.r_[0, meets_image.cumsum()].astype(np.int32) * _WIDTH**2,
    )
    source = (2, len(slopes), intercepts)
    reading = scipy.sparse.csr_array(entries, shape=(normals.size, math.prod(source)))
    return Sparse(reading, source, normals.shape) @ linograms @ _with_transpose(shape)


def _with_transpose(shape: Shape) -> Linear:
    """The image in the corner of a square, and that square's transpose."""
    side, (rows, columns) = max(shape), np.indices(shape, np.int32).reshape(2, -1)
    places = np.r_[rows * side + columns, (side + columns) * side + rows]
    pixels = np.tile(np.arange(len(rows), dtype=np.int32), 2)
    entries = (np.ones(len(places), np.float32), (places, pixels))
    matrix = scipy.sparse.csr_array(entries, shape=(2 * side**2, len(rows)))
    return Sparse(matrix, shape, (2, side, side))


def _sheared_sums(side: int, frequency: np.ndarray, slopes: np.ndarray, gain: np.ndarray) -> Linear:
    """a[y, f] ↦ gain[m, f]·Σ_y a[y, f]·exp(−2πi f m y), sharpened along m for `_taps`.

    Since 2my = m² + y² − (m − y)², it is a convolution between two chirps (Bluestein, 1970).
    """
    step, count = slopes[1] - slopes[0], len(slopes)
    length = scipy.fft.next_fast_len(side + count - 1)
    y, m = np.arange(side) - (side - 1) / 2, slopes / step
    lags = (np.arange(length) + side - 1) % length - (side - 1)

    def chirp(places: np.ndarray) -> np.ndarray:
        return np.exp(1j * np.pi * step * np.outer(places**2, frequency))

    return (
        Diagonal(gain * chirp(m).conj())
        @ Fourier(-2, count, length).adjoint
        @ Diagonal(scipy.fft.fft(chirp(lags + m[0] - y[0]), axis=0) / length)
        @ Fourier(-2, side, length)
        @ Diagonal(chirp(y).conj() / _response(step * np.outer(y, frequency)))
    )


def _taps(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices, and weights that sum to 1, so that the large and smooth part of q is exact."""
    taps = np.ceil(position - _WIDTH / 2).astype(np.int32)[:, None] + np.arange(_WIDTH, dtype="i4")
    weights = kernel((taps - position[:, None]).astype(np.float32), _WIDTH)
    return taps, weights / weights.sum(1, keepdims=True)


def _response(frequency: np.ndarray) -> np.ndarray:
    """What `_taps` keep of each frequency, up to half a cycle a step."""
    known = np.linspace(0, 0.5, 1025)
    spectrum = kernel_spectrum(known, _WIDTH)
    return np.interp(abs(frequency), known, spectrum / spectrum[0])
