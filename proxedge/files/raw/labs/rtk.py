"""RTK's circular geometry. It holds no cell size, which the protocol must give."""

from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.labs.stated import Stated, helical, number, xml_root

_UNSUPPORTED = ("OutOfPlaneAngle", "SourceOffsetX", "SourceOffsetY", "RadiusCylindricalDetector")
_OFFSETS = {"axis": "ProjectionOffsetX", "centre_row": "ProjectionOffsetY"}
_STEADY = 0.01  # in mm or degrees


def read(path: Path) -> Stated | None:
    if (root := xml_root(path, "RTKThreeDCircularGeometry")) is None:
        return None
    if not (views := root.findall("Projection")):
        raise ProxedgeError(f"{path} lists no Projection. Copy the file again.")

    def each(name: str) -> np.ndarray:
        """A value stands once for all views, or in each. One that is absent is 0."""
        shared = root.findtext(name, "0")
        values = np.array([number(view.findtext(name, shared), name, path) for view in views])
        return (values + 180) % 360 - 180 if name.endswith("PlaneAngle") else values

    def steady(name: str) -> float:
        if np.ptp(values := each(name)) > _STEADY:
            raise ProxedgeError(
                f"{path} has a {name} that changes from view to view, and only a rigid circular "
                "orbit is supported. Align the radiographs first."
            )
        return float(values[0])

    if np.ptp(each("SourceOffsetY")) > _STEADY:
        raise helical(path)
    if name := next(filter(steady, _UNSUPPORTED), None):
        raise ProxedgeError(
            f"{path} has a {name}, and only a flat detector that faces a source on a circle is "
            "supported. Rebin the radiographs first."
        )
    if not steady("SourceToDetectorDistance"):
        raise ProxedgeError(
            f'{path} describes a parallel beam. Use kind = "ct-parallel", and move this file away.'
        )
    scanner = {
        "source_to_axis_mm": steady("SourceToIsocenterDistance"),
        "source_to_detector_mm": steady("SourceToDetectorDistance"),
        "tilt_deg": 0.0 - steady("InPlaneAngle"),
    }
    angles = tuple(np.unwrap(each("GantryAngle"), period=360).tolist())
    return Stated(path, scanner, angles, tuple(key for key, x in _OFFSETS.items() if steady(x)))
