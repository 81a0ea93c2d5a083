"""Super-resolution."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from proxedge.errors import ProxedgeError
from proxedge.runtime.geometry import Acquisition
from proxedge.runtime.grid import Grid, ImageTable
from proxedge.runtime.imaging.base import Degradation, Imaging, needed
from proxedge.runtime.imaging.operators import Binned
from proxedge.runtime.scan import Scan
from proxedge.runtime.tuning import Tuning

_TUNING = Tuning(prior_strength=0.75, tv_strength=0.25, artefacts=0.015)


class Downsample(Imaging):
    kind: Literal["downsample"] = "downsample"
    factor: Annotated[int, Field(ge=1, le=32)] | None = None

    def open(self, scan: Scan, image: ImageTable) -> Acquisition:
        """An image file describes its own pixels, and the result's are finer."""
        factor, size = self.factor or scan.scanner.get("factor"), scan.data.shape[-2:]
        if factor and tuple(np.resize(scan.image.get("size", size), 2)) == size:
            finer: dict[str, Any] = {"size": [factor * n for n in size]}
            if pixel_mm := scan.image.get("pixel_mm"):
                finer["pixel_mm"] = pixel_mm / factor
            scan = replace(scan, image={**scan.image, **finer})
        return super().open(scan, image)

    def _image_shape(self, data: tuple[int, ...], image: ImageTable) -> tuple[int, ...]:
        factor = needed(self.factor, "factor")
        *channels, rows, columns = super()._image_shape(data, image)
        return (*channels, rows * factor, columns * factor)

    def _on(self, grid: Grid) -> Degradation:
        factor = needed(self.factor, "factor")
        if any(n % factor for n in grid.size):
            raise ProxedgeError(
                f"Images of size {grid.size} cannot be binned by {factor}. Set size under "
                f"[image] to a multiple of {factor}."
            )
        return Degradation(self, grid, _TUNING, partial(Binned, grid.shape, factor))
