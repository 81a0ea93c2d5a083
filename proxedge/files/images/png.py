"""PNG, and JPEG for reading: pictures with values from 0 to 1, grey or in colour."""

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from proxedge.errors import ProxedgeError
from proxedge.files import planes as geometry
from proxedge.files.images.pictures import describe_turn, pixel_mm, upright
from proxedge.files.images.slices import Images, check_shape, finite, stated_by, with_spacing
from proxedge.files.layers import LABEL, Layer, knows_pixel, planes_of
from proxedge.files.stored import reading
from proxedge.files.volumes import Volume
from proxedge.runtime.stack import Stack

_GREY_MODES = ("1", "L", "LA", "I", "I;16")


def _opened(path: Path) -> ImageFile.ImageFile:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(path)


def open_headers(volume: Volume) -> Images[Stack]:
    """Transparency, gamma and colour profiles say how to show values, and are left out."""
    (path,) = volume.files
    with reading(path, "PNG or JPEG"), _opened(path) as picture:
        check_shape((1, picture.height, picture.width), path)
        _refuse_others(picture, path)
        record, turn = _record(picture), _orientation(picture)
        order = -1 if turn > 4 else 1
        size = (picture.height, picture.width)[::order]
        pixel = [pixel_mm(float(dpi)) for dpi in picture.info.get("dpi", (0, 0))[::order]]
        is_deep = picture.mode.startswith("I") or ";16" in str(picture.tile[0][3])
        bits, is_grey = 16 if is_deep else 8, picture.mode in _GREY_MODES
        low, high = record["range"] if record else (0, 1)
        stated = stated_by(record) if record else {"units": "image"}

    def slices() -> Iterator[np.ndarray]:
        stored = upright(_channels(path, bits), turn)
        yield low + (high - low) * ((stored[0] if is_grey else stored) / (2**bits - 1))

    values = finite(Stack((1, *size) if is_grey else (1, 3, *size), slices), path)
    source = {"bits": bits} if (low, high) == (0, 1) else None
    images = Images(values, subject=path.stem, source=source, notes=describe_turn(turn), **stated)
    is_rounded = images.pixel_mm is not None  # to whole pixels a metre, where the record is exact
    return with_spacing(images, [*pixel, None]) if all(pixel) and not is_rounded else images


def with_pixels_seen(images: Images[Stack], volume: Volume) -> Images[Stack]:
    """A picture whose three colours are equal is grey."""
    (one,) = images.values
    is_grey = one.ndim == 3 and (one == one[0]).all()
    return replace(images, values=Stack.of(one[:1] if is_grey else one[None]))


def _refuse_others(picture: Image.Image, path: Path) -> None:
    if picture.format != "MPO" and (count := getattr(picture, "n_frames", 1)) > 1:
        raise ProxedgeError(f"{path} is an animation of {count} frames. Save them as a TIFF stack.")
    if picture.mode in ("CMYK", "LAB", "F"):
        raise ProxedgeError(f"{path} has {picture.mode} pixels. Save it as grey or RGB.")


def _orientation(picture: Image.Image) -> int:
    """PNG's own `getexif` would decode the pixels."""
    with warnings.catch_warnings(action="ignore"):
        stated = Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1)
    return stated if stated in range(1, 9) else 1


def _channels(path: Path, bits: int) -> np.ndarray:
    """`[3, rows, columns]`. Pillow checks no checksum as it decodes, and cuts colour to 8 bits."""
    with reading(path, "PNG or JPEG"):
        with _opened(path) as picture:
            picture.verify()
        if bits == 16:
            from imagecodecs import png_decode

            stored = np.atleast_3d(png_decode(path.read_bytes()))
            stored = stored[..., :3] if stored.shape[2] > 2 else stored[..., [0, 0, 0]]
        else:
            with _opened(path) as picture:
                stored = np.asarray(picture.convert("RGBA"))[..., :3]
    return np.moveaxis(stored, -1, 0)


def _record(picture: Image.Image) -> dict[str, Any] | None:
    return json.loads(picture.info["proxedge"]) if "proxedge" in picture.info else None


def read_record(path: Path) -> dict[str, Any] | None:
    with _opened(path) as picture:
        return _record(picture)


def write(layer: Layer, files: Sequence[Path]) -> None:
    """A picture's result has the picture's depth and range. Any other spans its own values."""
    low, high = (0, 1) if "bits" in layer.source else layer.span
    bits = 8 if len(layer.values.shape) == 4 else layer.source.get("bits", 16)
    top, options = 2**bits - 1, {}
    if knows_pixel(layer.record, layer.source):
        plane = planes_of(layer.values.shape, layer.record, layer.source)[0]
        if (per_metre := 1e3 / geometry.spacing(plane)).max() < 2**31:
            options["dpi"] = tuple(0.0254 * per_metre)
    for index, (one, path) in enumerate(zip(layer.values, files, strict=True)):
        steps = layer.rounded((one.astype(float) - low) / (high - low or 1) * top)
        stored = steps.clip(0, top).astype(f"u{bits // 8}")
        text = PngImagePlugin.PngInfo()
        text.add_text("Disclaimer", LABEL)
        text.add_text("proxedge", json.dumps(layer.embedded(index) | {"range": [low, high]}))
        picture = Image.fromarray(np.moveaxis(stored, 0, -1) if stored.ndim == 3 else stored)
        picture.save(path, "PNG", pnginfo=text, **options)
