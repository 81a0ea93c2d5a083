"""RTK's circular geometry. It holds no cell size, which the protocol must give."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.labs.parsing import helical, is_xml_of, number, xml_root
from proxedge.files.raw.labs.stated import Stated

_UNSUPPORTED = ("OutOfPlaneAngle", "SourceOffsetX", "SourceOffsetY", "RadiusCylindricalDetector")
_JAWS = ("CollimationUInf", "CollimationUSup", "CollimationVInf", "CollimationVSup")
_OPEN = 1e30  # RTK's value for no jaw is the largest float
_STEADY = 0.01  # in mm or degrees


def owns(path: Path) -> bool:
    return is_xml_of(path, "RTKThreeDCircularGeometry")


def folder_of(path: Path) -> Path:
    return path.parent


def views_of(path: Path) -> list[Path]:
    return []


def read(path: Path) -> Stated:
    root = xml_root(path)
    if (version := root.get("version", "3")) not in ("2", "3"):
        raise ProxedgeError(
            f"{path} has version {version:.9}, not 2 or 3. Write it again with RTK."
        )
    if not (views := list(_views(root))):
        raise ProxedgeError(f"{path} lists no Projection. Copy the file again.")

    def each(name: str, usual: str = "0") -> np.ndarray:
        values = np.array([number(view.get(name.lower(), usual), name, path) for view in views])
        return (values + 180) % 360 - 180 if name.endswith("PlaneAngle") else values

    def steady(name: str) -> float:
        if np.ptp(values := each(name)) > _STEADY:
            raise ProxedgeError(
                f"{path} has a {name} that changes from view to view, and only a rigid circular "
                "orbit is supported. Align the radiographs first."
            )
        return float(values[0])

    if np.ptp(each("SourceOffsetY")) > _STEADY:
        raise helical(path, "SourceOffsetY")
    if name := next(filter(steady, _UNSUPPORTED), None):
        raise ProxedgeError(
            f"{path} has a {name}, and only a flat detector that faces a source on a circle is "
            "supported. Rebin the radiographs first."
        )
    if name := next((jaw for jaw in _JAWS if each(jaw, str(_OPEN)).min() < _OPEN), None):
        raise ProxedgeError(
            f"{path} has a {name}, and the jaws' shadow would be taken for the object. Crop it "
            "from the radiographs, and remove that key."
        )
    if not steady("SourceToDetectorDistance"):
        raise ProxedgeError(
            f"{path} has no SourceToDetectorDistance, so it describes a parallel beam. Use kind = "
            '"ct-parallel", and move this file away.'
        )
    scanner = {
        "source_to_axis_mm": steady("SourceToIsocenterDistance"),
        "source_to_detector_mm": steady("SourceToDetectorDistance"),
        "tilt_deg": 0.0 - steady("InPlaneAngle"),
    }
    angles = np.unwrap(each("GantryAngle"), period=360)
    _check_matrices(path, views, angles, scanner["source_to_axis_mm"])
    offsets = {name: each(name) for name in ("ProjectionOffsetX", "ProjectionOffsetY")}
    sideways, upward = (abs(mm.mean()) > _STEADY for mm in offsets.values())
    # Offsets count from the origin of RTK's own images, which radiographs do not keep.
    needs = {
        "centre_row": f"{path} has a ProjectionOffsetY, but does not say from which row it counts. "
        "Give centre_row under [scanner]: the row of RTK's origin, less the offset in cells."
    }
    return Stated(
        path,
        scanner,
        tuple(angles.tolist()),
        {"axis": "auto"} if sideways else {},
        needs if upward else {},
        wobble_mm={name: float(np.ptp(mm)) for name, mm in offsets.items() if np.ptp(mm) > _STEADY},
    )


def _views(root: Element) -> Iterator[dict[str, str]]:
    """As in RTK, a value holds until the next of its name, in any letter case."""
    values: dict[str, str] = {}
    for child in root:
        values.pop("matrix", None)
        for node in child.iter():
            name = node.tag.lower()
            values["gantryangle" if name == "angle" else name] = node.text or ""
        if child.tag.lower() == "projection":
            yield dict(values)


def _check_matrices(path: Path, views: list[dict[str, str]], angles: np.ndarray, mm: float) -> None:
    """A matrix's last row holds the source's direction and distance."""
    for view, angle in zip(views, np.radians(angles), strict=True):
        row = [number(x, "Matrix", path) for x in view.get("matrix", "").split()[8:]]
        if len(row) == 4 and not np.allclose(row, [np.sin(angle), 0, np.cos(angle), -mm], 0, 0.02):
            raise ProxedgeError(
                f"{path} has a Matrix that contradicts its GantryAngle or its distances. Write it "
                "again with RTK."
            )
