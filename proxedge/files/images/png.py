"""PNG: pictures with values from 0 to 1, grey or in colour."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from proxedge.files.images.slices import Images, check_shape, finite, stated_by
from proxedge.files.layers import LABEL, Layer
from proxedge.files.stored import reading
from proxedge.runtime.stack import Stack


def _opened(path: Path) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(path)


def open_images(path: Path) -> Images[Stack]:
    """Transparency is dropped, and a picture whose three colours are equal is grey."""
    with reading(path, "PNG"), _opened(path) as picture:
        check_shape((1, picture.height, picture.width), path)
        record = _record(picture)
        if picture.mode.startswith("I"):
            bits, stored = 16, np.asarray(picture)
        else:
            bits, stored = 8, np.moveaxis(np.asarray(picture.convert("RGBA"))[..., :3], -1, 0)
            stored = stored[0] if (stored == stored[0]).all() else stored
        low, high = record["range"] if record else (0, 1)
        values = low + (high - low) * (stored[None] / (2**bits - 1))
        stated = stated_by(record) if record else {"units": "image"}
    source = {"bits": bits} if (low, high) == (0, 1) else None
    return Images(finite(Stack.of(values), path), subject=path.stem, source=source, **stated)


def _record(picture: Image.Image) -> dict[str, Any] | None:
    return json.loads(picture.info["proxedge"]) if "proxedge" in picture.info else None


def read_record(path: Path) -> dict[str, Any] | None:
    with _opened(path) as picture:
        return _record(picture)


def write(layer: Layer, files: Sequence[Path]) -> None:
    """A picture's result has the picture's depth and range. Any other spans its own values."""
    low, high = (0, 1) if "bits" in layer.source else layer.span
    bits = 8 if len(layer.values.shape) == 4 else layer.source.get("bits", 16)
    top = 2**bits - 1
    for index, (one, path) in enumerate(zip(layer.values, files, strict=True)):
        steps = layer.rounded((one.astype(float) - low) / (high - low or 1) * top)
        stored = steps.clip(0, top).astype(f"u{bits // 8}")
        text = PngImagePlugin.PngInfo()
        text.add_text("Disclaimer", LABEL)
        text.add_text("proxedge", json.dumps(layer.embedded(index) | {"range": [low, high]}))
        picture = Image.fromarray(np.moveaxis(stored, 0, -1) if stored.ndim == 3 else stored)
        picture.save(path, "PNG", pnginfo=text)
