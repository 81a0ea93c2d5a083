"""Whether a result still is what was made. A checksum finds accidents, and is no signature."""

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from proxedge.runtime.records import Record

CHECKED_ARRAYS = ("image", "lower", "upper", "raw_lower", "raw_upper", "direct", "misfit")
_CHECKED_KEYS = ("fingerprint", "units", "pixel_mm", "origin", "excluded", "calibration")
_EDITED = (
    "The result was changed after it was made, so the guarantee is not about it. Reconstruct it "
    "again."
)
_UNCHECKED = (
    "The result was certified before a scan's acquisition was checked. Calibrate and reconstruct "
    "again, and it will be."
)


def with_checksum(record: Record, arrays: Mapping[str, Any]) -> Record:
    """The record of these arrays, each of which gives its slices in turn."""
    return {**record, "checksum": _checksum(record, arrays)}


def checked(record: Record, arrays: Mapping[str, Any]) -> Record:
    """A stored record or, if the arrays are not those that it was made for, one that says so."""
    if (verdict := record.get("calibration")) and "doubts" not in verdict:
        doubts = [doubt for doubt in (verdict.get("unusual"), _UNCHECKED) if doubt]
        return {**record, "calibration": {**verdict, "doubts": doubts}}
    if "checksum" not in record or record["checksum"] == _checksum(record, arrays):
        return record
    edited: Record = {**record, "excluded": _EDITED}
    if "calibration" in record:
        edited["calibration"] = {**record["calibration"], "covered": False, "reason": _EDITED}
    return edited


def _checksum(record: Record, arrays: Mapping[str, Any]) -> str:
    facts = [record.get(key) for key in _CHECKED_KEYS]
    total = zlib.crc32(json.dumps(facts, sort_keys=True).encode())
    for name in CHECKED_ARRAYS:
        slices: Iterable[np.ndarray] = () if arrays.get(name) is None else arrays[name]
        for one in slices:
            total = zlib.crc32(f"{name} {one.shape}".encode(), total)
            total = zlib.crc32(np.ascontiguousarray(one, "<f4").data, total)
    return f"{total:08x}"
