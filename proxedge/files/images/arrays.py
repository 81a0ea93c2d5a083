"""Images in NumPy's and MATLAB's files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files import arrays
from proxedge.files import planes as geometry
from proxedge.files.images.slices import (
    Images,
    check_shape,
    finite,
    stated_by,
    with_spacing,
    with_units_guessed,
)
from proxedge.files.layers import planes_of
from proxedge.files.native.npz import as_text
from proxedge.files.native.results import read_record, read_source
from proxedge.files.native.sealing import opened_subject
from proxedge.files.stored import Stored, as_numbers
from proxedge.files.volumes import Volume
from proxedge.runtime.stack import Stack
from proxedge.runtime.units import Units

UNITS_OF_KEY: dict[str, Units] = {"hu": "HU", "magnitude": "magnitude", "image": "image"}
_NOT_IMAGES = {"sinogram", "kspace", "measurements", "projections", "counts", "labels"}


def open_headers(volume: Volume) -> Images[Stack]:
    (path,) = volume.files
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
                f"'labels' in {path} has shape {labels.shape}. Save it in the images' shape, "
                f"{wanted}."
            )
    subject = as_text(stored["subject"].read(), "subject", path) if "subject" in stored else ""
    subject = opened_subject(subject)
    images = Images(values, UNITS_OF_KEY.get(key, "image"), subject or path.stem, labels=labels)
    if "record" in stored and (record := read_record(path)):
        return replace(images, source=_source_of_result(path, values, record), **stated_by(record))
    pixel_mm = _lengths(stored, "pixel_mm")
    return _placed(replace(images, pixel_mm=pixel_mm, guessed=key not in UNITS_OF_KEY), stored)


def with_pixels_seen(images: Images[Stack], volume: Volume) -> Images[Stack]:
    return with_units_guessed(images)


def _source_of_result(
    path: Path, values: Stack, record: Mapping[str, Any]
) -> dict[str, Any] | None:
    """A result is an image too, and lies where its own source did."""
    source, size = read_source(path), values.shape[-2:]
    if not source or "size" not in source:
        return source
    planes = planes_of(values.shape, record, source)
    if "planes" in source:
        source["planes"] = planes.tolist()
    elif source.get("spacing", [None])[0]:
        source["spacing"][:2] = geometry.spacing(planes[0]).tolist()
    return source | {"size": list(size)}


def _lengths(stored: Mapping[str, Stored], name: str) -> np.ndarray | None:
    if name not in stored:
        return None
    sizes = stored[name].read().ravel()
    if not (sizes.size and sizes.dtype.kind in "iuf" and (np.isfinite(sizes) & (sizes > 0)).all()):
        raise ProxedgeError(f"{stored[name]} is not a positive number. Correct or remove it.")
    return sizes


def _placed(images: Images[Stack], stored: Mapping[str, Stored]) -> Images[Stack]:
    """`spacing_mm` is in the order of the axes, and `z_mm` is each slice's position."""
    if (spacing := _lengths(stored, "spacing_mm")) is not None:
        if len(spacing) not in (2, 3):
            raise ProxedgeError(f"{stored['spacing_mm']} must be [slices, rows, columns], in mm.")
        images = with_spacing(images, [*spacing[::-1].astype(float).tolist(), None][:3])
    if "z_mm" not in stored:
        return images
    heights = as_numbers(stored["z_mm"])
    if len(heights) != len(images.values):
        raise ProxedgeError(f"{stored['z_mm']} must hold one position for each slice, in mm.")
    if abs(np.sign(np.diff(heights)).sum()) < len(heights) - 1:
        note = "Its 'z_mm' neither rises nor falls throughout, so results carry no positions."
        return replace(images, notes={"positions": note})
    if images.pixel_mm is not None:
        images = with_spacing(images, [*[float(images.pixel_mm[0])] * 2, None])
    return replace(images, source={**(images.source or {}), "heights": heights})


def _as_stack(stored: Stored, *, named: bool) -> Stack:
    """No image is three pixels wide, so a last axis of 3 is colour. MATLAB puts slices last."""
    shape, rank = stored.shape, len(stored.shape)
    if stored.dtype.kind not in "biuf":
        raise ProxedgeError(f"{stored} has type {stored.dtype}. Save real numbers.")
    is_movie = stored.path.suffix.lower() == ".mat" and shape[2:-1] in ((1,), (3,))
    if rank not in (2, 3, 4) or (rank == 4 and not is_movie and not {1, 3} & {*shape[1::2]}):
        raise ProxedgeError(
            f"{stored} has shape {shape}. Save [rows, columns], [slices, rows, columns] or, for "
            "colour, [slices, 3, rows, columns]."
        )
    if rank == 2 or (rank == 3 and shape[2] in (1, 3) and not _slices_last(stored, named)):
        stack = Stack((1, *shape), lambda: iter([stored.read()]))
    else:
        slices_last = is_movie or (rank == 3 and _slices_last(stored, named))
        stack = stored.stack(rank - 1 if slices_last else 0)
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
