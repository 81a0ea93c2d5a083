"""What a geometry file says, and how that is put to its radiographs."""

import math
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.stored import MAX_NUMBERS, reading
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack


@dataclass(frozen=True)
class Stated:
    path: Path
    scanner: dict[str, float]
    angles_deg: tuple[float, ...]
    off_centre: tuple[str, ...] = ()
    """The keys that are not at their defaults, though the file does not say what they are."""
    cells: tuple[int, int] | None = None
    white: float | None = None
    """The reading of a ray through air, in radiographs that are already flat-corrected."""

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
        if (binning := self._binning(rows, columns)) > 1:
            own["detector_mm"] *= binning
        if self.white and scan.flats is None:
            scan = replace(scan, flats=Stack.of(np.full((rows, 1, columns), self.white, "f4")))
        notes = (
            {**scan.notes, "off_centre": list(self.off_centre)} if self.off_centre else scan.notes
        )
        return replace(scan, scanner={**scan.scanner, **own}, notes=notes)

    def _binning(self, rows: int, columns: int) -> int:
        if self.cells in (None, (rows, columns)):
            return 1
        assert self.cells is not None
        sizes = "{} describes {} x {} cells, and the radiographs have {} x {}".format(
            self.path, *self.cells, rows, columns
        )
        binning = max(self.cells[0] // rows, 1)
        if tuple(side // binning for side in self.cells) != (rows, columns):
            raise ProxedgeError(
                f"{sizes}. Use them uncropped, or give the geometry in the protocol and move this "
                "file away."
            )
        warnings.warn(f"{sizes}, so they were taken as binned {binning} x {binning}.", stacklevel=2)
        return binning


def number(text: str | None, name: str, path: Path) -> float:
    """Some makers' programs write a decimal comma, as their computer's language has it."""
    try:
        value = float((text or "").replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ProxedgeError(f"{path} gives no number for {name}. Copy the file again.")
    return value


def even_angles(first: float, step: float, count: float, path: Path) -> tuple[float, ...]:
    if not 1 <= count <= MAX_NUMBERS:
        raise ProxedgeError(f"{path} lists {count:g} views. Copy the file again.")
    return tuple((first + step * np.arange(int(count))).tolist())


def xml_root(path: Path, tag: str) -> ElementTree.Element | None:
    """None for another kind of file, of which no more than the start is read."""
    with reading(path, "XML"), path.open("rb") as stream:
        if path.suffix.lower() != ".xml" or f"<{tag}".encode() not in stream.read(4096).replace(
            b"\0", b""
        ):
            return None
        return ElementTree.parse(path).getroot()


def helical(path: Path) -> ProxedgeError:
    return ProxedgeError(
        f"{path} describes a helical or stacked scan, and only one circular orbit is supported. "
        "Scan with a single turn."
    )
