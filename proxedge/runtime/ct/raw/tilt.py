"""Finding the line onto which the rotation axis falls, in a cone beam's radiographs."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.projectors.orbit import Panel
from proxedge.runtime.ct.projectors.ramp import view_shares
from proxedge.runtime.ct.raw.axis import Rays, find_axis


def find_tilted_axis(
    bands: Mapping[float, np.ndarray], angles_deg: np.ndarray, rays: Rays, tilt_deg: float | None
) -> tuple[float, float]:
    """The column at the central row, and the tilt if it is not given.

    `bands` are sinograms, by how many rows they lie past the central one. Some may show only air,
    or a part that changes fast along the axis, so the line is fitted by medians (Theil and Sen).
    """
    found, faults = {}, []
    for row, sinogram in bands.items():
        try:
            found[row] = find_axis(sinogram, angles_deg, rays)
        except ProxedgeError as error:
            faults.append(error)
    if not found:
        raise faults[len(faults) // 2]
    if tilt_deg is None:
        if len(found) < 3:
            raise ProxedgeError(
                "Too few rows show the object to find the tilt from. Give tilt_deg under [scanner]."
            )
        slopes = [(found[b] - found[a]) / (b - a) for a, b in combinations(found, 2)]
        tilt_deg = round(-float(np.degrees(np.arctan(np.median(slopes)))), 2)
    slope = np.tan(np.radians(tilt_deg))
    return round(float(np.median([x + slope * row for row, x in found.items()])), 2), tilt_deg


def is_full_turn(angles_deg: np.ndarray) -> bool:
    return bool(view_shares(np.radians(angles_deg), 2 * np.pi).sum() > 1.98 * np.pi)


def mirror_line(data: np.ndarray, angles_deg: np.ndarray, guess: Panel) -> Panel:
    """Over a full turn, each cell's mean and spread are those of its mirror image in the axis.

    Unlike single rows, that tells the tilt of an object that changes along the axis.
    """
    from scipy.ndimage import gaussian_filter, map_coordinates
    from scipy.optimize import minimize

    shares = view_shares(np.radians(angles_deg), 2 * np.pi) / (2 * np.pi)
    mean = np.stack([shares @ row for row in data])
    variance = np.stack([shares @ (row - own) ** 2 for row, own in zip(data, mean, strict=True)])
    pictures = [gaussian_filter(x, 1) for x in (mean, np.sqrt(variance))]

    def asymmetry(line: np.ndarray) -> float:
        panel = replace(guess, axis=line[0], tilt_deg=line[1])
        v, u = panel.cells
        mirrored = np.broadcast_arrays(*panel.places(v, -u))
        gaps = [x - map_coordinates(x, mirrored, order=1, cval=np.nan) for x in pictures]
        return float(np.nanmean(np.abs(gaps)))

    simplex = np.array([guess.axis, guess.tilt_deg]) + np.array([[0, 0], [0.5, 0], [0, 1]])
    options = {"initial_simplex": simplex, "xatol": 0.005}
    axis, tilt = minimize(asymmetry, simplex[0], method="Nelder-Mead", options=options).x
    return replace(guess, axis=float(axis), tilt_deg=round(float(tilt), 2))
