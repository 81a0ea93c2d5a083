"""The distances between a TIFF's columns, rows and slices."""

from typing import Any
from xml.etree import ElementTree

import tifffile

from proxedge.files.images.pictures import pixel_mm
from proxedge.files.images.tiff_pages import Pages

_MM = {"m": 1e3, "meter": 1e3, "cm": 10.0, "mm": 1.0, "millimeter": 1.0, "nm": 1e-6, "å": 1e-7}
_MM |= dict.fromkeys(["um", "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer"], 1e-3)
_MM |= dict.fromkeys(["in", "inch", "inches"], 25.4)
_INCHES = {2: 1, 3: 2.54, 4: 25.4, 5: 25400}  # how many of each resolution unit make an inch


def spacing_of(file: tifffile.TiffFile, volume: Pages) -> list[float | None]:
    """In mm, from OME's or ImageJ's description, or else the resolution. `None` is not stated."""
    page = file.pages.first
    tags = [page.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY"]
    per_unit = [pixels / units if units else 0 for pixels, units in tags]
    stated = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    unit, inches = stated.get("unit"), _INCHES.get(page.resolutionunit, 0)
    x, y = (pixel_mm(each * inches) for each in per_unit)
    if str(unit).lower() in _MM and all(per_unit) and (file.is_imagej or not inches):
        x, y = _mm(1 / per_unit[0], unit), _mm(1 / per_unit[1], stated.get("yunit", unit))
    # ImageJ leaves out a spacing of 1.
    z = _mm(stated.get("spacing", 1 if file.is_imagej else 0), stated.get("zunit", unit))
    if file.is_ome:
        images = ElementTree.fromstring(file.ome_metadata or "").findall(".//{*}Pixels")
        own = images[min(volume.series, len(images) - 1)].attrib
        sizes = (
            _mm(float(own.get(f"PhysicalSize{n}", 0)), own.get(f"PhysicalSize{n}Unit", "µm"))
            for n in "XYZ"
        )
        x, y, z = (size or other for size, other in zip(sizes, (x, y, z), strict=True))
    if page.tags.valueof("Orientation", 1) > 4:
        x, y = y, x
    return [x, y or x, None if volume.axis == "T" else z]


def _mm(length: Any, unit: Any) -> float | None:
    is_number = isinstance(length, int | float) and 0 < abs(length) < float("inf")
    return abs(length) * _MM.get(str(unit).lower(), 0) or None if is_number else None
