"""Where a helical scan's slices lie."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.helical.geometry import HelicalGeometry
from proxedge.runtime.ct.helical.helix import Helix
from proxedge.runtime.grid import MAX_SIDE, ImageTable

IN_PATIENT = "axes_of_patient"
"""A source has this if the images' right, down and z are the patient's left, back and head."""
_MOST_SLICES = 4 * MAX_SIDE


def slice_heights(helix: Helix, margin_mm: float, image: ImageTable) -> np.ndarray:
    """By rising z. Unless the table says otherwise, all that the source passes by this margin."""
    assert image.slice_mm
    low, high = helix.source_z_mm.min() + margin_mm, helix.source_z_mm.max() - margin_mm
    if low > high:
        raise ProxedgeError(
            f"The table moves {np.ptp(helix.source_z_mm):.3g} mm, and one slice needs "
            f"{2 * margin_mm:.3g} mm. Give more of the scan's views."
        )
    centre = (low + high) / 2 if image.centre_mm is None else image.centre_mm
    fitting = math.floor(2 * min(centre - low, high - centre) / image.slice_mm + 1e-6) + 1
    slices = image.slices or max(fitting, 1)
    half = (slices - 1) / 2 * image.slice_mm
    if slices > fitting:
        raise ProxedgeError(
            f"Slices are wanted from {centre - half:.6g} to {centre + half:.6g} mm, and the scan "
            f"covers {low:.6g} to {high:.6g} mm. Correct slices or centre_mm under [image], or "
            "leave them out."
        )
    if slices > _MOST_SLICES:
        raise ProxedgeError(
            f"The scan covers {slices:,} slices of {image.slice_mm:g} mm, over the limit of "
            f"{_MOST_SLICES:,}. Give slices, or a larger slice_mm, under [image]."
        )
    return centre - half + image.slice_mm * np.arange(slices)


def placed(
    source: Mapping[str, Any], geometry: HelicalGeometry, heights: np.ndarray
) -> dict[str, Any]:
    """A result's `source`. A simulated scan's has the planes of its images already."""
    if "planes" in source:
        return dict(source)
    size, pixel_mm = geometry.grid.size, geometry.pixel_mm
    own = {key: x for key, x in source.items() if key != IN_PATIENT}
    own |= {"size": list(size), "thickness": geometry.slice_mm}
    if not source.get(IN_PATIENT):
        return own | {
            "spacing": [pixel_mm, pixel_mm, geometry.slice_mm],
            "heights": heights.tolist(),
        }
    top, left = (-pixel_mm * (side - 1) / 2 for side in size)
    steps = [[pixel_mm, 0.0, 0.0], [0.0, pixel_mm, 0.0]]
    return own | {"planes": [[[left, top, z], *steps] for z in heights.tolist()]}
