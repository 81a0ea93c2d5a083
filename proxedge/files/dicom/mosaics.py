"""Siemens mosaics, which tile a volume's slices in one frame."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.dicom.headers import Tags

if TYPE_CHECKING:
    from pydicom import Dataset

_COUNT = 0x0019100A


def tile_count(header: "Dataset", file: Path) -> int:
    """0 for any other image."""
    tags = Tags(header, 0)
    if not {"MOSAIC", "GRID"} & set(tags.words("ImageType")):
        return 0
    count = (_csa(header, "NumberOfImagesInMosaic") or [tags.get(_COUNT)])[0]
    count = int.from_bytes(count, "little") if isinstance(count, bytes) else count
    if not isinstance(count, int) or count < 1 or any(np.mod(_size(header), _across(count))):
        raise ProxedgeError(
            f"{file} is a mosaic without the Siemens tags that count its slices. Export it with "
            "its private tags, or convert it to NIfTI with dcm2niix."
        )
    return count


def tile_size(header: "Dataset", count: int) -> tuple[int, int]:
    return header.Rows // _across(count), header.Columns // _across(count)


def tile(mosaic: np.ndarray, count: int, index: int) -> np.ndarray:
    row, column = divmod(index, across := _across(count))
    return np.hsplit(np.vsplit(mosaic, across)[row], across)[column]


def first_corner(
    header: "Dataset", count: int, corner: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """The file gives the corner of a slice as large as the mosaic, about the first one's centre."""
    rows, columns = np.subtract(_size(header), tile_size(header, count)) / 2
    return corner + columns * steps[0] + rows * steps[1]


def direction(header: "Dataset", normal: np.ndarray) -> np.ndarray:
    """The way in which tiles follow each other. Siemens counts to the left, back or head."""
    stated = _csa(header, "SliceNormalVector")
    return normal * np.sign(normal @ stated if stated else normal[np.abs(normal).argmax()])


def _size(header: "Dataset") -> tuple[int, int]:
    return header.Rows, header.Columns


def _across(count: int) -> int:
    return math.ceil(math.sqrt(count))


def _csa(header: "Dataset", name: str) -> list[Any]:
    from nibabel.nicom.csareader import get_csa_header

    csa = get_csa_header(header, "image") or {"tags": {}}
    return csa["tags"].get(name, {}).get("items", [])
