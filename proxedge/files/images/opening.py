"""Image files, in every format: the slices of one subject."""

import math
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.dicom.series import find_series
from proxedge.files.formats import DICOM, SUFFIXES, format_of, load
from proxedge.files.images.slices import Images
from proxedge.files.native.npz import MAX_BYTES
from proxedge.files.volumes import Input, Volume
from proxedge.runtime.stack import Stack

__all__ = ["Images", "open_images", "read_images"]


def read_images(item: Input) -> Images[np.ndarray]:
    """All slices of a file, a DICOM series, or a folder that holds one series, in memory."""
    images = open_images(item)
    if (size := 4 * math.prod(images.values.shape)) > MAX_BYTES:
        raise ProxedgeError(
            f"{item} unpacks to {size / 2**30:.1f} GiB, over the limit of {MAX_BYTES // 2**30} GiB "
            "for what is read at one time. Split it into smaller files."
        )
    values = np.fromiter(images.values, (np.float32, images.values.shape[1:]), len(images.values))
    labels = None if images.labels is None else np.asarray(images.labels)
    about = images.source, images.guessed
    return Images(values, images.units, images.subject, images.pixel_mm, labels, *about)


def open_images(item: Input) -> Images[Stack]:
    """As `read_images`, but each slice is read when it is needed."""
    if isinstance(item, Path) and item.is_dir():
        item = _only_series(item)
    if (format := format_of(item) if isinstance(item, Path) else DICOM) is None:
        raise ProxedgeError(
            f"{item} is no image file that proxedge reads. Give DICOM, or a file ending in "
            f"{', '.join(SUFFIXES)}."
        )
    return load(format.reader).open_images(item)


def _only_series(folder: Path) -> Volume:
    visible = (file for file in sorted(folder.iterdir()) if not file.name.startswith("."))
    found = find_series(file for file in visible if file.is_file() and format_of(file) == DICOM)
    if len(found) != 1:
        raise ProxedgeError(
            f"The folder {folder} holds {len(found)} DICOM series. Name a file, or a folder that "
            "holds one series."
        )
    return found[0]
