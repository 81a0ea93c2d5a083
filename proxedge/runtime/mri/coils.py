"""Coil sensitivities: by ESPIRiT from the centre of k-space (Uecker et al., 2014), or made up."""

import numpy as np
import scipy  # which imports scipy.linalg when it is first used
from numpy.lib.stride_tricks import sliding_window_view

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.masks import middle

LEAST_CENTRE = 6
LARGEST_CENTRE = 24
"""The sides of the fully sampled block from which maps are estimated."""

_KERNEL = 6
_THRESHOLD = 0.02  # singular values below this share of the largest are noise
_POWER_STEPS = 6
_MARGIN = 1.75  # in pixels of the coarse images
_BLOCK = 2**19  # the matrix entries that are worked on at one time


def centre_of(mask: np.ndarray) -> tuple[slice, slice]:
    """The fully sampled block about zero frequency whose shorter side is longest."""
    heights, widths = (range(1, min(length, LARGEST_CENTRE) + 1) for length in mask.shape)
    best = (0, 0, 0, 0)
    for height in heights:
        full = np.logical_and.reduce(mask[middle(len(mask), height)])
        width = sum(bool(full[middle(len(full), side)].all()) for side in widths)
        best = max(best, (min(height, width), height * width, height, width))
    return middle(mask.shape[0], best[2]), middle(mask.shape[1], best[3])


def require_centre(mask: np.ndarray) -> None:
    rows, columns = mask[centre_of(mask)].shape
    if min(rows, columns) < LEAST_CENTRE:
        raise ProxedgeError(
            f"The fully sampled centre of k-space is {rows} × {columns}, and estimating coil maps "
            f"takes {LEAST_CENTRE} × {LEAST_CENTRE}. Save 'maps' with the scan."
        )


def _waves(length: int, count: int) -> np.ndarray:
    """`[positions, frequencies]`: the centred inverse DFT of `count` frequencies, unscaled."""
    turns = np.outer(np.arange(length) - length // 2, np.arange(count) - count // 2) / length
    return np.exp(2j * np.pi * turns).astype(np.complex64)


def coarse_images(centre: np.ndarray, shape: Shape) -> np.ndarray:
    """Each coil's image from the centre alone, at any scale.

    The window is triangular, so no ringing flips the phase beside a bright edge.
    """
    down, across = (
        _waves(length, side)
        * (1 - np.abs(np.arange(side, dtype=np.float32) - side // 2) / ((side + 1) // 2))
        for length, side in zip(shape, centre.shape[1:], strict=True)
    )
    return down @ centre @ across.T


def normalised(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Maps whose squares sum to 1 over the coils, or to 0, and the factor that made them so."""
    peak = float(np.abs(maps).max()) or 1.0
    length = np.linalg.norm(maps / peak, axis=0)
    factor = 1 / (peak * np.where(length > 1e-6, length, np.inf))
    return maps * factor, factor


def whitening(covariance: np.ndarray) -> np.ndarray:
    """The matrix that makes the coils' noise even and independent, and keeps its mean power."""
    powers, basis = np.linalg.eigh(covariance)
    return (basis * np.sqrt(powers.mean() / powers) @ basis.conj().T).astype(np.complex64)


def _lagged_projection(centre: np.ndarray) -> np.ndarray:
    """The projection onto the centre's patches, as a convolution: `[lags, lags, coils, coils]`."""
    coils, side = len(centre), min(_KERNEL, min(centre.shape[1:]) // 3 + 1)
    patches = sliding_window_view(centre, (side, side), (1, 2)).transpose(3, 4, 0, 1, 2)
    basis, values, _ = scipy.linalg.svd(patches.reshape(side * side * coils, -1), False)
    basis = basis[:, values > _THRESHOLD * values[0]].reshape(side, side, coils, -1)
    lagged = np.zeros((2 * side - 1, 2 * side - 1, coils, coils), np.complex64)
    for row, column in np.ndindex(side, side):
        lags = np.s_[side - 1 - row :, side - 1 - column :]
        lagged[lags][:side, :side] += basis @ basis[row, column].conj().T
    return lagged / side**2


def _first_guess(centre: np.ndarray, shape: Shape) -> np.ndarray:
    """The coarse coil images, normalised, and continued linearly from inside to the edges.

    Where tissue touches opposite edges, coarse images mix the two, and the maps of both are
    eigenvectors. Power iteration then keeps whichever it starts from.
    """
    maps = normalised(coarse_images(centre, shape))[0]
    for axis, length in enumerate(shape, 1):
        margin = min(round(_MARGIN * length / centre.shape[axis]), length // 4)
        outer = np.r_[:margin, length - margin : length]
        nearest, lines = np.clip(outer, margin, length - 1 - margin), maps.swapaxes(1, axis)
        edge, mirrored = lines[:, nearest], lines[:, 2 * nearest - outer]
        turn = np.exp(-1j * np.angle((edge.conj() * mirrored).sum(0)))
        lines[:, outer] = 2 * edge - mirrored * turn
    return maps


def espirit(centre: np.ndarray, shape: Shape) -> np.ndarray:
    """Maps `[coils, *shape]` from a fully sampled `centre[coils, rows, columns]` of k-space.

    At each pixel they are the leading eigenvector of a coils × coils matrix. Power iteration
    starts from the coarse coil images, which lie close to it. Maps are not cut off where the
    eigenvalue is small, since that can erase faint tissue.
    """
    centre = centre / (float(np.abs(centre).max()) or 1.0)
    lagged, coils = _lagged_projection(centre), len(centre)
    down, across = (_waves(length, len(lagged)) for length in shape)
    lagged = (across @ lagged.reshape(*lagged.shape[:2], -1)).reshape(len(lagged), -1)
    vectors = _first_guess(centre, shape).transpose(1, 2, 0)[..., None].copy()
    step = max(1, _BLOCK // lagged.shape[1])
    for first in range(0, shape[0], step):
        block = vectors[first : first + step]
        matrices = (down[first : first + step] @ lagged).reshape(-1, shape[1], coils, coils)
        for _ in range(_POWER_STEPS):
            block[:] = matrices @ block
        block /= np.maximum(np.linalg.norm(block, axis=2, keepdims=True), 1e-15)
    return normalised(np.ascontiguousarray(vectors[..., 0].transpose(2, 0, 1)))[0]


def ring_of_coils(coils: int, shape: Shape) -> np.ndarray:
    """The normalised fields of straight wires, evenly spaced on a ring outside the image."""
    down, across = (np.linspace(-1, 1, length, dtype=np.float32) for length in shape)
    wires = 1.6 * np.exp(2j * np.pi * np.arange(coils) / coils).astype(np.complex64)
    return normalised(1 / (wires[:, None, None] - (across + 1j * down[:, None])))[0]
