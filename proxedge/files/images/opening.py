"""Image files, in every format: the slices of one subject."""

import math
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.dicom.series import NO_IMAGE, Series, find_series
from proxedge.files.formats import DICOM, SUFFIXES, format_of, load
from proxedge.files.images.slices import Images
from proxedge.files.native.npz import MAX_BYTES
from proxedge.files.volumes import Input, Volume, as_volume
from proxedge.runtime.stack import Stack

__all__ = ["Images", "open_headers", "open_images", "read_images", "volumes_in"]


def read_images(item: Input) -> Images[np.ndarray]:
    """All slices of a file, a volume, or a folder that holds one DICOM volume, in memory."""
    images = open_images(item)
    if (size := 4 * math.prod(images.values.shape)) > MAX_BYTES:
        raise ProxedgeError(
            f"{item} unpacks to {size / 2**30:.1f} GiB, over the limit of {MAX_BYTES // 2**30} GiB "
            "for what is read at one time. Split it into smaller files."
        )
    values = np.fromiter(images.values, (np.float32, images.values.shape[1:]), len(images.values))
    labels = None if images.labels is None else np.asarray(images.labels)
    fields: dict[str, Any] = vars(images) | {"values": values, "labels": labels}
    return Images(**fields)


def open_images(item: Input) -> Images[Stack]:
    """As `read_images`, but each slice is read when it is needed. Each note is also a warning."""
    volume = _only_volume(item)
    images = _reader(volume).with_pixels_seen(open_headers(volume), volume)
    for note in images.notes.values():
        warnings.warn(f"{volume}: {note}", stacklevel=2)
    return images


def open_headers(item: Input) -> Images[Stack]:
    """What the headers say. No pixel is decoded, so units that are guessed may yet change."""
    volume = _only_volume(item)
    if volume.fault:
        raise ProxedgeError(volume.fault)
    return _reader(volume).open_headers(volume)


def volumes_in(path: Path) -> list[Volume]:
    """One for each time, channel or series of a file."""
    reader = _reader(volume := as_volume(path))
    return reader.volumes_in(path) if hasattr(reader, "volumes_in") else [volume]


def _reader(volume: Volume) -> ModuleType:
    if (format := DICOM if isinstance(volume, Series) else format_of(volume.files[0])) is None:
        raise ProxedgeError(
            f"{volume} is no image file that proxedge reads. Give DICOM, or a file ending in "
            f"{', '.join(SUFFIXES)}."
        )
    return load(format.reader)


def _only_volume(item: Input) -> Volume:
    if isinstance(item, Volume):
        return item
    if not item.is_dir():
        first, *others = volumes_in(item)
        if others:
            raise ProxedgeError(f"{item} holds {1 + len(others)} volumes. Save each on its own.")
        return first
    visible = (file for file in sorted(item.iterdir()) if not file.name.startswith("."))
    found = [x for x in find_series(filter(Path.is_file, visible)) if x.role != NO_IMAGE]
    if len(found := [series for series in found if not series.role] or found) != 1:
        raise ProxedgeError(
            f"The folder {item} holds {len(found)} DICOM series. Name a file, or a folder that "
            "holds one series."
        )
    return found[0]
