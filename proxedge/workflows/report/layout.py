"""Where a page's slices lie, so that it can show other planes at true proportions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from proxedge.files import planes as geometry
from proxedge.files.layers import knows_step, pixel_of, planes_of

_ACROSS_AXIS = ("Sagittal", "Coronal", "Axial")


@dataclass(frozen=True)
class Layout:
    """Lengths are in mm where they are known, and else in pixels."""

    pixel: tuple[float, float]
    """Its width and height."""
    heights: np.ndarray
    """Of each slice, above the first. No position in the patient goes into a page."""
    names: list[str]
    """Of the slices' own plane, and of those along a row and along a column."""
    pixel_mm: float | None
    """The width that discs are measured by, if it is known."""
    knows_step: bool

    @property
    def step_in_pixels(self) -> float:
        return float(np.ptp(self.heights)) / max(len(self.heights) - 1, 1) / self.pixel[0]


def layout_of(shape: tuple[int, ...], record: dict[str, Any], source: dict[str, Any]) -> Layout:
    planes = planes_of(shape, record, source)
    width, height = geometry.spacing(planes[0]).tolist()
    heights = geometry.heights(planes)
    is_stack = len(heights) == shape[0] and abs(np.sign(np.diff(heights)).sum()) == shape[0] - 1
    normals = (geometry.normal(planes[0]), planes[0, 2], planes[0, 1])
    return Layout(
        (width, height),
        heights - heights[0] if is_stack else width * np.arange(shape[0]),
        [_ACROSS_AXIS[np.abs(normal).argmax()] for normal in normals],
        pixel_of(shape, record, source),
        bool(is_stack and knows_step(source)),
    )
