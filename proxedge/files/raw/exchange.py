"""Data Exchange, the HDF5 layout of synchrotron tomography."""

import re
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.hdf5_storage import is_blank
from proxedge.files.raw.quantities import degrees, length_mm
from proxedge.files.raw.sinograms import ANGLES, radiograph_scan
from proxedge.files.stored import Stored
from proxedge.runtime.scan import Scan

TITLE = "Data Exchange (/exchange/data)"
_PIXEL = (
    "measurement/instrument/detection_system/objective/resolution",
    "measurement/instrument/detector/actual_pixel_size_x",
    "measurement/instrument/detector/x_actual_pixel_size",
)
_SCAN_TYPE = "process/acquisition/scan_type"
_USUAL_AXES = ["theta", "y", "x"]


def names(root: Node) -> list[str]:
    return ["exchange"] if root.get("exchange/data") else []


def read(root: Node, name: str) -> Scan:
    group, data = root[name], root[f"{name}/data"]
    axes = _axes(data, _USUAL_AXES)
    arrays = {"projections": _frames(data, axes)}
    for kind, inner in (("flats", "data_white"), ("darks", "data_dark")):
        # Detectors' writers declare both, and leave one blank if it was not measured.
        if (node := group.get(inner)) and node.shape[:1] != (0,) and not is_blank(node.item):
            arrays[kind] = _frames(node, _axes(node, axes))
    for shift in filter(None, map(group.get, ("data_shift_x", "data_shift_y"))):
        if np.ptp(shift.numbers()):
            raise ProxedgeError(
                f"{shift} moves each radiograph, and such shifts are not applied. Align the "
                "radiographs, and remove that dataset."
            )
    stated: dict[str, Any] = {}
    if angles := _angles(group, data, axes):
        stated["angles_deg"] = degrees(angles)
    if size := next(filter(None, (length_mm(root.get(name)) for name in _PIXEL)), None):
        stated["detector_mm"] = size
    if orbit := root.get(_SCAN_TYPE):
        stated["geometry"] = orbit.text()
    return radiograph_scan(arrays, stated)


def _axes(node: Node, usual: list[str]) -> list[str]:
    """The names of a dataset's axes. The one that is neither y nor x counts frames."""
    if not (text := node.attribute("axes")):
        return usual
    axes = [
        name.lower() if name in "XY" else name for name in re.split(r"[:,\s]+", text) if name != ""
    ]
    others = [name for name in axes if name not in ("x", "y")]
    if "x" not in axes or len(others) > 1 or len(set(axes)) < len(axes) or "z" in others:
        raise ProxedgeError(f"{node} has the axes '{text:.40}'. Save it as theta:y:x.")
    return axes


def _frames(node: Node, axes: list[str]) -> Stored:
    """With its axes in the usual order."""
    stored = node.array()
    if len(stored.shape) != len(axes):
        axes = [name for name in axes if name in ("x", "y")]  # one frame alone
    if len(stored.shape) != len(axes):
        return stored
    places = [{"y": 1, "x": 2}.get(name, 0) for name in axes]
    return stored.transposed(np.argsort(places).tolist())


def _angles(group: Node, data: Node, axes: list[str]) -> Node | None:
    """Under the name of their axis, under a usual one, or attached as HDF5's dimension scale."""
    named = [name for name in axes if name not in ("x", "y")]
    if angles := group.get(*named, "theta", *ANGLES, "rotation_angle"):
        return angles
    if named and (axis := axes.index(named[0])) < len(data.shape) and len(data.item.dims[axis]):
        scale = data.item.dims[axis][0]
        return Node(data.path, scale.name, scale)
    for node in group.members():
        if re.search("angle|theta|rot", node.basename.lower()) and node.shape == data.shape[:1]:
            raise ProxedgeError(f"{node} is not a name that is read. Save the angles as 'theta'.")
    return None
