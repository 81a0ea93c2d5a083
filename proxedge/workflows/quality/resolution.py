"""The task transfer function (TTF), from the edge of a round insert."""

import numpy as np

from proxedge.workflows.quality.regions import Place

REACH = 0.8
"""How far the profile runs to each side of the edge, as a share of the insert's radius."""
_BINS_A_PIXEL = 10


def edge_profile(images: np.ndarray, centre: Place, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Distances beyond the edge, in pixels, and each image's mean at each of them."""
    rows, columns = np.indices(images.shape[-2:])
    beyond = np.hypot(rows - centre[0], columns - centre[1]) - radius
    near = abs(beyond) <= REACH * radius
    bins = np.unique(np.floor(beyond[near] * _BINS_A_PIXEL), return_inverse=True)[1]
    counts = np.bincount(bins)
    profiles = [np.bincount(bins, image[near]) / counts for image in images]
    return np.bincount(bins, beyond[near]) / counts, np.array(profiles)


def transfer_function(
    distances: np.ndarray, profile: np.ndarray, frequencies: np.ndarray
) -> np.ndarray:
    """The magnitude of the Fourier transform of the profile's derivative, scaled to 1 at 0.

    The outer half of each side, which holds little but noise, is tapered. `frequencies` are in
    cycles for each unit of `distances`.
    """
    middles = (distances[1:] + distances[:-1]) / 2
    outward = np.clip(2 * abs(middles) / abs(distances).max() - 1, 0, 1)
    spread = np.diff(profile) * np.cos(np.pi / 2 * outward) ** 2
    return abs(np.exp(-2j * np.pi * np.outer(frequencies, middles)) @ spread / spread.sum())


def falls_to(level: float, frequencies: np.ndarray, transfer: np.ndarray) -> float:
    """The first frequency at which it does, or NaN.

    >>> falls_to(0.5, np.array([0, 1, 2]), np.array([1, 0.75, 0.25]))
    1.5
    """
    below = np.flatnonzero(transfer < level)
    if not len(below):
        return np.nan
    pair = [below[0], below[0] - 1]
    return float(np.interp(level, transfer[pair], frequencies[pair]))
