"""Nikon's lists of angles, `_ctdata.txt` and `.ang`: a heading, then a row for each view."""

import re
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.labs.parsing import number
from proxedge.files.stored import reading

_NUMBER = re.compile(r"[-+]?[0-9]")


def listed_angles(file: Path, views: int) -> tuple[float, ...]:
    """In the order of the views' numbers, whichever of the first two columns holds those."""
    with reading(file, "list of angles"):
        lines = file.read_text("utf-8-sig", "replace").replace(":", " ").splitlines()
    rows = [row[:2] for row in map(str.split, lines) if row]
    start = max((n + 1 for n, row in enumerate(rows[:3]) if not _NUMBER.match(row[0])), default=0)
    table = np.array(
        [[number(x, "an angle", file) for x in (*row, "")[:2]] for row in rows[start:]]
    )
    if len(table) - views not in (0, 1) or not len(table):
        raise ProxedgeError(
            f"{file} lists {len(table)} angles for {views} Projections. Copy it again, or move it "
            "away if the steps were even."
        )
    counts = [bool((np.diff(np.sort(column)) == 1).all()) for column in table.T]
    if all(counts):  # steps of one degree
        heading = " ".join(rows[start - 1][:1]) if start else ""
        counts[0] = "ang" not in heading.lower()
    if not any(counts):
        raise ProxedgeError(f"{file} has no column that numbers the views in turn. Copy it again.")
    numbers, angles = table.T if counts[0] else table.T[::-1]
    return tuple(angles[np.argsort(numbers)].tolist())
