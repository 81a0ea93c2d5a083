"""The files in which cone-beam scanners state their geometry, beside the radiographs.

A maker is a module with a `read(path)` that gives None for a file of another.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.files.raw.labs import nikon, rtk, rx
from proxedge.files.raw.labs.stated import Stated
from proxedge.runtime.scan import Scan

MAKERS = (nikon, rx, rtk)
_SUFFIXES = (".xtekct", ".xml")
_BELOW = "proj"  # RX Solutions keeps the radiographs in a folder of this name


def _files_in(folder: Path) -> list[Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return [x for x in files if x.suffix.lower() in _SUFFIXES and not x.name.startswith(".")]


def _stated_in(folder: Path) -> Iterator[Stated]:
    for file in _files_in(folder):
        yield from filter(None, (maker.read(file) for maker in MAKERS))


def geometry_beside(folder: Path) -> Stated | None:
    found = list(_stated_in(folder))
    if not found and folder.resolve().name.lower() == _BELOW:
        found = list(_stated_in(folder.resolve().parent))
    for other in found[1:]:
        if replace(other, path=found[0].path) != found[0]:
            raise ProxedgeError(
                f"{found[0].path} and {other.path.name} state different geometries. Keep the one "
                "that belongs to these radiographs."
            )
    return next(iter(found), None)


def radiographs_place(path: Path) -> Path:
    """For a geometry file, or a folder that has one, the folder of the radiographs."""
    folder = path.parent if path.suffix.lower() in _SUFFIXES and path.is_file() else path
    if not _files_in(folder):
        return path
    return next((x for x in folder.iterdir() if x.name.lower() == _BELOW and x.is_dir()), folder)


def with_geometry(scan: Scan, folder: Path) -> Scan:
    """A scan that states no source's distance, with what a file in its folder does."""
    if scan.origin != "measured" or "source_to_axis_mm" in scan.scanner:
        return scan
    stated = geometry_beside(folder)
    return scan if stated is None else stated.applied_to(scan)
