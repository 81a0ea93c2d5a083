"""What a simulated CT scan sees of images that go on beyond the protocol's grid.

A span is how many of an image's own rows and columns that grid covers, about the image's centre.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from proxedge.runtime.ct.field import grid_holding
from proxedge.runtime.ct.geometry import FINER, CtGeometry
from proxedge.runtime.resample import middle_part

_SIDE, _VOXELS = 512, 2**22  # the most that the wider grid has, unless the protocol's has more
_FAINTEST = 0.05  # of the image's range: less than this is taken for air


def goes_beyond(images: Iterable[np.ndarray], spans: Iterable[Sequence[float]], air: float) -> bool:
    """Whether any of them has more than air outside the grid."""
    for one, span in zip(images, spans, strict=True):
        furthest = np.max(one, where=_is_beyond(one.shape, span), initial=one.min())
        if float(furthest) - air > _FAINTEST * (float(one.max()) - air) > 0:
            return True
    return False


def holding(
    geometry: CtGeometry, shape: Sequence[int], spans: Sequence[Sequence[float]]
) -> CtGeometry:
    """The same scanner, with a grid that holds whole images of this shape."""
    size, most = geometry.grid.size, _SIDE
    if slices := geometry.grid.slices:
        most = min(most, math.isqrt(_VOXELS // slices))
    side_mm = geometry.pixel_mm * float(np.max(np.multiply(shape, size) / spans))
    grid = grid_holding(geometry, side_mm / 2, geometry.pixel_mm, max(most, *size))
    return _on_grid(geometry, *grid)


@lru_cache(maxsize=1)  # a batch's scans share their projector
def _on_grid(geometry: CtGeometry, size: tuple[int, int], pixel_mm: float) -> CtGeometry:
    return geometry.on_grid(size, pixel_mm)


def widened(
    image: np.ndarray, span: Sequence[float], geometry: CtGeometry, wide: CtGeometry
) -> np.ndarray:
    """An image whose air is 0, on the `wide` grid as a projector takes it. Outside the grid,
    padding below air is air."""
    image = np.where(_is_beyond(image.shape, span), np.maximum(image, 0), image)
    zoom = np.divide(wide.grid.size, geometry.grid.size) * wide.pixel_mm / geometry.pixel_mm
    return middle_part(image, tuple(FINER * n for n in wide.grid.size), (zoom * span).tolist())


def _is_beyond(shape: Sequence[int], span: Sequence[float]) -> np.ndarray:
    rows, columns = (abs(np.arange(n) - (n - 1) / 2) for n in shape)
    return (rows[:, None] > span[0] / 2) | (columns > span[1] / 2)
