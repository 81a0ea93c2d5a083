"""RTK's circular geometry. It holds no cell size, which the protocol must give."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.labs.parsing import helical, is_xml_of, number, xml_root
from proxedge.files.raw.labs.stated import Stated

_UNSUPPORTED = ("OutOfPlaneAngle", "RadiusCylindricalDetector")
_OFFSETS = ("SourceOffsetX", "SourceOffsetY", "ProjectionOffsetX", "ProjectionOffsetY")
_JAWS = ("CollimationUInf", "CollimationUSup", "CollimationVInf", "CollimationVSup")
_OPEN = 1e30  # RTK's value for no jaw is the largest float
_STEADY = 0.01  # in mm or degrees
_MOST_FLEX_MM = 10
_MOST_SOURCE_SHARE = 0.05  # of its radius, which then grows by an eighth of a percent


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

    offsets = np.transpose([each(name) for name in _OFFSETS])
    if np.ptp(offsets[:, 1]) > 2 * _MOST_FLEX_MM:
        raise helical(path, "SourceOffsetY")
    if name := next(filter(steady, _UNSUPPORTED), None):
        raise ProxedgeError(
            f"{path} has a {name}, and only a flat detector that faces a source on a circle is "
            "supported. Rebin the radiographs first."
        )
    if name := next((jaw for jaw in _JAWS if each(jaw, str(_OPEN)).min() < _OPEN), None):
        raise ProxedgeError(
            f"{path} has a {name}, and the jaws' shadow would be taken for the object. Crop that "
            "shadow from the radiographs, and remove that key."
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
    _check_offsets(path, offsets, scanner["source_to_axis_mm"])
    moves = np.ptp(offsets, axis=0) > _STEADY
    flexes = moves.any() or np.abs(offsets[:, :2]).max() > _STEADY
    sideways = np.abs(offsets[:, 2]).max() > _STEADY
    upward = abs(offsets[:, 3].mean()) > (_MOST_FLEX_MM if flexes else _STEADY)
    # Offsets count from the origin of RTK's own images, which radiographs do not keep.
    needs = {
        "centre_row": f"{path} has a ProjectionOffsetY, but does not say from which row it counts. "
        "Give centre_row under [scanner]: the row of RTK's origin, less the mean offset in cells."
    }
    return Stated(
        path,
        scanner,
        tuple(angles.tolist()),
        {"axis": "auto"} if sideways else {},
        needs if upward else {},
        offsets_mm=offsets.tolist() if flexes else None,
    )


def _check_offsets(path: Path, offsets: np.ndarray, radius_mm: float) -> None:
    """The source's count from its circle, and the detector's from its mean place."""
    sizes = np.abs(offsets - offsets.mean(0) * [0, 0, 1, 1]).max(0)
    limits = np.repeat([min(_MOST_FLEX_MM, _MOST_SOURCE_SHARE * radius_mm), _MOST_FLEX_MM], 2)
    for name, mm, most in zip(_OFFSETS, sizes, limits, strict=True):
        if mm > max(most, _STEADY):
            raise ProxedgeError(
                f"{path} has a {name} that strays by {mm:.3g} mm from a circular orbit, over the "
                f"limit of {most:.3g}. Rebin the radiographs first."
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
