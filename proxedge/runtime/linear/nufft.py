"""An image's Fourier transform at arbitrary frequencies."""

import numpy as np
import scipy.fft
import scipy.sparse

from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.fourier import Fourier
from proxedge.runtime.linear.primitives import Diagonal, Linear, RealPart
from proxedge.runtime.linear.sparse import Sparse

_WIDTH = 6  # taps along each axis of a grid that is twice as fine: the error is about 1e-5


def kernel(offset: np.ndarray, width: int = _WIDTH) -> np.ndarray:
    """The "exponential of a semicircle" of Barnett, Magland and af Klinteberg (2019)."""
    return np.exp(2.3 * width * (np.sqrt(np.maximum(0, 1 - (2 * offset / width) ** 2)) - 1))


def kernel_spectrum(frequency: np.ndarray, width: int = _WIDTH) -> np.ndarray:
    """Its Fourier transform, at so many cycles a step of the grid."""
    nodes, shares = np.polynomial.legendre.leggauss(32)
    phases = np.pi * width * np.outer(frequency, nodes)
    return np.cos(phases) @ (kernel(nodes * width / 2, width) * shares * width / 2)


def _axis(size: int, frequency: np.ndarray) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The grid's period, the taps' indices and weights, and the kernel's inverse transform."""
    period = 2 * scipy.fft.next_fast_len(max(size, _WIDTH))
    position = frequency.reshape(-1, 1) * period
    taps = np.ceil(position - _WIDTH / 2).astype(np.int32) + np.arange(_WIDTH, dtype=np.int32)
    # The image sits in the middle of the grid, which flips the sign of every other frequency.
    weights = kernel((taps - position).astype(np.float32)) * (1 - 2 * (taps & 1)).astype(np.int8)
    taper = kernel_spectrum((np.arange(size) - size // 2) / period)
    return period, taps % period, weights, taper


def nufft(shape: Shape, along_rows: np.ndarray, along_columns: np.ndarray) -> Linear:
    """x ↦ Σ x[r, c] exp(−2πi (u (r − rows // 2) + v (c − columns // 2))), for a real image x.

    u = `along_rows` and v = `along_columns` are arrays of one shape, in cycles a pixel.
    """
    return complex_nufft(shape, along_rows, along_columns) @ RealPart()


def complex_nufft(shape: Shape, along_rows: np.ndarray, along_columns: np.ndarray) -> Linear:
    rows, columns = shape
    row_period, row_taps, row_weights, row_taper = _axis(rows, along_rows)
    period, taps, weights, taper = _axis(columns, along_columns)
    matrix = scipy.sparse.csr_array(
        (
            (row_weights[:, :, None] * weights[:, None]).ravel(),
            (row_taps[:, :, None] * period + taps[:, None]).ravel(),
            np.arange(along_rows.size + 1, dtype=np.int32) * _WIDTH**2,
        ),
        shape=(along_rows.size, row_period * period),
    )
    return (
        Sparse(matrix, (row_period, period), along_rows.shape)
        @ Fourier(-1, columns, period, period // 2 - columns // 2)
        @ Fourier(-2, rows, row_period, row_period // 2 - rows // 2)
        @ Diagonal(1 / np.outer(row_taper, taper))
    )
