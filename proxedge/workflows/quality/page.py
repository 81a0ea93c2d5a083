"""An acceptance test as one self-contained web page."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from proxedge.workflows.quality.measures import Column
from proxedge.workflows.quality.wording import Report, summary, table
from proxedge.workflows.report.page import write_rendered

_WINDOW_HU = 160
_MOST_PIXELS = 512


def write_page(report: Report, columns: Sequence[Column], out: Path, scan_id: str | None) -> None:
    content = {
        "title": "Acceptance test",
        "scan_id": scan_id,
        "facts": report["protocol"],
        "report": report,
        "scanned": summary(report),
        "table": table(report),
        "pictures": {
            section: [_picture(column.pictures[section]) for column in columns]
            for section in columns[0].pictures
        },
        "window": _WINDOW_HU,
        "data": {key: report.get(key) for key in ("columns", "phantom")},
    }
    write_rendered("quality", content, out)


def _picture(hu: np.ndarray) -> str:
    """A PNG of what is not air, as an address. A large one is cut, since shrinking hides noise."""
    box = []
    for solid in ((hu > -500).mean(axis=1), (hu > -500).mean(axis=0)):
        first, last = np.flatnonzero(solid >= 0.1 * solid.max())[[0, -1]]
        middle, half = (first + last) // 2, min((last - first) // 2 + 4, _MOST_PIXELS // 2)
        box.append(slice(max(middle - half, 0), middle + half + 1))
    grey = np.clip(hu[tuple(box)] / _WINDOW_HU + 0.5, 0, 1)
    Image.fromarray(np.rint(255 * grey).astype(np.uint8)).save(stream := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
