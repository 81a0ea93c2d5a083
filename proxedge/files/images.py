"""Image files: the slices of one subject."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.npz import array_names, as_slices, as_text, read_npz
from proxedge.runtime.units import Units

UNITS_OF_KEY: dict[str, Units] = {"hu": "HU", "magnitude": "magnitude", "image": "image"}


@dataclass(frozen=True)
class Images:
    values: np.ndarray
    """`[slices, rows, columns]`, in `units`."""
    units: Units
    subject: str
    pixel_mm: np.ndarray | None = None
    labels: np.ndarray | None = None


def read_images(path: Path) -> Images:
    stored = read_npz(path, [*UNITS_OF_KEY, "pixel_mm", "labels", "subject"])
    keys = [key for key in UNITS_OF_KEY if key in stored]
    if len(keys) != 1:
        raise ProxedgeError(
            f"{path} holds {', '.join(array_names(path)) or 'nothing'}. An image file needs "
            "exactly one of 'hu', 'magnitude' and 'image': save the slices under that name."
        )
    values = as_slices(stored[keys[0]], keys[0], path)
    labels = as_slices(stored["labels"], "labels", path) if "labels" in stored else None
    if labels is not None and labels.shape != values.shape:
        raise ProxedgeError(
            f"'labels' in {path} has shape {labels.shape}. Give it the images' {values.shape}."
        )
    subject = as_text(stored["subject"], "subject", path) if "subject" in stored else path.stem
    pixel_mm = stored["pixel_mm"].ravel() if "pixel_mm" in stored else None
    if pixel_mm is not None and not (
        pixel_mm.size and pixel_mm.dtype.kind in "iuf" and (pixel_mm > 0).all()
    ):
        raise ProxedgeError(f"'pixel_mm' in {path} is not a positive number. Correct or remove it.")
    return Images(values, UNITS_OF_KEY[keys[0]], subject, pixel_mm, labels)
