"""How a TIFF's pages make volumes, and what their samples mean."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from proxedge.errors import ProxedgeError
from proxedge.files.images import imagej
from proxedge.files.images.pictures import upright
from proxedge.files.images.slices import check_shape
from proxedge.files.images.tiff_rows import decoded_rows
from proxedge.files.stored import reading
from proxedge.runtime.stack import Indices, Stack, as_index

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
_WITH_OWN_AXES = {"ome", "stk", "lsm", "fluoview", "sis"}


@dataclass(frozen=True)
class Pages:
    """One volume of a file."""

    places: np.ndarray
    """For each slice, its page and its sample. A sample of −1 means the page as a whole."""
    series: int = 0
    axis: str = "Z"
    """What runs from slice to slice, in tifffile's letters."""


class _Raise(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            raise ValueError("it is damaged or cut short")


@contextmanager
def opened(path: Path) -> Iterator[tifffile.TiffFile]:
    """tifffile only logs a broken chain of pages, and would give a stack that lacks slices."""
    handler = _Raise()
    with reading(path, "TIFF"):
        tifffile.logger().addHandler(handler)
        try:
            file = tifffile.TiffFile(path, _multifile=False)
            len(file.pages)
        finally:
            tifffile.logger().removeHandler(handler)
        with file:
            yield file


def volumes_of(file: tifffile.TiffFile) -> list[Pages]:
    """Pages with one axis are one stack, whatever it is called: tifffile calls it channels unless
    it is told. With more, slices run along Z, or else T, or else the last."""
    volumes = []
    for series, (pages, axes) in enumerate(_grids(file)):
        page = _page(file, pages.flat[0])
        check_shape((pages.size, page.imagelength, page.imagewidth), file.filehandle.path)
        samples = _samples(file, page, pages.size)
        places = np.stack(np.broadcast_arrays(pages[..., None], samples), -1)
        sides = places.shape[:-1]
        axes = "".join(axis for axis, side in zip(axes + "S", sides, strict=True) if side > 1)
        places = places.reshape(*([side for side in sides if side > 1] or [1]), 2)
        along = next((axes.index(axis) for axis in "ZT" if axis in axes), places.ndim - 2)
        stacks = np.moveaxis(places, along, -2).reshape(-1, places.shape[along], 2)
        volumes += [Pages(stack, series, axes[along : along + 1] or "Z") for stack in stacks]
    return volumes


def _grids(file: tifffile.TiffFile) -> list[tuple[np.ndarray, str]]:
    """Pages' numbers, arranged as the file's description says, and the names of those axes."""
    if (stated := file.imagej_metadata or {}).get("images", 1) > 1:
        count, sides = (
            stated["images"],
            [stated.get(n, 1) for n in ("frames", "slices", "channels")],
        )
        first = file.pages.first
        check_shape((count, 1, 1), file.filehandle.path)
        if first.samplesperpixel > 1 and count == len(file.pages) * first.samplesperpixel:
            count, sides[2] = len(file.pages), 1
        if len(file.pages) < count and not (len(file.pages) == 1 and first.is_contiguous):
            raise ValueError(f"it has {len(file.pages)} of its {count} pages")
        if len(file.pages) <= count:
            sides = sides if math.prod(sides) == count else [1, count, 1]
            return [(np.arange(count).reshape(sides), "TZC")]
    if file.flags & _WITH_OWN_AXES:
        whole = (series for series in file.series if not series.keyframe.is_reduced)
        if grids := [grid for series in whole if (grid := _grid(file, series))]:
            return grids
    if file.is_shaped and (len(file.pages) == 1 or file.pages[1].aspage().description == ""):
        grids = [grid for series in file.series if (grid := _grid(file, series))]
        if len(grids) == 1 and grids[0][0].size >= len(file.pages):
            return grids
    full = [index for index, page in enumerate(file.pages) if not page.aspage().subfiletype & 5]
    return [(np.array(full or [0]), "Z")]


def _grid(file: tifffile.TiffFile, series: Any) -> tuple[np.ndarray, str] | None:
    """An OME image may go on in other files, which are inputs of their own."""
    size = series.keyframe.size
    rank = next(n for n in range(series.ndim + 1) if math.prod(series.shape[n:]) <= size)
    sides, axes = series.shape[:rank], series.axes[:rank]
    check_shape((math.prod(sides), 1, 1), file.filehandle.path)
    if series.is_truncated:
        return np.arange(math.prod(sides)).reshape(sides), axes
    pages = np.array([-1 if page is None else page.index for page in series]).reshape(sides)
    description = file.ome_metadata or ""
    own = np.nonzero(np.atleast_1d(pages) >= 0)
    pages = np.atleast_1d(pages)[np.ix_(*map(np.unique, own))]
    if (pages < 0).any() or (pages.size < math.prod(sides) and "FileName" not in description):
        raise ValueError("it lacks some of the pages that it describes")
    return (pages, axes or "Z") if pages.size else None


def _page(file: tifffile.TiffFile, index: int) -> tifffile.TiffPage:
    """A stack of over 4 GiB may describe only its first page, and the rest follow it."""
    return file.pages[int(index) if len(file.pages) > 1 else 0].aspage()


def _samples(file: tifffile.TiffFile, page: tifffile.TiffPage, pages: int) -> np.ndarray:
    """tifffile saves a stack of three or four slices as the colour planes of one page."""
    count = page.samplesperpixel * page.imagedepth
    if page.axes[0] in "SZ" and file.is_shaped and pages == 1:
        is_picture = page.dtype == np.uint8 and page.samplesperpixel == 3
        return np.array([-1]) if is_picture else np.arange(count)
    alpha = sum(kind in (1, 2) for kind in page.extrasamples)
    whole = page.photometric not in _GREY or page.samplesperpixel == 3 or count - alpha == 1
    return np.array([-1]) if whole else np.arange(count - alpha)


def stack_of(path: Path, volume: Pages) -> tuple[Stack, int | None]:
    """The values that ImageJ shows, and the greatest that there can be if they are a picture's."""
    with opened(path) as file:
        first = _page(file, volume.places[0, 0])
        _refuse_other_colours(first, path)
        palette, function = _palette(file, first), imagej.calibration(file, path)
        whole = volume.places[0, 1] < 0
        has_colours = palette is not None and palette.ndim == 2
        colour = (whole and first.samplesperpixel >= 3) or has_colours
        orientation = int(first.tags.valueof("Orientation", 1))
        size = (first.imagelength, first.imagewidth)[:: -1 if orientation > 4 else 1]
        shape = (len(volume.places), 3, *size) if colour else (len(volume.places), *size)
        check_shape(shape, path)
        unsigned = np.dtype(first.dtype).kind in "bu"
        top = 2 ** int(np.max(first.bitspersample)) - 1
        inverted = first.photometric == PHOTOMETRIC.MINISWHITE and unsigned and not file.is_imagej
        kind = first.shape, first.dtype, first.photometric

        # From orientation 3 on, the rows are stored in another order.
        has_rows = first.samplesperpixel * first.imagedepth == 1 and orientation < 3 and not colour

    def read(slices: Indices, rows: Indices) -> Iterator[np.ndarray]:
        is_partial = has_rows and len(rows) < size[0]
        with opened(path) as file:
            for index, sample in volume.places[as_index(slices)]:
                page = _page(file, index)
                if (page.shape, page.dtype, page.photometric) != kind:
                    raise ProxedgeError(
                        f"The pages of {path} differ in size or type. Save one stack."
                    )
                samples = _decoded(file, page, int(index), rows if is_partial else None)
                values = samples[:3] if len(samples) >= 3 and whole else samples[max(sample, 0)]
                if palette is not None:
                    own = _palette(file, page)
                    values = (palette if own is None else own)[..., values.astype(int)]
                values = top - values.astype(np.min_scalar_type(top)) if inverted else values
                values = upright(function(values) if function else values, orientation)
                yield values if is_partial else values[as_index(rows)]

    top_displayed = top if palette is None else np.iinfo(palette.dtype).max
    is_picture = unsigned and not function and (colour or top_displayed <= 255)
    return Stack.read_by(read, shape), top_displayed if is_picture else None


def _refuse_other_colours(page: tifffile.TiffPage, path: Path) -> None:
    if page.is_mdgel:
        raise ProxedgeError(f"{path} is a GEL file, whose values are not linear. Save it as TIFF.")
    by_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression in (6, 7)
    if page.photometric not in (*_GREY, PHOTOMETRIC.RGB) and not by_jpeg:
        name = getattr(page.photometric, "name", page.photometric)
        raise ProxedgeError(
            f"{path} has {'CMYK' if name == 'SEPARATED' else name} pixels. Save it as grey or RGB."
        )


def _palette(file: tifffile.TiffFile, page: tifffile.TiffPage) -> np.ndarray | None:
    """`[entries]` of grey or `[3, entries]` of colour. ImageJ's lookup tables change no value."""
    if page.photometric != PHOTOMETRIC.PALETTE:
        return None
    table = np.array(page.colormap)
    if page.bitspersample <= 8:
        table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
    if file.is_imagej and imagej.is_for_display(table):
        return None
    return table[0] if (table == table[0]).all() else table


def _decoded(
    file: tifffile.TiffFile, page: tifffile.TiffPage, index: int, rows: Indices | None
) -> np.ndarray:
    """`[samples, rows, columns]`. tifffile would fill a missing strip with zeros."""
    ends = np.add(page.dataoffsets, page.databytecounts)
    if not all(page.databytecounts) or ends.max() > file.filehandle.size:
        raise ValueError(f"page {index + 1} is cut short")
    if rows is not None:
        return decoded_rows(page, rows, index if len(file.pages) == 1 else 0)[None]
    if index and len(file.pages) == 1:
        file.filehandle.seek(page.dataoffsets[0] + index * page.nbytes)
        dtype = np.dtype(page.dtype).newbyteorder(file.byteorder)
        stored = file.filehandle.read_array(dtype, page.size)
    else:
        stored = page.asarray()
    channels = np.moveaxis(stored.reshape(page.shaped), -1, 0)
    return channels.reshape(-1, page.imagelength, page.imagewidth)
