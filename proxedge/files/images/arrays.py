"""Images in NumPy's and MATLAB's files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files import arrays
from proxedge.files.images.slices import Images, check_shape, finite, guess_units
from proxedge.files.native.npz import as_text
from proxedge.files.stored import Stored
from proxedge.runtime.stack import Stack
from proxedge.runtime.units import Units

UNITS_OF_KEY: dict[str, Units] = {"hu": "HU", "magnitude": "magnitude", "image": "image"}
_NOT_IMAGES = {"sinogram", "kspace", "measurements", "projections", "counts", "labels"}


def open_images(path: Path) -> Images[Stack]:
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
