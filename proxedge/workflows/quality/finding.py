"""Finding a round, uniform phantom in a CT slice, and telling one from anything else."""

import numpy as np
from scipy import ndimage

from proxedge.errors import ProxedgeError
from proxedge.workflows.quality.regions import INTERIOR, Ellipse, less_quadratic

_SOLID_HU = -500
_LEAST_RADIUS = 24
_MATERIALS_HU = 200  # water, polyethylene and acrylic are all nearer to 0 than this
_BONE_HU = 500
_STRUCTURE_MM = 2
_FAINTEST_HU = 5


class NoPhantomError(ProxedgeError):
    """Its message completes the sentence "In this slice, …"."""


def uniform_phantom(hu: np.ndarray, pixel_mm: float) -> Ellipse:
    """Its outline. Shading across it is allowed, since that is to be measured."""
    body = _round_object(hu)
    inside = body.mask(hu.shape, INTERIOR)
    smooth = ndimage.gaussian_filter(hu.astype(float), max(_STRUCTURE_MM / pixel_mm, 1.5))
    if np.mean(smooth[body.mask(hu.shape)] > _BONE_HU) > 0.01:
        raise NoPhantomError("the object holds bone or metal")
    if abs(level := np.median(smooth[inside])) > _MATERIALS_HU:
        raise NoPhantomError(f"the object reads {level:.0f} HU, which is far from water")
    inside = ndimage.binary_erosion(inside, iterations=3)  # smoothing spreads a small one's wall
    structure = less_quadratic(smooth[inside], inside)
    spread, grain = _robust_std(structure), _robust_std((hu - smooth)[inside])
    # Smoothing leaves under 0.4 of any CT noise, and noise has no peaks of 7 deviations.
    if spread > 1 + 0.4 * grain or abs(structure).max() > max(7 * spread, _FAINTEST_HU):
        raise NoPhantomError(f"the object has structure of up to {abs(structure).max():.0f} HU")
    if grain < 0.1:
        raise NoPhantomError("the object has no noise, so it cannot be a real scan")
    return body


def _round_object(hu: np.ndarray) -> Ellipse:
    """The largest circle in anything solid, which a couch or a holder does not move."""
    solid = np.pad(ndimage.binary_fill_holes(ndimage.uniform_filter(hu, 3) > _SOLID_HU), 1)
    depth = ndimage.distance_transform_edt(solid)[1:-1, 1:-1]
    if (radius := float(depth.max())) < _LEAST_RADIUS:
        raise NoPhantomError(f"nothing solid is {2 * _LEAST_RADIUS} pixels wide")
    row, column = np.argwhere(depth > radius - 1).mean(axis=0)
    body = Ellipse.circle((row, column), radius)
    around = np.transpose([body.towards(angle, 1.1) for angle in np.radians(np.arange(360))])
    if ndimage.map_coordinates(solid, around + 1, order=0).mean() > 0.5:
        raise NoPhantomError("the object is not round")
    return body


def _robust_std(values: np.ndarray) -> float:
    return float(np.median(abs(values - np.median(values)))) / 0.6745
