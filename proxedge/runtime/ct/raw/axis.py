"""Finding the column onto which the rotation axis falls, from the sinogram alone."""

from collections.abc import Callable, Sequence

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.projectors.ramp import view_shares

Rays = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From offsets in columns to each ray's angle γ to the central ray, and its distance s from the
axis in central cells. At angle t the ray is the line x cos(t − γ) + y sin(t − γ) = s."""

_SAMPLED_VIEWS = 48
_CLEARLY = 0.7
_LEAST_ARC = np.radians(120)
_GIVE = "Give its column as `axis` under [scanner]."


def find_axis(sinogram: np.ndarray, angles_deg: np.ndarray, rays: Rays) -> float:
    """Compare opposite rays where most have an opposite, and else follow the centre of mass.

    The centre of mass needs the whole object in view. Without that, half a turn still has the
    opposite rays at its two ends.
    """
    sinogram, angles = in_order(sinogram, np.radians(angles_deg))
    if len(angles) < 4 or not np.ptp(sinogram, axis=1).any():
        raise ProxedgeError(f"The scan shows too little to find the axis from. {_GIVE}")
    arc = view_shares(angles, 2 * np.pi).sum()
    edge = max(1, sinogram.shape[1] // 100)
    sides = np.stack([sinogram[:, :edge].mean(1), sinogram[:, -edge:].mean(1)])
    air = float(np.median(sides))
    in_view = np.quantile(abs(sides - air), 0.9) < 0.05 * (sinogram.max() - air)
    if arc < 1.5 * np.pi and in_view and air < 0.2 * sinogram.max():
        # Air lies far from the axis, where its least unevenness would have great leverage.
        shaded = sinogram - air > 4 * sinogram[:, [0, -1]].std()
        axis = _from_centres_of_mass((sinogram - air) * shaded, angles, rays)
    elif arc > 0.99 * np.pi:
        axis = _from_opposite_rays(sinogram, angles, rays)
    else:
        raise ProxedgeError(
            f"The axis cannot be found from {np.degrees(arc):.0f}° of views of an object that is "
            f"wider than the detector. {_GIVE}"
        )
    return round(axis, 2)


def in_order(sinogram: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct views, by rising angle from the end of the largest gap."""
    folded, first = np.unique(np.round(angles / (2 * np.pi) % 1, 6) % 1, return_index=True)
    start = np.diff(folded, prepend=folded[-1] - 1).argmax()
    return sinogram[np.roll(first, -start)], 2 * np.pi * np.roll(
        (folded - folded[start]) % 1, -start
    )


def interpolated(
    sinogram: np.ndarray, angles: np.ndarray, angle: np.ndarray, column: np.ndarray
) -> np.ndarray:
    """Bilinear interpolation, which extrapolates past the first and last views."""
    view = np.clip(np.searchsorted(angles, angle) - 1, 0, len(angles) - 2)
    later = (angle - angles[view]) / (angles[view + 1] - angles[view])
    left = np.clip(column.astype(int), 0, sinogram.shape[1] - 2)
    right = column - left
    rows = [
        sinogram[v, left] * (1 - right) + sinogram[v, left + 1] * right for v in (view, view + 1)
    ]
    return rows[0] * (1 - later) + rows[1] * later


def _from_centres_of_mass(sinogram: np.ndarray, angles: np.ndarray, rays: Rays) -> float:
    """A parallel projection's centre of mass is a cos θ + b sin θ, with no constant term."""
    columns = np.arange(sinogram.shape[1])
    axis = float(columns.mean())
    for _ in range(6):
        fan_angles, distances = rays(columns - axis)
        normals = angles[(angles >= -fan_angles[0]) & (angles <= angles[-1] - fan_angles[-1])]
        if len(normals) < 4 or np.ptp(normals) < _LEAST_ARC:
            raise ProxedgeError(f"The arc is too short to find the axis from. {_GIVE}")
        mass = interpolated(sinogram, angles, normals[:, None] + fan_angles, columns) * np.gradient(
            distances
        )
        waves = np.stack([np.ones_like(normals), np.cos(normals), np.sin(normals)], 1)
        axis += np.linalg.lstsq(waves * mass.sum(1)[:, None], mass @ distances, rcond=None)[0][0]
    return float(axis)


def _mismatch(
    sinogram: np.ndarray, angles: np.ndarray, rays: Rays, axis: float, stride: int
) -> float:
    """Rays (t, γ) and (t + π − 2γ, −γ) are one line. How far they differ, against their spread."""
    slack = 1.01 * np.median(np.diff(angles))
    offsets = np.arange(0.5, min(axis, sinogram.shape[1] - 1 - axis), stride)
    offsets = np.concatenate([-offsets, offsets])
    turn = np.pi - 2 * rays(offsets)[0]
    # Views are sampled among those that have an opposite: on half a turn, the two at its ends.
    opposite = (angles[:, None] + turn + slack) % (2 * np.pi) - slack
    measured = opposite <= angles[-1] + slack
    views = np.flatnonzero(measured.any(1))
    views = views[:: len(views) // _SAMPLED_VIEWS + 1]
    own = interpolated(sinogram, angles, angles[views, None], axis + offsets)[measured[views]]
    other = interpolated(sinogram, angles, opposite[views], axis - offsets)[measured[views]]
    spread = own.var() + other.var() if own.size else 0
    return float(np.square(own - other).mean() / spread) if spread > 0 else np.inf


def clearly_better(
    sinogram: np.ndarray, angles_deg: np.ndarray, axis: float, own: Rays, others: Sequence[Rays]
) -> int | None:
    """Which of the other beams, if any, makes opposite rays of a full turn match clearly better."""
    from scipy.ndimage import gaussian_filter1d

    angles = np.radians(angles_deg)
    if len(angles) < 16 or view_shares(angles, 2 * np.pi).sum() < 1.5 * np.pi:
        return None
    stride = max(1, sinogram.shape[1] // 128)
    smooth, angles = in_order(gaussian_filter1d(sinogram, stride, mode="nearest"), angles)
    first, *rest = (_mismatch(smooth, angles, rays, axis, stride) for rays in (own, *others))
    return int(np.argmin(rest)) if min(rest) < _CLEARLY * first else None


def _from_opposite_rays(sinogram: np.ndarray, angles: np.ndarray, rays: Rays) -> float:
    """Search from coarse to fine for the axis about which they match."""
    from scipy.ndimage import gaussian_filter1d

    detectors = sinogram.shape[1]
    stride = max(1, detectors // 128)
    low, high = 0.05 * detectors, 0.95 * detectors - 1
    for step in (stride / 2, stride / 8, 1 / 16):
        smooth = gaussian_filter1d(sinogram, max(2 * step, 1), mode="nearest")
        candidates = np.arange(low, high + step / 2, step)
        scores = [
            _mismatch(smooth, angles, rays, axis, max(1, int(2 * step))) for axis in candidates
        ]
        best = float(candidates[np.argmin(scores)])
        low, high = max(best - 1.5 * step, 1), min(best + 1.5 * step, detectors - 2)
    if min(scores) > 0.5:
        raise ProxedgeError(
            f"Opposite views do not match at any position of the axis. Check the angles. {_GIVE}"
        )
    return best
