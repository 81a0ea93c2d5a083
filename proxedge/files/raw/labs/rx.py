"""RX Solutions' `unireconstruction.xml` and `geometry.csv`, beside a folder `Proj`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.labs import rx_vectors
from proxedge.files.raw.labs.parsing import entry, even_angles, helical, is_xml_of, number, xml_root
from proxedge.files.raw.labs.stated import Stated

_XML, _TABLES = "unireconstruction.xml", ("geometry.csv", "geom.csv")
_OFFSETS = {"offsetX": ("axis", 1), "offsetY": ("centre_row", -1)}  # y runs up the picture
_GEOMETRIC = re.compile("offset|shift|drift|angle|tilt|roll|rot|skew|slant|sod|sdd", re.IGNORECASE)


def owns(path: Path) -> bool:
    if path.name.lower() in _TABLES:
        return any(entry(path.parent, name) for name in (_XML, "Proj"))
    return is_xml_of(path, "unireconstruction")


def folder_of(path: Path) -> Path:
    return entry(path.parent, "Proj") or path.parent


def views_of(path: Path) -> list[Path]:
    return []


def read(path: Path) -> Stated:
    """Either file stands for both. The table has each view's own place, so it decides."""
    is_table = path.name.lower() in _TABLES
    xml = entry(path.parent, _XML) if is_table else path
    tables = [path] if is_table else [entry(path.parent, name) for name in _TABLES]
    if (table := next(filter(None, tables), None)) is None:
        return _nominal(path)
    measured = rx_vectors.read(table, folder_of(path))
    if xml is None:
        return measured
    nominal = _nominal(xml)
    shifts = {key: x + nominal.shifts[key] for key, x in measured.shifts.items()}
    merged = replace(measured, shifts=shifts)
    # Where the two differ by rounding alone, a scan has one fingerprint with or without its table.
    if all(np.isclose(mm, nominal.scanner[key], 1e-4) for key, mm in measured.scanner.items()):
        merged = replace(merged, scanner=nominal.scanner)
    angles = measured.angles_deg, nominal.angles_deg
    if len(angles[0]) == len(angles[1]) and np.allclose(*angles, rtol=0, atol=0.002):
        merged = replace(merged, angles_deg=nominal.angles_deg)
    return merged


def _nominal(path: Path) -> Stated:
    """The cell's size follows from the acquisition's voxel."""
    root = xml_root(path)

    def keys(place: str) -> dict[str, str]:
        node = root.find(f".//{place}")
        return {} if node is None else node.attrib

    def value(place: str, name: str, usual: str | None = None) -> float:
        return number(keys(place).get(name) or usual, f"{place} {name}", path)

    mode = keys("profile").get("acquisition") or "Normal"
    if value("profile", "turns", "1") != 1 or "heli" in mode.lower():
        raise helical(path, "its profile's turns or acquisition")
    if mode.lower() != "normal":
        raise ProxedgeError(
            f"{path} describes an acquisition of the kind '{mode:.20}', and only 'Normal' is read. "
            "Give the geometry in the protocol, and move this file away."
        )
    for name in filter(_GEOMETRIC.search, sorted(keys("correction").keys() - _OFFSETS)):
        if keys("correction")[name].lower().strip("-0.,") not in ("", "false"):
            raise ProxedgeError(
                f"{path} has a correction {name:.40}, which cannot be applied. Remove it from that "
                'file, and set axis and tilt_deg to "auto" under [scanner].'
            )
    near, far = value("geometry", "sod"), value("geometry", "sdd")
    if near <= 0:
        raise ProxedgeError(
            f"{path} has a distance sod of {near:g}, and a distance must be positive. Correct it, "
            "or copy the file again."
        )
    voxel = value("volume_acquisition/voxelSize", "X")
    if not np.isclose(value("volume_acquisition/voxelSize", "Y", str(voxel)), voxel, rtol=0.01):
        raise ProxedgeError(
            f"{path} has oblong cells (voxelSize), and cells must be square. Resample the "
            "radiographs."
        )
    cell, views = voxel * far / near, value("profile", "images")
    return Stated(
        path,
        {"source_to_axis_mm": near, "source_to_detector_mm": far, "detector_mm": cell},
        even_angles(0, 360 / max(views, 1), views, path),
        shifts={key: sign * value("correction", x, "0") for x, (key, sign) in _OFFSETS.items()},
    )
