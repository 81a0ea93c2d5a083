"""Nikon's (X-Tek's) `.xtekct`. Its signs are those of the readers in CIL and TIGRE."""

import configparser
import math
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from proxedge.errors import ProxedgeError
from proxedge.files.images.numbering import in_order
from proxedge.files.raw.labs.nikon_angles import listed_angles
from proxedge.files.raw.labs.parsing import entry, even_angles, helical, number, pictures_in
from proxedge.files.raw.labs.stated import Stated
from proxedge.files.stored import reading

_LENGTHS = {
    "source_to_axis_mm": "SrcToObject",
    "source_to_detector_mm": "SrcToDetector",
    "detector_mm": "DetectorPixelSizeX",
}
_MM = {"mm": 1.0, "um": 1e-3, "µm": 1e-3, "cm": 10.0, "m": 1e3}
_SIDEWAYS = (
    *("CentreOfRotationTop", "CentreOfRotationBottom"),
    *("ObjectOffsetX", "ObjectOffsetXStart", "DetectorOffsetX"),
)
_UNSUPPORTED = {
    "ObjectTilt": "as in laminography, which is not supported. Scan without a tilt",
    "ObjectOffsetY": "which is not supported. Scan without that offset",
    "Scattering": "and proxedge does not subtract scatter. Set it to 0 in that file",
}
_MOST_STRETCH = 0.01
_MOST_GAIN = 0.05  # Nikon's presets are scaled to about 1


@dataclass(frozen=True)
class _Keys:
    path: Path
    sections: configparser.ConfigParser

    def text(self, name: str, section: str = "XTekCT") -> str:
        return self.sections.get(section, name, fallback="") or ""

    def value(self, name: str, usual: str | None = None) -> float:
        return number(self.text(name) or usual, name, self.path)


def _keys(path: Path) -> _Keys:
    parser = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
    with reading(path, "Nikon"):
        parser.read_string(path.read_text("utf-8-sig", "replace"))
    return _Keys(path, parser)


def owns(path: Path) -> bool:
    return path.suffix.lower() in (".xtekct", ".xtekhelixct")


def folder_of(path: Path) -> Path:
    """A path on the scanner's own computer means nothing here, so its last part is looked for."""
    way = PureWindowsPath(_keys(path).text("InputFolderName").strip('"'))
    folder = path.parent
    for part in way.parts[-1:] if way.anchor else way.parts:
        folder = entry(folder, part) or folder / part
    return path.parent if way.anchor and not folder.is_dir() else folder


def views_of(path: Path) -> list[Path]:
    """The name, the separator and a number, whatever words that name holds."""
    keys, folder = _keys(path), folder_of(path)
    if not folder.is_dir():
        raise ProxedgeError(
            f"{path} names its radiographs' folder in InputFolderName, but {folder} is missing. "
            "Copy that folder too."
        )
    name = keys.text("InputName") or keys.text("Name") or path.stem
    separator = re.escape(keys.text("InputSeparator")) or "[_ ]?"
    pattern = re.compile(re.escape(name) + separator + "[0-9]+", re.IGNORECASE)
    return in_order([x for x in pictures_in(folder) if pattern.fullmatch(x.stem)], str(folder))


def read(path: Path) -> Stated:
    keys = _keys(path)
    _refuse_unsupported(keys)
    mm = _MM[keys.text("Units").lower() or "mm"]
    lengths = {key: keys.value(name) * mm for key, name in _LENGTHS.items()}
    angles, reverse = _angles(keys)
    hardening, needs = _hardening(keys)
    return Stated(
        path,
        lengths,
        angles,
        _to_find(keys) | hardening | ({"reverse": True} if reverse else {}),
        needs,
        {"centre_row": keys.value("DetectorOffsetY", "0") / keys.value("DetectorPixelSizeY")},
        (int(keys.value("DetectorPixelsY")), int(keys.value("DetectorPixelsX"))),
        keys.value("WhiteLevel", "0"),
        (int(keys.value("RegionPixelsY", "0")), int(keys.value("RegionPixelsX", "0"))),
    )


