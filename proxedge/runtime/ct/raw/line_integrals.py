"""A scan of counts as line integrals, with a note of what had to be mended."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.raw.counts import Correction, line_integrals
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Indices, Stack

_LISTED = 100


def noted(scan: Scan, name: str, note: Any, **changes: Any) -> Scan:
    return replace(scan, notes={**scan.notes, name: note}, **changes)


def with_line_integrals(scan: Scan) -> Scan:
    """A scan of counts as line integrals, with the beam as its one flat.

    It is read through once now, to report its faults and learn each slice's correction.
    """
    slices, _, detectors = scan.data.shape
    for name, frames in (("flats", scan.flats), ("darks", scan.darks)):
        if frames is not None and (len(frames), *frames.shape[2:]) != (slices, detectors):
            raise ProxedgeError(
                f"The {name} have shape {frames.shape}, and the counts {scan.data.shape}. Give "
                f"{name} from the same rows and columns of the detector."
            )

    corrections: list[Correction] = []

    def read(rows: Indices, views: Indices) -> Iterator[np.ndarray]:
        for row, counts in zip(rows, scan.data.read(rows, views), strict=True):
            yield corrections[row](counts)

    each = map(line_integrals, scan.data, scan.flats or repeat(None), scan.darks or repeat(None))
    note: dict[str, Any] = {"dead_pixels": 0, "dead_at": [], "lost": 0, "floored": 0}
    beams = np.empty((slices, 1, detectors), np.float32)
    for index, one in enumerate(each):
        corrections.append(one.correction)
        beams[index] = one.beam
        note["dead_pixels"] += len(one.dead)
        note["dead_at"] = (note["dead_at"] + [[index, int(c)] for c in one.dead])[:_LISTED]
        note["lost"] += one.lost
        note["floored"] += one.floored
    _warn(note)
    data = Stack.read_by(read, scan.data.shape, splits=scan.data.splits)
    return noted(scan, "counts", note, data=data, counts=False, flats=Stack.of(beams), darks=None)


def _warn(note: dict[str, Any]) -> None:
    columns = sorted({column for _, column in note["dead_at"]})
    where = ", ".join(map(str, columns[:8])) + (", ..." if len(columns) > 8 else "")
    findings = {
        "dead_pixels": f"dead detector pixel(s), in column(s) {where}, were interpolated",
        "lost": "lost reading(s) were interpolated",
        "floored": "reading(s) at or below the dark level were set to half a count",
    }
    if found := [f"{note[key]:,} {text}" for key, text in findings.items() if note[key]]:
        warnings.warn("; ".join(found) + ".", stacklevel=2)
