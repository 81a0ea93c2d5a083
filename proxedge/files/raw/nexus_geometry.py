"""What a NeXus entry says about its beam, its detector and how its sample moved."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.nexus_axes import ACROSS, UP, Axes, is_set, transformations
from proxedge.files.raw.nexus_entries import Entry
from proxedge.files.raw.quantities import length_mm, millimetres

_PARALLEL_DEG = 1.0
"""A beam counts as parallel if its outermost ray is within this of the central one."""
_FAR_MM = 5000.0  # or, where the detector's width is unknown, if its source is this far away


@dataclass(frozen=True)
class Stated:
    scanner: dict[str, Any]
    """Keys of `[scanner]`, for frames that have been turned upright."""
    off_centre: list[str]
    """The keys that are not at their defaults, though the entry does not say what they are."""
    row_mm: float | None
    """The distance between a parallel beam's slices, where it is not a cell's width."""


def stated(entry: Entry, shape: tuple[int, ...], views: np.ndarray) -> Stated:
    """For frames of `shape`, of which those numbered `views` are used."""
    group, detector, axes = entry.group, entry.detector, Axes.of(entry.group)
    rows, columns = shape[1] if len(shape) == 3 else 1, shape[-1]
    source = length_mm(group.get("instrument/source/distance"))
    beyond = length_mm(detector.get("distance")) or 0
    zoom = (source + beyond) / source if source else 1
    pitch, aspect = _pixel(entry, zoom)
    _refuse_motion(entry, axes, shape[0], views, pitch)
    shifts, flips = axes.shifts(detector), axes.flips(detector)
    found: dict[str, Any] = {"detector_mm": pitch, "axis": _axis_column(entry, columns)}
    is_off = {"axis": ACROSS in shifts or _axis_is_off(detector)}
    row_mm = pitch * aspect if pitch and rows > 1 and abs(aspect - 1) > 0.01 else None
    if source and _diverges(source, pitch and pitch * columns):
        if row_mm:
            raise ProxedgeError(
                f"{detector} has cells that are {aspect:.3g} times as high as wide, and a cone "
                "beam's must be square. Resample the radiographs."
            )
        found["source_to_axis_mm"] = source
        if detector.get("distance") or group.get("sample/x_pixel_size"):
            found["source_to_detector_mm"] = source + beyond
        found["detector_mm"] = pitch and pitch * zoom
        is_off["axis"] |= bool(_number(detector.get("beam_center_x")))
        if rows > 1:
            found["centre_row"] = _centre_row(detector, rows)
            is_off["centre_row"] = UP in shifts
    for key, axis, count in (("axis", -1, columns), ("centre_row", -2, rows)):
        if axis in flips and found.get(key) is not None:
            found[key] = count - 1 - found[key]
    scanner = {key: value for key, value in found.items() if value is not None}
    return Stated(scanner, [key for key in is_off if is_off[key] and key not in scanner], row_mm)


def _pixel(entry: Entry, zoom: float) -> tuple[float | None, float]:
    """Its width at the sample, and its height over its width."""
    for component, scale in (
        (entry.group.get("sample"), 1),
        (entry.detector, zoom if zoom > 1.01 else 1),
    ):
        if component and (width := length_mm(component.get("x_pixel_size"))):
            return width / scale, (length_mm(component.get("y_pixel_size")) or width) / width
    return None, 1


def _number(node: Node | None) -> float:
    """0 for anything but one number."""
    if node is None or node.is_group or node.item.size != 1 or node.item.dtype.kind not in "iuf":
        return 0
    return float(np.nan_to_num(node.array().read().item()))


def _axis_is_off(detector: Node) -> bool:
    """ESRF's programs note where a motor stood, in pixels from the middle. It is only a guess."""
    guess = detector.get("x_rotation_axis_pixel_position", "estimated_cor_from_motor")
    return bool(_number(guess)) or is_half_acquisition(detector)


def is_half_acquisition(detector: Node) -> bool:
    """The axis is near one edge, so that a full turn sees twice the detector's width."""
    view = detector.get("field_of_view")
    return is_set(detector.get("half_acquisition")) or bool(view and view.text().lower() == "half")


def _axis_column(entry: Entry, columns: int) -> float | None:
    """Other writers, which give their entries no version, state the column itself."""
    column = _number(entry.detector.get("x_rotation_axis_pixel_position"))
    is_plausible = abs(column - (columns - 1) / 2) < columns / 8
    return column if is_plausible and not entry.group.attribute("version") else None


def _centre_row(detector: Node, rows: int) -> float | None:
    """`beam_center_y` is a length, or else counts pixels."""
    if (node := detector.get("beam_center_y")) is None or not (row := _number(node)):
        return None
    if (mm := length_mm(node)) is not None:
        row = mm / (length_mm(detector.get("y_pixel_size", "x_pixel_size")) or math.nan)
    if not 0 <= row <= rows - 1:
        raise ProxedgeError(
            f"{node} does not lie on a row of the detector. Save it in pixels, or remove it."
        )
    return row


def _diverges(source_mm: float, width_mm: float | None) -> bool:
    if width_mm is None:
        return source_mm < _FAR_MM
    return math.degrees(math.atan2(width_mm / 2, source_mm)) > _PARALLEL_DEG


def _refuse_motion(
    entry: Entry, axes: Axes, frames: int, views: np.ndarray, pitch_mm: float | None
) -> None:
    """The sample may be moved out for the flats, and its encoders may jitter."""
    shifts = transformations(entry.detector, "translation")
    if sample := entry.group.get("sample"):
        axes.refuse_leaning(sample, frames, views)
        shifts += transformations(sample, "translation")
        shifts += filter(None, (sample.get(f"{axis}_translation") for axis in "xyz"))
    for node in shifts:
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
                "are read from NeXus. Align the radiographs, or save a helix as npz with "
                "source_z_mm."
            )
