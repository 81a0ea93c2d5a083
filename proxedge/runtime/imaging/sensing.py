"""Compressed sensing."""

import math
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from proxedge.errors import ProxedgeError
from proxedge.runtime.grid import Grid, ImageTable
from proxedge.runtime.imaging.base import Degradation, Imaging, needed
from proxedge.runtime.imaging.operators import RandomProjections
from proxedge.runtime.settings import Seed
from proxedge.runtime.tuning import Tuning

_TUNING = Tuning(
    prior_strength=0.7, tv_strength=0.2, mismatch=0.007, artefacts=0.07, steps=100, tv_steps=400
)


class Projected(Degradation):
    def estimated_noise(self, data: np.ndarray) -> float:
        """Random projections look like noise themselves, so none can be estimated."""
        return 0.0


class CompressedSensing(Imaging):
    kind: Literal["compressed-sensing"] = "compressed-sensing"
    rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """Measurements for each pixel."""
    pattern_seed: Seed | None = None

    def _count(self, size: tuple[int, int]) -> int:
        return max(1, round(needed(self.rate, "rate") * math.prod(size)))

    def _image_shape(self, data: tuple[int, ...], image: ImageTable) -> tuple[int, ...]:
        if image.size is None:
            raise ProxedgeError(
                "The scan does not say how large its images are. Add `size` under [image]."
            )
        count = self._count(image.size)
        if data not in ((1, count), (3, count)):
            raise ProxedgeError(
                f"A slice of the scan has shape {data}, and this rate and size give {count} values "
                "for each channel. Correct rate or size, or save the data as [slices, 1 or 3, "
                f"{count}]."
            )
        return image.size if data[0] == 1 else (3, *image.size)

    def _on(self, grid: Grid) -> Projected:
        seed = self.pattern_seed or 0
        build = partial(RandomProjections, grid.shape, self._count(grid.size), seed)
        return Projected(self.replace(pattern_seed=seed), grid, _TUNING, build)