def _refuse_unsupported(keys: _Keys) -> None:
    path, value = keys.path, keys.value
    for section in keys.sections.sections():
        if "heli" in section.lower():
            raise helical(path, section)
    for name in keys.sections.options("XTekCT") if keys.sections.has_section("XTekCT") else ():
        if ("heli" in name or "pitch" in name) and value(name, "0"):
            raise helical(path, name)
    if value("ObjectOffsetXStart", "0") != value("ObjectOffsetXEnd", "0"):
        raise helical(path, "ObjectOffsetXStart and ObjectOffsetXEnd differ")
    for name, remedy in _UNSUPPORTED.items():
        if value(name, "0"):
            raise ProxedgeError(f"{path} has {name}={value(name):g}, {remedy}.")
    for name in (*_LENGTHS.values(), "DetectorPixelSizeY"):
        if value(name) <= 0:
            raise ProxedgeError(
                f"{path} has {name}={value(name):g}, and a length must be positive. Correct it, or "
                "copy the file again."
            )
    if not math.isclose(value("DetectorPixelSizeX"), value("DetectorPixelSizeY"), rel_tol=0.01):
        raise ProxedgeError(
            f"{path} has oblong cells (DetectorPixelSizeY), and cells must be square. Resample the "
            "radiographs."
        )
    if (unit := keys.text("Units") or "mm").lower() not in _MM:
        raise ProxedgeError(f"{path} has Units={unit:.20}. Save its lengths in mm.")
    # The ray through a displaced axis meets the detector askew, which stretches one side.
    half_fan = value("DetectorPixelsX") * value("DetectorPixelSizeX") / 2 / value("SrcToDetector")
    if abs(value("ObjectOffsetX", "0")) / value("SrcToObject") * half_fan > _MOST_STRETCH:
        raise ProxedgeError(
            f"{path} has an ObjectOffsetX so large that the detector does not face the axis. Rebin "
            "the radiographs onto a detector that faces it."
        )


def _angles(keys: _Keys) -> tuple[tuple[float, ...], bool]:
    """The angles, and whether they are those of the stage, which turns against the source."""
    first, views = keys.value("InitialAngle", "0"), keys.value("Projections")
    stems = [keys.text("InputName"), keys.text("Name"), keys.path.stem]
    folders = (keys.path.parent, folder_of(keys.path))
    lists = {"_ctdata.txt": 1, ".ang": -1}  # an .ang counts backwards
    if keys.text("AngleFile_Use", "CTPro").lower() in ("false", "0"):
        del lists[".ang"]
    for ending, sign in lists.items():
        names = [stem + ending for stem in (*filter(None, stems), "")]
        for file in filter(None, (entry(folder, name) for name in names for folder in folders)):
            angles = listed_angles(file, int(views))
            has_first = abs(abs(angles[0]) - abs(first)) < 0.01
            return tuple(x + (0 if has_first else sign * first) for x in angles), sign > 0
    return even_angles(first, keys.value("AngularStep"), views, keys.path), True


def _to_find(keys: _Keys) -> dict[str, Any]:
    """Nikon's own search takes one slice, or two for the tilt as well."""
    slices = keys.value("AutomaticCentreOfRotation", "0")
    top, bottom, *others = (keys.value(name, "0") for name in _SIDEWAYS)
    is_off = {
        "axis": slices or top or bottom or any(others),
        "tilt_deg": slices > 1 or top != bottom or keys.value("ObjectRoll", "0"),
    }
    return {key: "auto" for key in is_off if is_off[key]}


def _hardening(keys: _Keys) -> tuple[dict[str, float], dict[str, str]]:
    """Defaults and needs. Nikon's p becomes Scale × (CoefX0 + CoefX1 p + ... + CoefX4 p⁴)."""
    zero, one, two, *higher = (keys.value(f"CoefX{n}", str(int(n == 1))) for n in range(5))
    if keys.text("BeamHardeningLUTFile"):
        named = "a BeamHardeningLUTFile"
    elif zero or any(higher) or abs(keys.value("Scale", "1") * one - 1) > _MOST_GAIN:
        named = "CoefX0 to CoefX4 and Scale"
    elif 0 <= two / one <= 10:
        return {"hardening": round(two / one, 6)} if two else {}, {}
    else:
        named = "a CoefX2"
    refusal = (
        f"{keys.path} corrects beam hardening by {named}, and only p + h p² can be applied. Give h "
        "as hardening under [scanner], or 0 for no correction."
    )
    return {}, {"hardening": refusal}
