"""Refusing a helix that rebinning would get wrong, or whose data do not fit its geometry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.helical.helix import Gantry, Helix
from proxedge.runtime.ct.helical.rebinning import Measurement, Read, Rebinner, folded

MOST_CONE_DEG = 4.5
MOST_PITCH = 1.55
LEAST_PITCH = 0.1
_MOST_OFF_CENTRE = 0.05  # of the detector's width or height
_MOST_DISAGREEMENT = 0.1
_SLIGHT = 0.004
_CLEARLY = 0.6
_VIEWS = 180
_OTHER_SENSE = (
    "the other sense of rotation, or its columns in the other order. Set reverse under [scanner], "
    "or flip its columns"
)
_OTHER_ROWS = (
    "its rows in the other order. Rows must run towards rising source_z_mm: flip the rows, or "
    "change the sign of source_z_mm"
)


def check_accuracy(gantry: Gantry, pitch: float) -> None:
    """The limits are measured by `benchmarks.helical`."""
    if abs(gantry.centre_row - (gantry.rows - 1) / 2) > max(_MOST_OFF_CENTRE * gantry.rows, 0.5):
        raise ProxedgeError(
            f"centre_row = {gantry.centre_row:g} is far from the middle of the {gantry.rows} rows. "
            "Correct it, or keep as many rows on each side of it."
        )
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
    is_offset = abs(gantry.axis - (gantry.columns - 1) / 2) > _MOST_OFF_CENTRE * gantry.columns
    if is_offset and pitch > 0.9:
        raise ProxedgeError(
            f"With axis = {gantry.axis:g} some lines have no opposite ray, and a pitch of "
            f"{pitch:.3g} needs opposite rays to measure every line. Correct axis, or scan at a "
            "pitch of 0.9 or less."
        )


def check_opposite_rays(
    helix: Helix, gantry: Gantry, read: Read, heights_mm: Sequence[float]
) -> None:
    """A line is measured from both its ends, and the two must agree in the slices at these heights.

    A wrong sign may show only faintly, so the scan must also fit as well as with any one changed.
    """
    stated = _Comparison(helix, gantry, read)
    flipped = replace(gantry, centre_row=gantry.rows - 1 - gantry.centre_row)
    changed = {
        _OTHER_SENSE: replace(stated, helix=replace(helix, angles_deg=-helix.angles_deg)),
        _OTHER_ROWS: _Comparison(
            helix, flipped, lambda views: [view[::-1] for view in read(views)]
        ),
    }
    # Height by height, so that each one's views are read once.
    squares = np.sum([[x.squares(z) for x in (stated, *changed.values())] for z in heights_mm], 0)
    own, *others = np.sqrt(squares[:, 0] / np.maximum(squares[:, 1], 1e-30))
    if own > _SLIGHT and min(others) < _CLEARLY * own:
        raise ProxedgeError(
            f"The scan's opposite rays disagree by {own:.1%}, and by only {min(others):.1%} with "
            f"{list(changed)[np.argmin(others)]}."
        )
    # An object that changes abruptly along z gives them other reasons to differ.
    if own > _MOST_DISAGREEMENT and squares[0, 0] > sum(map(stated.change, heights_mm)):
        raise ProxedgeError(
            f"The scan's opposite rays disagree by {own:.0%}, so its geometry is not as stated. "
            "Check axis, detector, the distances, the angles and source_z_mm."
        )


@dataclass(frozen=True)
class _Comparison:
    """Of thick slices, with few views, over patches that average the noise away."""

    helix: Helix
    gantry: Gantry
    read: Read

    def squares(self, z_mm: float) -> tuple[float, float]:
        """The sums of squares of the two sides' difference, and of their mean."""
        own, opposite = self._sides(z_mm)
        both, mean = np.minimum(own.weight, opposite.weight), (own.mean + opposite.mean) / 2
        return _squares(both * (own.mean - opposite.mean)), _squares(both * mean)

    def change(self, z_mm: float) -> float:
        """Likewise, of how much the slice changes over its own thickness."""
        half_mm = self.gantry.collimation_mm / 8
        own, opposite = self._sides(z_mm)
        both, middle = np.minimum(own.weight, opposite.weight), folded(own, opposite)[0]
        faces = (folded(*self._sides(z_mm + z))[0] for z in (-half_mm, half_mm))
        return max(_squares(2 * both * (face - middle)) for face in faces)

    def _sides(self, z_mm: float) -> tuple[Measurement, Measurement]:
        slice_mm, views = self.gantry.collimation_mm / 4, min(self.helix.views_a_turn, _VIEWS)
        rebinner = Rebinner(self.helix, self.gantry, slice_mm, self.read, lambda y, _: 0 * y)
        return rebinner.both_sides(z_mm, (360 * np.arange(views) / views).tolist())


def _squares(sinogram: np.ndarray) -> float:
    from scipy.ndimage import uniform_filter

    patch = max(len(sinogram) // 60, 1), max(sinogram.shape[1] // 64, 3)
    return float(np.square(uniform_filter(sinogram, patch)).sum())
