"""Round lesions of known size and contrast, put into a CT image's soft tissue."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from proxedge.calib.measures.discs import SOFT_HU, disc_weights
from proxedge.calib.measures.promises import LESION_HU, LESION_SIZES
from proxedge.errors import ProxedgeError
from proxedge.runtime.grid import Grid
from proxedge.runtime.resample import resample
from proxedge.runtime.stack import Stack
from proxedge.runtime.streams import stream

_SOFT_SHARE = 0.9
_OF_EACH_SIZE = 2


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


def with_lesions(
    images: Stack, grid: Grid, diameters_mm: Sequence[float], seed: int
) -> tuple[Stack, list[list[float]]]:
    """Slices that fill the grid, with lesions for discs of these sizes; and `Case.lesions`."""
    if grid.units != "HU" or not (pixel_mm := grid.pixel_mm):
        raise ProxedgeError(
            "Lesions are given in HU and mm. Use CT images, and set pixel_mm under [image]."
        )
    if not all(0 < size < pixel_mm * min(grid.size) for size in diameters_mm):
        raise ProxedgeError("A lesion must fit into the image. Give its diameter in mm.")
    sizes = np.repeat(sorted(diameters_mm, reverse=True), _OF_EACH_SIZE)
    each, rows = [], []
    for index, image in enumerate(images):
        rng = stream(seed, image, 0, "lesions")
        across = sizes / pixel_mm * rng.uniform(*LESION_SIZES, len(sizes))
        contrasts = rng.choice([-1, 1], len(sizes)) * rng.uniform(*LESION_HU, len(sizes))
        each.append(placed(resample(image, grid.size), zip(across, contrasts, strict=True), rng))
        disc_of = dict(zip(across, sizes.tolist(), strict=True))
        rows += [[index, x.row, x.column, disc_of[x.diameter]] for x in each[-1]]

    def changed(image: np.ndarray, lesions: list[Lesion]) -> np.ndarray:
        shape = max(image.shape, grid.size)
        return resample(image, shape) + resample(contrast_of(lesions, grid.size), shape)

    return Stack(images.shape, lambda: map(changed, images, each)), rows
