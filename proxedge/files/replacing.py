"""An output takes the place of an earlier output of its own kind, and of nothing else."""

import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.files.native.models import read_model
from proxedge.files.native.npz import array_names, read_npz


def refuse_replacing(path: Path, kind: str, is_one: Callable[[Path], bool]) -> None:
    """`is_one` tells an earlier output of this `kind`. An empty file holds nothing to lose."""
    if not os.path.lexists(path):
        return
    try:
        if path.is_file() and (not path.stat().st_size or is_one(path)):
            return
    except (ProxedgeError, OSError, KeyError, ValueError):
        pass  # what cannot be read is not known to be ours
    raise ProxedgeError(
        f"{path} is there already, and is not an earlier {kind}. Move it, or choose another --out."
    )


def is_calibration(path: Path) -> bool:
    return _is_cut_short(path, "certificate") or "certificate" in array_names(path)


def is_result(path: Path) -> bool:
    return _is_cut_short(path, "image") or "record" in array_names(path)


def is_made_scan(path: Path) -> bool:
    """Simulated, or prepared for a calibration from a scan that is kept elsewhere."""
    about = json.loads(read_npz(path, ["scan"])["scan"].item())
    return about["origin"] == "simulated" or "for_calibration" in about.get("notes", ())


def is_model(path: Path) -> bool:
    return bool(read_model(path))


def is_report(path: Path) -> bool:
    with path.open("rb") as stream:
        start = stream.read(2048).lower()
    return start.startswith(b"<!doctype html>") and b"proxedge" in start


def _is_cut_short(path: Path, first_array: str) -> bool:
    with path.open("rb") as stream:
        start = stream.read(64)
    is_ours = start.startswith(b"PK") and start[30:].startswith(f"{first_array}.npy".encode())
    return is_ours and not zipfile.is_zipfile(path)
