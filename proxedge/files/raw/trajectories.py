"""K-space that is saved with its trajectory, as `[slices, coils, readouts, samples]`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.coils_or_slices import UNSAID
from proxedge.files.raw.kspace import MAX_COILS, coil_maps
from proxedge.files.stored import Stored, as_numbers, as_stack
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

NAMES = ("trajectory", "traj", "ktraj", "coord", "coords")


def points_of(stored: Stored) -> np.ndarray:
    """`[readouts, samples, 2]`."""
    stored.check_readable()
    shape = stored.shape
    is_planar = shape[-1:] == (2,)
    if stored.dtype.kind not in "iuf" or len(shape) not in (2, 3) or not is_planar or 0 in shape:
        hint = "Only 2-D trajectories are supported. " if shape[-1:] == (3,) else ""
        raise ProxedgeError(
            f"{stored} has shape {shape} and type {stored.dtype}. {hint}Save real numbers, as "
            "[readouts, samples, 2] or [samples, 2], the same for every slice."
        )
    return np.asarray(next(iter(as_stack(stored, len(shape))))).reshape(-1, *shape[-2:])


def trajectory_scan(arrays: Mapping[str, Stored], name: str, trajectory: Stored) -> Scan:
    """One axis before the trajectory's is taken for the coils of one slice."""
    stored, points, along = arrays[name], points_of(trajectory), trajectory.shape[:-1]
    stored.check_readable()
    leading = stored.shape[: -len(along)]
    coils = math.prod(leading[-1:])
    fits = stored.shape[-len(along) :] == along and len(leading) <= 2 and coils <= MAX_COILS
    if not fits or stored.dtype.kind != "c":
        raise ProxedgeError(
            f"{stored} has shape {stored.shape} and type {stored.dtype}, for a trajectory of "
            f"{trajectory.shape}. Save complex numbers, as [slices, coils, "
            f"{', '.join(map(str, along))}], with at most {MAX_COILS} coils."
        )
    slices = as_stack(stored, len(along) + len(leading[:1]))
    shape = (coils, *points.shape[:2])
    data = Stack((len(slices), *shape), lambda: (one.reshape(shape) for one in slices))
    maps = coil_maps(arrays, len(data))
    is_unsaid = len(leading) == 1 and maps is None and "truth" not in arrays
    scan = Scan(data, "kspace", image=_image(arrays, maps), maps=maps, trajectory=points)
    return replace(scan, notes=UNSAID) if is_unsaid else scan


def _image(arrays: Mapping[str, Stored], maps: Stack | None) -> dict[str, Any]:
    image: dict[str, Any] = {"units": "magnitude"}
    if "matrix" in arrays:
        sides = as_numbers(arrays["matrix"])
        if len(sides) > 2 or min(sides) < 1:
            raise ProxedgeError(f"{arrays['matrix']} is not an image size. Save [rows, columns].")
        image["size"] = (round(sides[0]), round(sides[-1]))
    elif maps is not None:
        image["size"] = maps.shape[-2:]
    if "fov_mm" in arrays and "size" in image:
        field = as_numbers(arrays["fov_mm"])
        pixels = np.divide((field[0], field[:2][-1]), image["size"])
        if np.ptp(pixels) > 0.01 * pixels.max():
            raise ProxedgeError(
                f"{arrays['fov_mm']} gives pixels of {pixels[0]:.3g} × {pixels[1]:.3g} mm. Scale "
                "the trajectory and 'matrix' so that they are square."
            )
        image["pixel_mm"] = float(pixels[0])
    return image
