"""What a simulated CT scan sees of images that go on beyond the protocol's grid.

A span is how many of an image's own rows and columns that grid covers, about the image's centre.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from proxedge.runtime.ct.field.small_field import grid_holding
from proxedge.runtime.ct.geometry import FINER, CtGeometry
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.resample import middle_part, resample
from proxedge.runtime.stack import Stack

_SIDE, _VOXELS = 512, 2**22  # the most that the wider grid has, unless the protocol's has more
_FAINTEST = 0.05  # of the image's range: less than this is taken for air

_on_grid = lru_cache(maxsize=1)(lambda own, *grid: own.on_grid(*grid))  # scans share a projector


@dataclass(frozen=True, eq=False)
class WholeBody:
    geometry: CtGeometry
    """The same scanner, with a grid that holds the whole of each image."""
    zoom: np.ndarray
    """That grid's height and width over those of the protocol's."""
    air: float

    @classmethod
    def of(
        cls, own: Geometry, images: np.ndarray, spans: Sequence[list[float] | None], air: float
    ) -> "WholeBody | None":
        """`None` unless a CT's images have more than air outside its grid."""
        cropped = [span for span in spans if span]
        if not (cropped and isinstance(own, CtGeometry)):
            return None
        if not any(_goes_beyond(one - air, x) for one, x in zip(images, cropped, strict=True)):
            return None
        size, most = own.grid.size, min(_SIDE, math.isqrt(_VOXELS // (own.grid.slices or 1)))
        side_mm = own.pixel_mm * float(np.max(np.multiply(images.shape[-2:], size) / cropped))
        wide = _on_grid(own, *grid_holding(own, side_mm / 2, own.pixel_mm, max(most, *size)))
        return cls(wide, np.divide(wide.grid.size, size) * wide.pixel_mm / own.pixel_mm, air)

    def placed(self, image: np.ndarray, span: list[float] | None) -> np.ndarray:
        """As a projector takes it. Outside the protocol's grid, padding below air is air."""
        assert span is not None
        matter = image.astype(np.float32) - np.float32(self.air)
        matter = np.where(_is_beyond(image.shape, span), np.maximum(matter, 0), matter)
        return self._widened(matter, span) + np.float32(self.air)

    def with_changes(self, placed: Stack, before: Stack, after: Stack) -> Stack:
        """With what was changed in the same images on the protocol's grid."""

        def changed(whole: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
            return whole + self._widened(new - resample(old, new.shape), new.shape)

        return Stack((len(placed),), lambda: map(changed, placed, before, after))

    def _widened(self, image: np.ndarray, span: Sequence[float]) -> np.ndarray:
        shape = tuple(FINER * side for side in self.geometry.grid.size)
        return middle_part(image, shape, (self.zoom * span).tolist())


def _goes_beyond(matter: np.ndarray, span: Sequence[float]) -> bool:
    furthest = np.max(matter, where=_is_beyond(matter.shape, span), initial=0)
    return bool(furthest > _FAINTEST * matter.max() > 0)


def _is_beyond(shape: Sequence[int], span: Sequence[float]) -> np.ndarray:
    rows, columns = (abs(np.arange(n) - (n - 1) / 2) for n in shape[-2:])
    return (rows[:, None] > span[0] / 2) | (columns > span[1] / 2)
