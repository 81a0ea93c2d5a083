"""Denoising, or converting an image to another format."""

from functools import partial
from typing import Literal, Self

from proxedge.runtime.grid import Grid
from proxedge.runtime.imaging.base import Degradation, Imaging
from proxedge.runtime.imaging.operators import Unchanged
from proxedge.runtime.scan import Scan
from proxedge.runtime.tuning import Tuning

_TUNING = Tuning(tv_strength=0.7)


class Identity(Imaging):
    kind: Literal["identity"] = "identity"

    def _with_scan(self, scan: Scan) -> Self:
        """Any scanner's image may be taken as it is."""
        return self

    def _on(self, grid: Grid) -> Degradation:
        return Degradation(self, grid, _TUNING, partial(Unchanged, grid.shape))
