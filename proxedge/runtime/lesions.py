"""Round lesions of known size and contrast, put into a CT image's soft tissue."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from proxedge.calib.measures.discs import SOFT_HU, disc_weights

_SOFT_SHARE = 0.9


@dataclass(frozen=True)
class Lesion:
    row: int
    column: int
    diameter: float
    """In pixels."""
    contrast: float
    """In HU."""


def placed(
    hu: np.ndarray, wanted: Iterable[tuple[float, float]], rng: np.random.Generator
) -> list[Lesion]:
    """Of each (diameter, contrast), one lesion at a random place in soft tissue, if there is room.

    No lesion touches another.
    """
    from scipy.ndimage import uniform_filter

    smooth = uniform_filter(hu, 3)
    soft = ((smooth > SOFT_HU[0]) & (smooth < SOFT_HU[1])).astype(np.float32)
    rows, columns = np.ogrid[: hu.shape[0], : hu.shape[1]]
    lesions: list[Lesion] = []
    for diameter, contrast in wanted:
        free = uniform_filter(soft, max(1, round(diameter)), mode="constant") > _SOFT_SHARE
        for other in lesions:
            apart = np.hypot(rows - other.row, columns - other.column)
            free &= apart > 0.75 * (diameter + other.diameter) + 2
        if len(places := np.argwhere(free)):
            row, column = rng.choice(places).tolist()
            lesions.append(Lesion(row, column, diameter, contrast))
    return lesions


def contrast_of(lesions: Iterable[Lesion], shape: tuple[int, ...]) -> np.ndarray:
    """The image that, added to a slice, puts them in."""
    added = np.zeros(shape, np.float32)
    for lesion in lesions:
        disc = disc_weights(lesion.diameter)
        reach = len(disc) // 2
        wide = np.zeros((shape[0] + 2 * reach, shape[1] + 2 * reach), np.float32)
        wide[lesion.row : lesion.row + len(disc), lesion.column : lesion.column + len(disc)] = disc
        added += lesion.contrast * wide[reach : reach + shape[0], reach : reach + shape[1]]
    return added
