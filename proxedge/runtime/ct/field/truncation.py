"""A body wider than the detector: each view goes on as the shadow of a cylinder of water.

The cylinder matches the view's value and slope at the detector's end (Hsieh et al., 2004). Each
row of each view is extended by itself, so any part of a cone beam gives what the whole would.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from proxedge.runtime.ct.field.shadow import FEWEST_COLUMNS, shaded_end
from proxedge.runtime.ct.projectors.ramp import view_shares

if TYPE_CHECKING:
    from proxedge.runtime.ct.geometry import CtGeometry

_WIDEST_FAN = np.radians(50)  # from the central ray
_OFF_CENTRE = 0.02  # of the detector's width
_FITTED = 0.02  # the share of the columns from which the slope is taken


class Extension:
    """Columns beyond the detector's ends, out to twice its reach.

    `geometry` describes the data as they are read.
    """

    def __init__(self, geometry: CtGeometry) -> None:
        self._geometry = geometry

    @cached_property
    def columns(self) -> tuple[int, int]:
        """How many are added at each end. On a full turn the nearer end of a detector that is set
        off to one side gets none, since the opposite rays measure what it misses."""
        geometry = self._geometry
        left, right = geometry.axis + 0.5, geometry.detectors - 0.5 - geometry.axis
        reach = max(left, right)
        fan_angles, _ = geometry.beam.rays(reach + np.arange(round(reach)))
        added = max(int(np.sum(fan_angles < _WIDEST_FAN)), 1)
        arc = view_shares(np.radians(geometry.angles_deg), 2 * np.pi).sum()
        if arc > 1.9 * np.pi and abs(left - right) > 2 * _OFF_CENTRE * geometry.detectors:
            return (added, 0) if left > right else (0, added)
        return added + round(reach - left), added + round(reach - right)

    def share(self, sinogram: np.ndarray) -> float:
        """How much of its extension the most truncated view gets, from 0 to 1."""
        if sinogram.shape[-1] < FEWEST_COLUMNS:
            return 0.0
        ends = zip((sinogram[..., ::-1], sinogram), self.columns, strict=True)
        return max(float(shaded_end(views).max()) for views, added in ends if added)

    def extended(self, sinogram: np.ndarray) -> np.ndarray:
        sinogram = np.asarray(sinogram, np.float32)
        (left, right), count = self.columns, sinogram.shape[-1]
        _, places = self._geometry.column_rays(self.columns)
        # A sample may be far denser or lighter than water. It is taken to be from half as thick
        # as the detector is wide to twice as thick.
        width_mm = float(np.ptp(places[left : left + count]))
        filling = np.maximum(sinogram.max(-1, keepdims=True), 1e-3) / width_mm
        mu = np.clip(self._geometry.mu_water, filling / 2, 2 * filling)
        whole = np.pad(sinogram, [*[(0, 0)] * (sinogram.ndim - 1), self.columns])
        if right:
            whole[..., -right:] = _cylinder(sinogram, places[left:], mu)
        if left:
            mirrored = _cylinder(sinogram[..., ::-1], -places[: left + count][::-1], mu)
            whole[..., :left] = mirrored[..., ::-1]
        return whole


def _cylinder(sinogram: np.ndarray, places: np.ndarray, mu: np.ndarray) -> np.ndarray:
    """The views past their last column. `places` rise, and go on past it too.

    At a distance x from that column, a cylinder's shadow p has p² = a + bx − (2μx)².
    """
    count = sinogram.shape[-1]
    x = (places - places[count - 1]).astype(np.float32)
    inside, beyond = x[:count], x[count:]

    def line(columns: int) -> np.ndarray:
        """a and b of each view, fitted to so many of the last columns."""
        near = inside[-columns:]
        squares = np.maximum(sinogram[..., -columns:], 0) ** 2 + (2 * mu * near) ** 2
        return squares @ np.linalg.pinv(np.stack([np.ones_like(near), near]))

    a = np.maximum(line(3)[..., :1], 0)
    b = np.minimum(line(max(round(_FITTED * count), 3))[..., 1:], 0)
    length = (b + np.sqrt(b**2 + 16 * mu**2 * a)) / (8 * mu**2)
    beyond = beyond * np.maximum(length / beyond[-1], 1)  # a long one is squeezed in
    return shaded_end(sinogram) * np.sqrt(np.maximum(a + b * beyond - (2 * mu * beyond) ** 2, 0))
