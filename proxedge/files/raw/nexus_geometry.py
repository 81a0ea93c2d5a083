"""What a NeXus entry says about its beam, its detector and how its sample moved."""

import math
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.quantities import degrees, length_mm, millimetres

_PARALLEL_DEG = 1.0
"""A beam counts as parallel if its outermost ray is within this of the central one."""
_FAR_MM = 5000.0  # or, where the detector's width is unknown, if its source is this far away
_MIRRORED = {(0, 1, 0): {-1}, (1, 0, 0): {-2}, (0, 0, 1): {-1, -2}}
"""The axes of a frame that half a turn about y, x or the beam reverses."""


def stated(
    entry: Node, detector: Node, shape: tuple[int, ...], views: np.ndarray
) -> dict[str, Any]:
    """Keys of `[scanner]`, for frames of `shape` of which those numbered `views` are used."""
    columns = shape[-1]
    cell = length_mm(detector.get("x_pixel_size"))
    at_sample = length_mm(entry.get("sample/x_pixel_size"))
    source = length_mm(entry.get("instrument/source/distance"))
    beyond = length_mm(detector.get("distance")) or 0
    zoom = (source + beyond) / source if source else 1
    pitch = at_sample or (cell and (cell / zoom if zoom > 1.01 else cell))
    _refuse_motion(entry, shape[0], views, pitch)
    found: dict[str, Any] = {"detector_mm": pitch}
    if source and _diverges(source, pitch and pitch * columns):
        found = {"source_to_axis_mm": source, "source_to_detector_mm": source + beyond}
        found["detector_mm"] = pitch and pitch * zoom
        height = length_mm(detector.get("y_pixel_size"))
        if len(shape) == 3 and shape[1] > 1 and cell and height and abs(height / cell - 1) > 0.01:
            raise ProxedgeError(
                f"{detector} has cells of {cell:g} by {height:g} mm, and a cone beam's must be "
                "square. Resample the radiographs."
            )
    if (axis := detector.get("x_rotation_axis_pixel_position")) and axis.item.size == 1:
        column = float(axis.array().read().item())
        found["axis"] = column if 0 < column < columns - 1 else None
    return {key: value for key, value in found.items() if value is not None}


def _diverges(source_mm: float, width_mm: float | None) -> bool:
    if width_mm is None:
        return source_mm < _FAR_MM
    return math.degrees(math.atan2(width_mm / 2, source_mm)) > _PARALLEL_DEG


def _refuse_motion(entry: Node, frames: int, views: np.ndarray, pitch_mm: float | None) -> None:
    """The sample may be moved out for the flats, and its encoders may jitter."""
    for node in filter(None, (entry.get(f"sample/{axis}_translation") for axis in "xyz")):
        if node.shape != (frames,):
            continue
        if pitch_mm and (places := millimetres(node)) is not None:
            moves = np.ptp(places[views]) > pitch_mm
        else:
            places = node.array().read()[views]
            moves = np.ptp(places) > 1e-3 * max(1, np.abs(places).max())
        if moves:
            raise ProxedgeError(
                f"{node} changes from view to view, as in a helical scan, and only circular orbits "
                "are supported. Align or rebin the radiographs first."
            )


def flipped_axes(detector: Node) -> set[int]:
    """The axes along which the detector saved its frames backwards."""
    turns = [
        node
        for group in detector.members()
        if group.basename == "transformations" or group.attribute("NX_class") == "NXtransformations"
        for node in group.members()
        if node.attribute("transformation_type") == "rotation"
    ]
    if not turns:
        flags = {-1: detector.get("x_flipped"), -2: detector.get("y_flipped")}
        return {axis for axis, on in flags.items() if on and on.text().lower() in ("true", "1")}
    axes: set[int] = set()
    for turn in turns:
        angles = degrees(turn) % 360
        about = tuple(np.abs(np.ravel(turn.item.attrs.get("vector", []))).tolist())
        if np.allclose(angles, 180, atol=0.01) and about in _MIRRORED:
            axes ^= _MIRRORED[about]
        elif not np.allclose(np.minimum(angles, 360 - angles), 0, atol=0.01):
            raise ProxedgeError(
                f"{turn} turns the detector by {angles[0]:g}°, and only flips are supported. Turn "
                "the radiographs upright, and remove it."
            )
    return axes
