"""TIFF: a page for each slice."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from proxedge.errors import ProxedgeError
from proxedge.files import planes as geometry
from proxedge.files.images.pictures import describe_turn
from proxedge.files.images.slices import Images, finite, stated_by, with_spacing, with_units_guessed
from proxedge.files.images.tiff_pages import opened, stack_of, volumes_of
from proxedge.files.images.tiff_spacing import spacing_of
from proxedge.files.layers import LABEL, Layer, knows_pixel, knows_step, planes_of
from proxedge.files.volumes import Volume, as_volume, parts_of
from proxedge.runtime.stack import Stack

_CLASSIC_BYTES = 2**32 - 2**26


def volumes_in(path: Path) -> list[Volume]:
    with opened(path) as file:
        return parts_of(as_volume(path), len(volumes_of(file)))


def open_pages(path: Path, most: int | None = None) -> tuple[Stack, dict[str, Any] | None]:
    """The unscaled values of a file with one stack, and the record if proxedge wrote it.

    With `most`, no more than so many of its slices, spread evenly.
    """
    with opened(path) as file:
        (first, *others), record = volumes_of(file), _about(file).get("record")
    if others:
        raise ProxedgeError(
            f"{path} holds {1 + len(others)} stacks, as channels, times or series. Save each in a "
            "file of its own."
        )
    step = math.ceil(len(first.places) / most) if most else 1
    return stack_of(path, replace(first, places=first.places[::step]))[0], record


def open_headers(volume: Volume) -> Images[Stack]:
    """A TIFF of 8 bits or in colour is a picture, from 0 to 1. Any other keeps its values."""
    (path,) = volume.files
    with opened(path) as file:
        pages = volumes_of(file)[volume.number - 1]
        about, spacing = _about(file), spacing_of(file, pages)
        in_hu = str((file.imagej_metadata or {}).get("vunit")).upper() == "HU"
        notes = describe_turn(int(file.pages.first.tags.valueof("Orientation", 1)))
    stored, top = stack_of(path, pages)
    if about:
        images = Images(finite(stored, volume), subject=path.stem, **stated_by(about["record"]))
        if len(about.get("planes", ())) != len(stored):
            return with_spacing(images, spacing)
        return replace(images, source={"size": list(stored.shape[-2:]), "planes": about["planes"]})
    values = stored.map_frames(lambda one: one / top) if top else stored
    images = Images(
        finite(values, volume),
        "HU" if in_hu else "image",
        path.stem,
        source={"bits": 8} if top else None,
        guessed=not in_hu,
        notes=notes,
    )
    return with_spacing(images, spacing)


def with_pixels_seen(images: Images[Stack], volume: Volume) -> Images[Stack]:
    return with_units_guessed(images)


def _about(file: tifffile.TiffFile) -> dict[str, Any]:
    """What `write` put in the description. Other programs replace that, and keep the name."""
    first = file.pages.first
    is_own = first.software == "proxedge" and '"record"' in first.description
    return json.loads(first.description) if is_own else {}


def read_record(path: Path) -> dict[str, Any] | None:
    with opened(path) as file:
        return _about(file).get("record")


def write(layer: Layer, files: Sequence[Path]) -> None:
    """Float32, with the pixel size as its resolution and the slices' places in its description."""
    shape, record, source = layer.values.shape, layer.record, layer.source
    colour, sized = len(shape) == 4, knows_pixel(record, source)
    planes = planes_of(shape, record, source)
    about: dict[str, Any] = {"label": LABEL, "record": layer.embedded()}
    if knows_step(source) and (step := geometry.even_step(planes)) is not None:
        about |= {"spacing": float(abs(step @ geometry.normal(planes[0]))), "unit": "mm"}
    if "planes" in source or "heights" in source:
        about["planes"] = planes.tolist()
    pages = (np.moveaxis(one, 0, -1) if colour else one for one in layer.values)
    tifffile.imwrite(
        files[0],
        (np.ascontiguousarray(page, np.float32) for page in pages),
        shape=(*shape[: shape[0] > 1], *shape[-2:], *[3] * colour),
        dtype=np.float32,
        bigtiff=4 * np.prod(shape, dtype=float) > _CLASSIC_BYTES,
        photometric="rgb" if colour else "minisblack",
        resolution=tuple(10 / geometry.spacing(planes[0])) if sized else None,
        resolutionunit="centimeter" if sized else None,
        software="proxedge",
        metadata=about,
    )
