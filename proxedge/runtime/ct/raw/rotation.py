"""Telling from a fan beam's data whether it turned the other way than its angles say.

Reversed angles give a mirrored image, and a blurred one, since what is near the source is then
taken for far. So a line's two rays disagree, and the views' moments fit no object.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from proxedge.runtime.ct.raw.axis import Rays, in_order, interpolated

_FEWEST_VIEWS, _SAMPLED_VIEWS, _SAMPLED_COLUMNS = 12, 90, 128
_SHIFTS = np.linspace(-3, 3, 13)  # of the axis, in sampled columns
_MOMENTS, _LEAST_ARC = 4, np.radians(90)
# The share of one sense's squared gaps that the other must stay under. By chance, simulated scans
# with noise, drift, beam hardening and a wrong axis came down to 0.8, 0.4 and 0.27.
_FULL_TURN, _SHORT_TURN, _BY_MOMENTS = 0.7, 0.3, 0.15
_SIGMAS = 2


@dataclass(frozen=True)
class Band:
    """Some neighbouring rows of the detector, averaged."""

    sinogram: np.ndarray
    axis: float
    is_central: bool = True
    """Whether it lies in the source's plane. Only there do all views see the same mass."""


def turns_the_other_way(bands: Iterable[Band], angles_deg: np.ndarray, rays: Rays) -> bool:
    """Whether the data fit the negated angles clearly better. A round object fits both alike."""
    from scipy.ndimage import gaussian_filter1d

    opposite, moments = [], [np.zeros((2, 0))]
    for band in bands:
        sinogram, axis = band.sinogram, band.axis
        stride = max(1, sinogram.shape[1] // _SAMPLED_COLUMNS)
        smooth = gaussian_filter1d(sinogram.astype(float), stride, mode="nearest")
        smooth, angles = in_order(smooth, np.radians(angles_deg))
        if len(angles) < _FEWEST_VIEWS:
            return False
        opposite.append(_opposite_gaps(smooth, angles, rays, axis, stride))
        if band.is_central:
            moments.append(_moment_gaps(smooth, angles, rays, axis, stride))
    own, other = np.hstack(opposite)
    ratio = _FULL_TURN if angles[-1] > 1.5 * np.pi else _SHORT_TURN
    if _is_clearly_less(own, other, _FULL_TURN):
        return False
    if _is_clearly_less(other, own, ratio):
        return True
    own, other = np.hstack(moments)
    return _is_clearly_less(other, own, _BY_MOMENTS)


def _is_clearly_less(gaps: np.ndarray, others: np.ndarray, ratio: float) -> bool:
    """Under this share of the others, and in too many views for that to be chance."""
    gain = others - gaps
    return bool(gaps.sum() < ratio * others.sum() and gain.sum() > _SIGMAS * np.linalg.norm(gain))


def _opposite_gaps(
    sinogram: np.ndarray, angles: np.ndarray, rays: Rays, axis: float, stride: int
) -> np.ndarray:
    """Rays (t, γ) and (t + π − 2γ, −γ) are one line. Their squared gaps, as `[senses, views]`.

    Only rays that have an opposite in both senses count. Each sense takes the nearby axis that
    suits it, so that a wrong axis does not decide.
    """
    reach = min(axis, sinogram.shape[1] - 1 - axis) - stride * _SHIFTS[-1]
    offsets = np.arange(0.5, reach, stride)
    offsets = np.concatenate([-offsets, offsets])
    turns = np.pi - 2 * np.multiply.outer([1, -1], rays(offsets)[0])
    opposite = (angles[:, None] + turns[:, None]) % (2 * np.pi)
    measured = (opposite <= angles[-1]).all(0)
    views = np.flatnonzero(measured.any(1))
    views = views[:: len(views) // _SAMPLED_VIEWS + 1]

    def gaps(about: float) -> np.ndarray:
        own = interpolated(sinogram, angles, angles[views, None], about + offsets)
        others = interpolated(sinogram, angles, opposite[:, views], about - offsets)
        return np.square((own - others) * measured[views]).sum(2)

    return _least(np.array([gaps(about) for about in axis + stride * _SHIFTS]))


def _moment_gaps(
    sinogram: np.ndarray, angles: np.ndarray, rays: Rays, axis: float, stride: int
) -> np.ndarray:
    """For an arc with few opposite rays or none. The squared misfits, as `[senses, views]`.

    The k-th moment of a parallel projection is a homogeneous polynomial of degree k in cos θ and
    sin θ (Helgason and Ludwig), if the whole object is in view. A wrong axis adds lower degrees.
    """
    columns = np.arange(0, sinogram.shape[1], stride)
    fan_angles, distances = rays(columns - axis)
    widest = abs(fan_angles).max()
    normals = angles[(angles >= widest) & (angles <= angles[-1] - widest)]
    normals = normals[:: len(normals) // _SAMPLED_VIEWS + 1]
    is_in_view = abs(sinogram[:, [0, -1]]).mean() < 0.05 * sinogram.max()
    is_enough = len(normals) >= 2 * _FEWEST_VIEWS and np.ptp(normals) > _LEAST_ARC
    if not (is_in_view and is_enough) or angles[-1] > 1.5 * np.pi:
        return np.zeros((2, 0))
    views = normals[:, None] + np.multiply.outer([1, -1], fan_angles)[:, None]
    shadow = sinogram - sinogram[:, [0, -1]].mean(1, keepdims=True)
    rebinned = interpolated(shadow, angles, views, columns)
    powers = np.stack([rebinned, rebinned**2]) * np.gradient(distances)
    misfits = []
    for degree in range(_MOMENTS):
        phases = np.outer(normals, np.arange(degree + 1))
        waves = np.hstack([np.cos(phases), np.sin(phases[:, 1:])])
        moments = powers @ (distances / abs(distances).max()) ** degree
        misfits.append(moments - moments @ waves @ np.linalg.pinv(waves))
    plain, squared = np.stack(misfits, -1)
    # Each sense takes the beam hardening that suits it, since that too changes a view's mass.
    hardening = -(plain * squared).sum((1, 2)) / np.maximum((squared**2).sum((1, 2)), 1e-30)
    hardening = hardening.clip(0, 1 / sinogram.max())
    return np.square(plain + hardening[:, None, None] * squared).sum(2)


def _least(gaps: np.ndarray) -> np.ndarray:
    """From `[axes, senses, views]`, each sense's gaps about its best axis."""
    return gaps[gaps.sum(2).argmin(0), [0, 1]]
