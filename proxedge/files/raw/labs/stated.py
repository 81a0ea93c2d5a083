"""What a geometry file says, and how that is put to its radiographs."""

import math
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack


@dataclass(frozen=True)
class Stated:
    path: Path = field(compare=False)
    scanner: dict[str, float]
    angles_deg: tuple[float, ...]
    defaults: dict[str, Any] = field(default_factory=dict)
    """As a scan's. "auto" is for what is off centre, where the data tell best by how much."""
    needs: dict[str, str] = field(default_factory=dict)
    shifts: dict[str, float] = field(default_factory=dict)
    """How many cells `axis` and `centre_row` lie past the detector's middle."""
    cells: tuple[int, int] | None = None
    white: float | None = None
    """The reading of a ray through air, in radiographs that are already flat-corrected."""
    region: tuple[int, int] | None = field(default=None, compare=False)
    """The cells that the maker's software uses. Radiographs of this size were cut, not binned."""
    offsets_mm: list[list[float]] | None = None
    """In each view, how far the source and then the detector lie along columns and rows."""

    def fits(self, scan: Scan) -> bool:
        rows, views, columns = scan.data.shape
        return views - len(self.angles_deg) in (0, 1) and self._binning(rows, columns) > 0

    def applied_to(self, scan: Scan) -> Scan:
        rows, views, columns = scan.data.shape
        angles = list(self.angles_deg)
        if views == len(angles) + 1 > 2:  # a last picture at the full turn, to check for drift
            angles.append(2 * angles[-1] - angles[-2])
        if views != len(angles):
            raise ProxedgeError(
                f"{self.path} lists {len(angles)} views, and there are {views} radiographs. Copy "
                "them again, or move other files away."
            )
        own: dict[str, Any] = {"kind": "ct-cone", "angles_deg": angles, **self.scanner}
        if (binning := self._binning(rows, columns)) != 1:
            self._report_size(rows, columns, binning)
            own["detector_mm"] *= binning
        if self.white and scan.flats is None:
            scan = replace(scan, flats=Stack.of(np.full((rows, 1, columns), self.white, "f4")))
        sides = dict(zip(("centre_row", "axis"), self.cells or (rows, columns), strict=True))
        places = {
            key: round((sides[key] / 2 + shift) / binning - 0.5, 3)
            for key, shift in self.shifts.items()
            if not math.isclose(shift, 0, abs_tol=0.01)
        }
        if offsets := self.offsets_mm:
            own["offsets_mm"] = [*offsets, offsets[0]][:views]
        defaults = places | self.defaults
        return replace(scan, scanner={**scan.scanner, **own}, defaults=defaults, needs=self.needs)

    def _binning(self, rows: int, columns: int) -> int:
        """0 if none makes radiographs of this size."""
        if self.cells is None:
            return 1
        if self.cells != (rows, columns) == self.region:
            return 0
        binning = max(self.cells[0] // rows, 1)
        return binning if tuple(side // binning for side in self.cells) == (rows, columns) else 0

    def _report_size(self, rows: int, columns: int, binning: int) -> None:
        sizes = "{} describes {} x {} cells, and the radiographs have {} x {}".format(
            self.path, *self.cells or (), rows, columns
        )
        if not binning:
            cut = " (its RegionPixelsX and RegionPixelsY)" * (self.region == (rows, columns))
            raise ProxedgeError(
                f"{sizes}{cut}. Use the uncropped radiographs, or give the geometry in the "
                "protocol and move this file away."
            )
        warnings.warn(f"{sizes}, so they were taken as binned {binning} x {binning}.", stacklevel=2)
