"""Refusing a helix that rebinning would get wrong, or whose data do not fit its geometry."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.helical.helix import Gantry, Helix
from proxedge.runtime.ct.helical.rebinning import Rebinner

MOST_CONE_DEG = 4.5
MOST_PITCH = 1.55
LEAST_PITCH = 0.1
_MOST_OFF_CENTRE = 0.05  # of the detector's width or height
_MOST_DISAGREEMENT = 0.1
_SLIGHT = 0.004
_CLEARLY = 0.6
_COMPARED_VIEWS = 180


def check_accuracy(gantry: Gantry, pitch: float) -> None:
    """The limits are measured by `benchmarks.helical`."""
    if gantry.cone_deg > MOST_CONE_DEG:
        raise ProxedgeError(
            f"The cone is {gantry.cone_deg:.1f}° wide, and helical scans are rebinned accurately "
            f"only up to {MOST_CONE_DEG}°. Check row_mm, or keep only the middle rows if the pitch "
            f"then stays under {MOST_PITCH}."
        )
    if not LEAST_PITCH <= pitch <= MOST_PITCH:
        raise ProxedgeError(
            f"The pitch is {pitch:.3g}, and helical scans are rebinned only from {LEAST_PITCH} to "
            f"{MOST_PITCH}. Check row_mm, which is measured at the detector, and source_z_mm."
        )
    if abs(gantry.centre_row - (gantry.rows - 1) / 2) > max(_MOST_OFF_CENTRE * gantry.rows, 0.5):
        raise ProxedgeError(
            f"centre_row = {gantry.centre_row:g} is far from the middle of the {gantry.rows} rows. "
            "Correct it, or keep as many rows on each side of it."
        )
    is_offset = abs(gantry.axis - (gantry.columns - 1) / 2) > _MOST_OFF_CENTRE * gantry.columns
    if is_offset and pitch > 0.9:
        raise ProxedgeError(
            f"With axis = {gantry.axis:g} some lines have no opposite ray, and a pitch of "
            f"{pitch:.3g} needs those. Correct axis, or scan at a pitch of 0.9 or less."
        )


def check_opposite_rays(
    helix: Helix, gantry: Gantry, read: Callable[[range], np.ndarray], heights_mm: Sequence[float]
) -> None:
    """A line is measured from both its ends, and the two must agree in the slices at these heights.

    A wrong sign may show only faintly, so the scan must also fit as well as with any one changed.
    """
    changed = {
        "the other sense of rotation, or its columns in the other order. Set reverse under "
        "[scanner], or flip its columns": (replace(helix, angles_deg=-helix.angles_deg), gantry, 1),
        "its rows in the other order. They must run towards rising source_z_mm: flip them, or "
        "change that sign": (
            helix,
            replace(gantry, centre_row=gantry.rows - 1 - gantry.centre_row),
            -1,
        ),
    }
    squares = np.zeros((1 + len(changed), 2))
    for z_mm in heights_mm:
        for sums, case in zip(squares, [(helix, gantry, 1), *changed.values()], strict=True):
            sums += _squares(*case, read, z_mm)
    own, *others = np.sqrt(squares[:, 0] / np.maximum(squares[:, 1], 1e-30))
    if own > _SLIGHT and min(others) < _CLEARLY * own:
        raise ProxedgeError(
            f"The scan's opposite rays disagree by {own:.1%}, and by only {min(others):.1%} with "
            f"{list(changed)[np.argmin(others)]}."
        )
    if own > _MOST_DISAGREEMENT:
        raise ProxedgeError(
            f"The scan's opposite rays disagree by {own:.0%}, so its geometry is not as stated. "
            "Check axis, detector, the distances, the angles and source_z_mm."
        )


def _squares(
    helix: Helix, gantry: Gantry, row_order: int, read: Callable[[range], np.ndarray], z_mm: float
) -> tuple[float, float]:
    """The sums of squares of the two sides' difference, less its noise, and of their mean."""
    from scipy.ndimage import uniform_filter

    rebinner = Rebinner(
        helix,
        gantry,
        gantry.collimation_mm / 4,
        lambda views: read(views)[:, ::row_order],
        lambda sinogram, _: np.zeros_like(sinogram),
    )
    views = min(helix.views_a_turn, _COMPARED_VIEWS)
    own, opposite = rebinner.both_sides(z_mm, 360 * np.arange(views) / views)
    both = np.minimum(own.weight, opposite.weight)
    both[both < 0.01] = 0
    patch = max(views // 60, 1), max(gantry.columns // 64, 3)
    difference = uniform_filter((own.mean - opposite.mean) * both, patch)
    mean = uniform_filter((own.mean + opposite.mean) / 2 * both, patch)
    return float(np.square(difference).sum()), float(np.square(mean).sum())
