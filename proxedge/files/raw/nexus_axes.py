"""The turns and shifts that a NeXus entry lists, in the axes of the program that wrote it."""

from dataclasses import dataclass

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.quantities import degrees, millimetres

ACROSS, UP, BEAM = "across", "up", "beam"
_XYZ = {"mcstas": (ACROSS, UP, BEAM), "esrf": (BEAM, ACROSS, UP)}
_MIRRORED = {UP: {-1}, ACROSS: {-2}, BEAM: {-1, -2}}
"""The axes of a frame that half a turn about each direction reverses."""


@dataclass(frozen=True)
class Axes:
    xyz: tuple[str, str, str]

    @classmethod
    def of(cls, entry: Node) -> "Axes":
        """NeXus has McStas's axes, but ESRF's programs had their own before version 2."""
        is_old = entry.attribute("version").partition(".")[0] in ("0", "1")
        system = entry.attribute("NeXus_Coordinate_System") or ("ESRF" if is_old else "McStas")
        if system.lower() not in _XYZ:
            raise ProxedgeError(
                f"{entry} has NeXus_Coordinate_System = '{system:.20}'. Only McStas's axes are "
                "read, with y up and z along the beam. Save the scan in those."
            )
        return cls(_XYZ[system.lower()])

    def direction(self, transformation: Node) -> str | None:
        """None if it is oblique."""
        vector = np.abs(np.ravel(transformation.item.attrs.get("vector", [])).astype(float))
        if vector.shape != (3,) or np.count_nonzero(vector > 1e-4 * vector.max()) != 1:
            return None
        return self.xyz[vector.argmax()]

    def flips(self, detector: Node) -> set[int]:
        """The axes along which the detector saved its frames backwards."""
        if not (turns := transformations(detector, "rotation")):
            flags = {-1: detector.get("x_flipped"), -2: detector.get("y_flipped")}
            return {axis for axis, flag in flags.items() if is_set(flag)}
        axes: set[int] = set()
        for turn in turns:
            angles, about = degrees(turn) % 360, self.direction(turn)
            if np.allclose(angles, 180, atol=0.01) and about:
                axes ^= _MIRRORED[about]
            elif not np.allclose(np.minimum(angles, 360 - angles), 0, atol=0.01):
                raise ProxedgeError(
                    f"{turn} turns the detector by {angles[0]:g}°, and only flips are supported. "
                    "Turn the radiographs upright, and remove that transformation."
                )
        return axes

    def shifts(self, detector: Node) -> set[str]:
        """The directions in which the detector stands off its usual place."""
        found: set[str] = set()
        for shift in transformations(detector, "translation"):
            if (places := millimetres(shift)) is not None and places.any():
                along = self.direction(shift)
                found |= {along} if along else set(self.xyz)
        return found

    def refuse_leaning(self, sample: Node, frames: int, views: np.ndarray) -> None:
        for turn in transformations(sample, "rotation"):
            is_oblique = "vector" in turn.item.attrs and self.direction(turn) != UP
            if is_oblique and turn.shape == (frames,) and np.ptp(degrees(turn, views)) > 1:
                raise ProxedgeError(
                    f"{turn} turns the sample about an axis that is not upright, as in "
                    "laminography. Only an axis along the detector's columns is supported."
                )


def transformations(component: Node, kind: str) -> list[Node]:
    return [
        node
        for group in component.members()
        if group.basename == "transformations" or group.attribute("NX_class") == "NXtransformations"
        for node in group.members()
        if node.attribute("transformation_type") == kind
    ]


def is_set(flag: Node | None) -> bool:
    return flag is not None and flag.text().lower() in ("true", "1")
