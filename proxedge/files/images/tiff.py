"""TIFF: one page for each slice."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from proxedge.errors import ProxedgeError
from proxedge.files.images.slices import Images, check_shape, finite, guess_units, stated_by
from proxedge.files.layers import LABEL, Layer
from proxedge.files.stored import reading
from proxedge.runtime.stack import Stack

_CLASSIC_BYTES = 2**32 - 2**26


class _Raise(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            raise ValueError("it is damaged or cut short")


@contextmanager
def _opened(path: Path) -> Iterator[tifffile.TiffFile]:
    """tifffile only logs a broken chain of pages, and would give a stack that lacks slices."""
    handler = _Raise()
    with reading(path, "TIFF"):
        tifffile.logger().addHandler(handler)
        try:
            file = tifffile.TiffFile(path)
            len(file.pages)
        finally:
            tifffile.logger().removeHandler(handler)
        with file:
            yield file


def open_pages(path: Path) -> tuple[Stack, dict[str, Any] | None]:
    """The values as they are stored, and the record if proxedge wrote the file."""
    with _opened(path) as file:
        pages = [(index, page.aspage()) for index, page in enumerate(file.pages)]
        pages = [(index, page) for index, page in pages if not page.is_reduced] or pages
        first, record = pages[0][1], _record(file)
        if len({(page.shape, page.dtype) for _, page in pages}) > 1:
            raise ProxedgeError(f"The pages of {path} differ in size or type. Save one stack.")
        # tifffile saves a stack of three or four slices as the colour planes of one page.
        planar = first.axes[0] in "SZ" and (first.samplesperpixel != 3 or file.is_shaped)
        planar &= first.dtype != np.uint8 or first.samplesperpixel != 3
        colour = not planar and (first.samplesperpixel >= 3 or first.photometric == 3)
        each = first.shape[0] if planar else 1
        # ImageJ describes only the first page of a stack that is over 4 GiB.
        run_on = (file.imagej_metadata or {}).get("images", 1) if len(pages) == 1 else 1
        run_on = run_on if first.is_contiguous and first.samplesperpixel == 1 else 1
        size = (first.imagelength, first.imagewidth)
        shape = (len(pages) * each * run_on, *[3] * colour, *size)
        check_shape(shape, path)
    indices = [index for index, _ in pages]

    def slices() -> Iterator[np.ndarray]:
        with _opened(path) as file:
            for stored, axes in _decoded(file, path, indices, run_on):
                if planar:
                    yield from stored
                elif stored.ndim == 3:
                    channels = stored if axes[0] == "S" else np.moveaxis(stored, -1, 0)
                    yield channels[:3] if colour else channels[0]
                else:
                    yield stored

    return Stack(shape, slices), record


def _decoded(
    file: tifffile.TiffFile, path: Path, indices: list[int], run_on: int
) -> Iterator[tuple[np.ndarray, str]]:
    from PIL import Image

    page = file.pages.first
    if run_on > 1:
        assert page.dtype is not None
        file.filehandle.seek(page.dataoffsets[0])
        for _ in range(run_on):
            stored = file.filehandle.read_array(file.byteorder + page.dtype.char, page.size)
            yield stored.reshape(page.shape), "YX"
    elif page.compression in (1, 8, 32773, 32946) and page.predictor < 3 and page.photometric != 3:
        for index in indices:
            stored = file.pages[index].asarray()
            white_is_zero = page.photometric == 0 and stored.dtype.kind in "bu"
            yield ~stored if white_is_zero else stored, page.axes
    else:  # tifffile needs imagecodecs for these, LZW among them
        with Image.open(path) as picture:
            for index in indices:
                picture.seek(index)
                yield np.asarray(picture.convert("RGB") if picture.mode == "P" else picture), "YXS"


def open_images(path: Path) -> Images[Stack]:
    """A TIFF of 8 bits or in colour is a picture, from 0 to 1. Any other keeps its values."""
    stored, record = open_pages(path)
    if record:
        return Images(finite(stored, path), subject=path.stem, **stated_by(record))
    dtype, source = next(iter(stored)).dtype, None
    values = stored
    if dtype == np.uint8 or (dtype.kind == "u" and len(stored.shape) == 4):
        top = np.iinfo(dtype).max
        values, source = replace(stored, slices=lambda: (x / top for x in stored)), {"bits": 8}
    values = finite(values, path)
    return Images(values, guess_units(values, "image"), path.stem, source=source, guessed=True)


def _record(file: tifffile.TiffFile) -> dict[str, Any] | None:
    first = file.pages.first
    return json.loads(first.description)["record"] if first.software == "proxedge" else None


def read_record(path: Path) -> dict[str, Any] | None:
    with _opened(path) as file:
        return _record(file)


def write(layer: Layer, files: Sequence[Path]) -> None:
    """Float32, with the pixel size as its resolution."""
    shape, pixel_mm = layer.values.shape, layer.record["pixel_mm"]
    colour = len(shape) == 4
    pages = (np.moveaxis(one, 0, -1) if colour else one for one in layer.values)
    tifffile.imwrite(
        files[0],
        (np.ascontiguousarray(page, np.float32) for page in pages),
        shape=(*shape[: shape[0] > 1], *shape[-2:], *[3] * colour),
        dtype=np.float32,
        bigtiff=4 * np.prod(shape, dtype=float) > _CLASSIC_BYTES,
        photometric="rgb" if colour else "minisblack",
        resolution=(10 / pixel_mm,) * 2 if pixel_mm else None,
        resolutionunit="centimeter" if pixel_mm else None,
        software="proxedge",
        metadata={"label": LABEL, "record": layer.embedded()},
    )
