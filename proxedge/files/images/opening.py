"""Image files, in every format: the slices of one subject."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files import arrays
from proxedge.files.dicom.series import Series, find_series, is_dicom, one_file
from proxedge.files.images.slices import Images, check_shape, finite, guess_units
from proxedge.files.native.npz import MAX_BYTES, as_text
from proxedge.files.stored import Stored
from proxedge.runtime.stack import Stack
from proxedge.runtime.units import Units

__all__ = ["SUFFIXES", "UNITS_OF_KEY", "Images", "open_images", "read_images", "stem_of"]

UNITS_OF_KEY: dict[str, Units] = {"hu": "HU", "magnitude": "magnitude", "image": "image"}
NIFTI, TIFF = (".nii.gz", ".nii"), (".tif", ".tiff")
SUFFIXES = (*arrays.SUFFIXES, *NIFTI, *TIFF, ".png")
"""Of all formats but DICOM, which needs none."""
_NOT_IMAGES = {"sinogram", "kspace", "measurements", "projections", "counts", "labels"}


def suffix_of(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def stem_of(item: Path | Series) -> str:
    if isinstance(item, Series):
        return item.stem
    return item.name[: len(item.name) - len(suffix_of(item))]


def read_images(item: Path | Series) -> Images[np.ndarray]:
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


def open_images(item: Path | Series) -> Images[Stack]:
    """As `read_images`, but each slice is read when it is needed."""
    if isinstance(item, Path):
        if item.is_dir():
            return open_images(_only_series(item))
        if (suffix := suffix_of(item)) in arrays.SUFFIXES:
            return _open_arrays(item)
        if suffix in NIFTI:
            from proxedge.files.images.nifti import open_nifti

            return open_nifti(item, stem_of(item))
        if suffix in TIFF:
            from proxedge.files.images.tiff import open_tiff

            return open_tiff(item)
        if suffix == ".png":
            from proxedge.files.images.png import open_png

            return open_png(item)
        if not is_dicom(item):
            raise ProxedgeError(
                f"{item} is no image file that proxedge reads. Give DICOM, or a file ending in "
                f"{', '.join(SUFFIXES)}."
            )
    from proxedge.files.dicom.reading import open_dicom

    return open_dicom(item if isinstance(item, Series) else one_file(item))


def _only_series(folder: Path) -> Series:
    visible = (file for file in sorted(folder.iterdir()) if not file.name.startswith("."))
    found = find_series(file for file in visible if file.is_file() and is_dicom(file))
    if len(found) != 1:
        raise ProxedgeError(
            f"The folder {folder} holds {len(found)} DICOM series. Name a file, or a folder that "
            "holds one series."
        )
    return found[0]


def _open_arrays(path: Path) -> Images[Stack]:
    stored = arrays.read_arrays(path)
    keys = [key for key in UNITS_OF_KEY if key in stored]
    if not keys and not stored.keys() & _NOT_IMAGES and (only := arrays.only_array(stored)):
        keys = [only]
    if len(keys) != 1:
        raise ProxedgeError(
            f"{path} holds {', '.join(stored) or 'nothing'}. An image file needs exactly one of "
            "'hu', 'magnitude' and 'image': save the slices under that name."
        )
    (key,) = keys
    values = finite(_as_stack(stored[key], named=key in UNITS_OF_KEY), stored[key])
    labels = None
    if "labels" in stored:
        labels, wanted = _as_stack(stored["labels"], named=True), (len(values), *values.shape[-2:])
        if labels.shape != wanted:
            raise ProxedgeError(
                f"'labels' in {path} has shape {labels.shape}. Give it the images' {wanted}."
            )
    subject = as_text(stored["subject"].read(), "subject", path) if "subject" in stored else None
    units = UNITS_OF_KEY.get(key) or guess_units(values, "image")
    images = Images(values, units, subject or path.stem, _pixel_mm(stored), labels)
    return replace(images, guessed=key not in UNITS_OF_KEY)


def _pixel_mm(stored: Mapping[str, Stored]) -> np.ndarray | None:
    if "pixel_mm" not in stored:
        return None
    sizes = stored["pixel_mm"].read().ravel()
    if not (sizes.size and sizes.dtype.kind in "iuf" and (np.isfinite(sizes) & (sizes > 0)).all()):
        raise ProxedgeError(f"{stored['pixel_mm']} is not a positive number. Correct or remove it.")
    return sizes


def _as_stack(stored: Stored, *, named: bool) -> Stack:
    """No image is three pixels wide, so a last axis of 3 is colour. MATLAB puts slices last."""
    shape, rank = stored.shape, len(stored.shape)
    if stored.dtype.kind not in "biuf":
        raise ProxedgeError(f"{stored} has type {stored.dtype}. Save real numbers.")
    if rank not in (2, 3, 4) or (rank == 4 and shape[1] not in (1, 3) and shape[3] not in (1, 3)):
        raise ProxedgeError(
            f"{stored} has shape {shape}. Save [rows, columns], [slices, rows, columns] or, for "
            "colour, [slices, 3, rows, columns]."
        )
    if rank == 2 or (rank == 3 and shape[2] in (1, 3) and not _slices_last(stored, named)):
        stack = Stack((1, *shape), lambda: iter([stored.read()]))
    else:
        stack = stored.stack(2 if rank == 3 and _slices_last(stored, named) else 0)
    if len(stack.shape) == 3:
        check_shape(stack.shape, stored)
        return stack
    axis = 0 if stack.shape[1] in (1, 3) else 2
    channels, size = stack.shape[1 + axis], stack.shape[2:] if axis == 0 else stack.shape[1:3]
    each = (*[3] * (channels == 3), *size)
    check_shape((len(stack), *each), stored)
    return Stack(
        (len(stack), *each), lambda: (np.moveaxis(x, axis, 0).reshape(each) for x in stack)
    )


def _slices_last(stored: Stored, named: bool) -> bool:
    """Square slices show which way a MATLAB array lies. Else a native name means a native order."""
    first, middle, last = stored.shape
    if stored.path.suffix.lower() != ".mat" or middle == last:
        return False
    if last == 3:
        return stored.name in ("hu", "magnitude")
    return first == middle or not named
