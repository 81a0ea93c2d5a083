"""Angles and lengths in HDF5, in the units that their attributes name."""

import math
import unicodedata

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.hdf5_storage import is_blank
from proxedge.files.stored import MAX_NUMBERS, as_numbers

_DEGREES = dict.fromkeys(["", "deg", "degree", "°"], 1.0)
_DEGREES |= dict.fromkeys(["rad", "radian"], 180 / math.pi)
_DEGREES |= {"mrad": 0.18 / math.pi, "mdeg": 1e-3, "turn": 360.0, "rev": 360.0}
_MM = {"m": 1e3, "cm": 10.0, "mm": 1.0, "um": 1e-3, "μm": 1e-3, "micron": 1e-3, "nm": 1e-6}
_SPELLINGS = {"meter": "m", "metre": "m", "centi": "c", "milli": "m", "microm": "um", "nano": "n"}


def _unit(node: Node) -> str:
    unit = node.attribute("units") or node.attribute("unit")
    unit = unicodedata.normalize("NFKC", unit).lower().strip("[]() ").removesuffix("s")
    for word, short in _SPELLINGS.items():
        unit = unit.replace(word, short)
    return unit


def is_angle(node: Node) -> bool:
    return _unit(node) in _DEGREES.keys() - {""}


def is_current(node: Node) -> bool:
    return _unit(node) in ("a", "ma", "ua", "μa", "ampere", "mampere")


def degrees(node: Node, numbers: np.ndarray | None = None) -> np.ndarray:
    """All the angles, or those with these numbers. Without units they are in degrees."""
    if (unit := _unit(node)) not in _DEGREES:
        raise ProxedgeError(f"{node} has the units '{unit:.20}'. Save degrees or radians.")
    stored = node.array() if numbers is None else node.array().taken(numbers)
    return np.array(as_numbers(stored)) * _DEGREES[unit]


def millimetres(node: Node | None) -> np.ndarray | None:
    """Beamlines write m, mm or µm, or a placeholder, so a length counts only with its unit."""
    if node is None or node.is_group or _unit(node) not in _MM or is_blank(node.item):
        return None
    if node.item.dtype.kind not in "iuf" or not 0 < node.item.size <= MAX_NUMBERS:
        return None
    values = node.array().read().astype(float).ravel()
    return values * _MM[_unit(node)] if np.isfinite(values).all() else None


def length_mm(node: Node | None) -> float | None:
    """One length, alone or repeated for each frame. Its sign is dropped, and 0 states nothing."""
    if (values := millimetres(node)) is None:
        return None
    if not np.allclose(values, values[0], rtol=1e-3, atol=0):
        raise ProxedgeError(
            f"{node} changes during the scan. It must be constant, so save the frames of each "
            "value as a separate scan."
        )
    return abs(float(values[0])) or None
