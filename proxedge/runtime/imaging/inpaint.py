"""Inpainting."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from proxedge.errors import ProxedgeError
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.grid import Grid
from proxedge.runtime.imaging.base import Imaging
from proxedge.runtime.imaging.operators import Masked
from proxedge.runtime.linear.masks import Mask, ResolvedMask, fixed_uniform, lowest, middle
from proxedge.runtime.problem import Problem
from proxedge.runtime.scan import Scan
from proxedge.runtime.settings import Seed
from proxedge.runtime.tuning import Tuning

_TUNING = Tuning(prior_strength=0.7, tv_strength=0.15, artefacts=0.04)


@dataclass(frozen=True, eq=False)
class PartlySeen(Geometry):
    seen: np.ndarray

    def new_operator(self) -> Masked:
        return Masked(self.grid.shape, self.seen)

    def problem(self, data: np.ndarray, **references: np.ndarray) -> Problem:
        return super().problem(self.operator.forward(data))

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return super().add_noise(data, rng) * self.seen

    def estimated_noise(self, data: np.ndarray) -> float:
        return super().estimated_noise(data[..., self.seen])

    def simulated(self, scan: Scan) -> Scan:
        return replace(scan, scanner={"kind": self.scanner.kind}, mask=self.seen)


class Inpaint(Imaging):
    kind: Literal["inpaint"] = "inpaint"
    missing: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of pixels that is lost at random."""
    hole_px: Annotated[int, Field(ge=1)] | None = None
    """The side of a square that is lost in the middle."""
    pattern_seed: Seed | None = None
    mask: ResolvedMask | None = None

    def _with_scan(self, scan: Scan) -> Self:
        if scan.mask is None:
            return self
        return self.replace(mask=Mask.of(scan.mask, scan.data.shape[-2:]))

    def _on(self, grid: Grid) -> PartlySeen:
        mask = Mask.of(self.mask.array if self.mask else self._pattern(grid.size), grid.size)
        filled = self.replace(mask=mask, missing=None, hole_px=None, pattern_seed=None)
        return PartlySeen(filled, grid, _TUNING, mask.array)

    def _pattern(self, size: tuple[int, int]) -> np.ndarray:
        if self.missing is None and self.hole_px is None:
            raise ProxedgeError(
                "Nothing says which pixels were seen. Save a 'mask' with the scan, or give missing "
                "or hole_px under [scanner]."
            )
        keys = fixed_uniform(size, "pixels", self.pattern_seed or 0)
        seen = ~lowest(keys, round((self.missing or 0) * keys.size))
        seen[tuple(middle(n, min(n, self.hole_px or 0)) for n in size)] = False
        return seen
