"""Nikon's (X-Tek's) `.xtekct`, with the list of angles that may lie beside it."""

import configparser
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.labs.stated import Stated, even_angles, helical, number
from proxedge.files.stored import reading

_LENGTHS = {
    "source_to_axis_mm": "SrcToObject",
    "source_to_detector_mm": "SrcToDetector",
    "detector_mm": "DetectorPixelSizeX",
}
_MM = {"mm": 1.0, "um": 1e-3, "cm": 10.0, "m": 1e3}
_SIDEWAYS = ("CentreOfRotationTop", "CentreOfRotationBottom", "ObjectOffsetX", "DetectorOffsetX")
_HEADER_LINES = {"_ctdata.txt": 3, ".ang": 1}


def read(path: Path) -> Stated | None:
    if path.suffix.lower() != ".xtekct":
        return None
    parser = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
    with reading(path, "Nikon"):
        parser.read_string(path.read_text("utf-8-sig", "replace"))
        if any("heli" in name.lower() for name in parser.sections()):
            raise helical(path)
        table = parser["XTekCT"]

    def value(name: str, usual: str | None = None) -> float:
        return number(table.get(name) or usual, name, path)

    if any(value(name, "0") for name in table if "heli" in name or "pitch" in name):
        raise helical(path)
    if value("ObjectTilt", "0"):
        raise ProxedgeError(f"{path} has an ObjectTilt, as in laminography. Scan with none.")
    if not np.isclose(value("DetectorPixelSizeX"), value("DetectorPixelSizeY"), rtol=0.01):
        raise ProxedgeError(f"{path} has oblong cells, and they must be square. Resample them.")
    if (unit := table.get("Units") or "mm").lower() not in _MM:
        raise ProxedgeError(f"{path} has Units={unit:.20}. Save its lengths in mm.")
    off_centre = {
        "axis": any(value(name, "0") for name in _SIDEWAYS),
        "tilt_deg": value("ObjectRoll", "0")
        or value(_SIDEWAYS[0], "0") != value(_SIDEWAYS[1], "0"),
        "centre_row": value("DetectorOffsetY", "0"),
    }
    first = value("InitialAngle", "0")
    return Stated(
        path,
        {key: value(name) * _MM[unit.lower()] for key, name in _LENGTHS.items()},
        _listed_angles(path, first)
        or even_angles(first, value("AngularStep"), value("Projections"), path),
        tuple(key for key, is_off in off_centre.items() if is_off),
        (int(value("DetectorPixelsY")), int(value("DetectorPixelsX"))),
        value("WhiteLevel", "0"),
    )


def _listed_angles(path: Path, first: float) -> tuple[float, ...]:
    """The second column of `_ctdata.txt` or `NAME.ang`, counted from the initial angle."""
    for ending, skipped in _HEADER_LINES.items():
        for file in filter(Path.is_file, (path.with_name(x + ending) for x in (path.stem, ""))):
            with reading(file, "list of angles"):
                lines = file.read_text("utf-8-sig", "replace").replace(":", " ").splitlines()
                rows = filter(None, map(str.split, lines[skipped:]))
                return tuple(first + number(row[1], "an angle", file) for row in rows)
    return ()
