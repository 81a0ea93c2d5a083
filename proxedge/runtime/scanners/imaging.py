"""Scanners whose measurements are degraded images."""

from typing import Literal, Self

from proxedge.errors import ProxedgeError
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.imaging import Unchanged
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.base import Scanner
from proxedge.runtime.settings import Grid


class Identity(Scanner):
    kind: Literal["identity"] = "identity"

    def resolved(self, grid: Grid, scan: Scan | None) -> tuple[Self, Grid]:
        size = grid.size if scan is None else scan.data.shape[-2:]
        if grid.size not in (None, size):
            raise ProxedgeError(
                f"The protocol has size = {grid.size}, but the scan has {size}. Leave size out."
            )
        return self, grid.replace(size=size, units=grid.units or "image")

    def operator(self, grid: Grid) -> Operator:
        assert grid.size is not None
        return Unchanged(grid.size)
