"""RX Solutions' `unireconstruction.xml`. The cell's size follows from the acquisition's voxel."""

from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.files.raw.labs.stated import Stated, even_angles, helical, number, xml_root


def read(path: Path) -> Stated | None:
    if (root := xml_root(path, "unireconstruction")) is None:
        return None

    def text(place: str, name: str) -> str | None:
        node = root.find(f".//{place}")
        return None if node is None else node.get(name)

    def value(place: str, name: str) -> float:
        return number(text(place, name), f"{place} {name}", path)

    mode = text("profile", "acquisition") or "Normal"
    if number(text("profile", "turns") or "1", "turns", path) != 1 or "heli" in mode.lower():
        raise helical(path)
    if mode.lower() != "normal":
        raise ProxedgeError(
            f"{path} describes an acquisition of the kind '{mode:.20}', and only 'Normal' is read. "
            "Give the geometry in the protocol, and move this file away."
        )
    near, far, views = (
        value("geometry", "sod"),
        value("geometry", "sdd"),
        value("profile", "images"),
    )
    if near <= 0:
        raise ProxedgeError(f"{path} has a distance sod of {near:g}. Copy the file again.")
    cell = value("volume_acquisition/voxelSize", "X") * far / near
    scanner = {"source_to_axis_mm": near, "source_to_detector_mm": far, "detector_mm": cell}
    return Stated(path, scanner, even_angles(0, 360 / max(views, 1), views, path))
