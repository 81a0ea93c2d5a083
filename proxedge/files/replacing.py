"""An output takes the place of an earlier output of its own kind and scan, and of nothing else."""

import hashlib
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.native.models import read_model
from proxedge.files.native.npz import array_names, read_npz
from proxedge.runtime.stack import Stack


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


def refuse_other_scan(path: Path, earlier: Iterable[str | None], scan: str | None) -> None:
    """`earlier` has the `scan_of` each file that would be replaced."""
    if any(other is None or other != scan for other in earlier):
        raise ProxedgeError(
            f"{path} is there already, and was made from another scan, perhaps another patient's. "
            "Choose another --out, or add --overwrite to replace it."
        )


def scan_of(record: Mapping[str, Any]) -> str | None:
    """All simulations of the same images count as one scan, whatever their protocol and seed."""
    return record.get("notes", {}).get("simulated_from") or record.get("scan")


def is_simulated(record: Mapping[str, Any], source: Mapping[str, Any]) -> bool:
    """Whether a result shows what no scanner measured, or was made from one that does."""
    noted = record.get("notes", {}).keys() & {"simulation", "undersampled"}
    return bool(record.get("origin") == "simulated" or noted or source.get("simulated"))


def digest_of(content: Mapping[str, Any]) -> str:
    """A hash of the arrays, `subject` and `source` among the fields of a scan, result or images."""
    digest = hashlib.sha256(json.dumps([content["subject"], content["source"]]).encode())
    for name, value in content.items():
        if isinstance(value, Stack | np.ndarray):
            digest.update(name.encode())
            for one in value:
                digest.update(one.astype(np.result_type(one, np.float32)).tobytes())
    return digest.hexdigest()[:32]


def is_calibration(path: Path) -> bool:
    return _is_cut_short(path, "certificate") or "certificate" in array_names(path)


def is_result(path: Path) -> bool:
    return _is_cut_short(path, "image") or "record" in array_names(path)


def is_made_scan(path: Path) -> bool:
    """Simulated, or prepared for a calibration from a scan that is kept elsewhere."""
    about = _about_scan(path)
    return about["origin"] == "simulated" or "for_calibration" in about.get("notes", ())


def refuse_other_simulation(path: Path, images: str) -> None:
    """`images` is the digest of those that are about to be simulated."""
    refuse_replacing(path, "simulated scan", is_made_scan)
    if path.exists() and path.stat().st_size:
        refuse_other_scan(path, [scan_of(_about_scan(path))], images)


def _about_scan(path: Path) -> dict[str, Any]:
    return json.loads(read_npz(path, ["scan"])["scan"].item())


def is_model(path: Path) -> bool:
    return bool(read_model(path))


def is_report(path: Path) -> bool:
    with path.open("rb") as stream:
        start = stream.read(2048).lower()
    return start.startswith(b"<!doctype html>") and b"proxedge" in start


def refuse_other_page(path: Path, scan: str | None) -> None:
    """A result's page names its scan in its head."""
    if path.is_file():
        with path.open(errors="replace") as stream:
            earlier = re.findall('<meta name="scan" content="(.*?)">', stream.read(2048))
        refuse_other_scan(path, earlier, scan)


def _is_cut_short(path: Path, first_array: str) -> bool:
    with path.open("rb") as stream:
        start = stream.read(64)
    is_ours = start.startswith(b"PK") and start[30:].startswith(f"{first_array}.npy".encode())
    return is_ours and not zipfile.is_zipfile(path)
