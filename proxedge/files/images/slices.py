"""What every reader of images gives, and the limits that they share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.stack import Stack
from proxedge.runtime.units import Units

MAX_PIXELS = 8192 * 8192
MAX_SLICES = 100_000
AIR_HU = -1024
_AIR_IS_BELOW_HU = -500

Values = TypeVar("Values", np.ndarray, Stack)


@dataclass(frozen=True)
class Images(Generic[Values]):
    """The slices of one subject: an array once they are read, and a `Stack` until then."""

    values: Values
    """`[slices, rows, columns]` or `[slices, 3, rows, columns]`, in `units`."""
    units: Units
    subject: str
    """Empty for DICOM that names no patient."""
    pixel_mm: np.ndarray | None = None
    labels: Values | None = None
    source: dict[str, Any] | None = None
    """Whose images these are and where they lie (docs/reference/files.md). It is never printed."""
    guessed: bool = False
    """Whether the file leaves its units unsaid."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """What was found or mended, as sentences for the user and the record."""
    acquisition: Mapping[str, Any] = field(default_factory=dict)
    """What its tags state of how it was acquired, such as the kernel and the dose."""
    pixel_is_label: bool = False
    """Whether `pixel_mm` stays out of a protocol in which it changes no value. It is part of the
    fingerprint, and stored calibrations of such files were made without it."""

    def pixel_for(self, data_key: str) -> float | None:
        """The pixel size for a protocol that gives none, by its scanner's kind of data."""
        if self.pixel_mm is None or (self.pixel_is_label and data_key != "sinogram"):
            return None
        return float(self.pixel_mm[0])

    @property
    def scan_notes(self) -> dict[str, Any]:
        """What a scan that is made of these images keeps of them for its result's record."""
        return {**self.notes, **({"acquisition": self.acquisition} if self.acquisition else {})}

    def taken_as(self, units: Units | None) -> Self:
        """With a protocol's units in the place of guessed ones."""
        return replace(self, units=units, guessed=False) if units and self.guessed else self


def check_shape(shape: tuple[int, ...], name: object) -> None:
    """Refuse `[slices, ..., rows, columns]` from a header, before anything is allocated."""
    if min(shape) < 1:
        raise ProxedgeError(f"{name} holds no pixels: its shape is {shape}. Save it again.")
    if math.prod(shape[-2:]) > MAX_PIXELS:
        side = math.isqrt(MAX_PIXELS)
        raise ProxedgeError(
            f"{name} has {shape[-2]} x {shape[-1]} pixels a slice, over the limit of {side} x "
            f"{side}. Bin or crop it."
        )
    if shape[0] > MAX_SLICES:
        raise ProxedgeError(
            f"{name} has {shape[0]} slices, over the limit of {MAX_SLICES}. Split it."
        )


def finite(values: Stack, name: object) -> Stack:
    """The slices as float32, each checked as it is read."""

    def checked(index: int, one: np.ndarray) -> np.ndarray:
        if one.dtype.kind not in "biuf":
            raise ProxedgeError(f"{name} has type {one.dtype}. Save real numbers.")
        with np.errstate(over="ignore"):
            one = np.ascontiguousarray(one, np.float32)
        if bad := one.size - np.count_nonzero(np.isfinite(one)):
            raise ProxedgeError(
                f"Slice {index + 1} of {name} holds {bad} NaN or infinite value(s). Replace them."
            )
        return one

    return Stack(values.shape, lambda: (checked(*each) for each in enumerate(values)))


def guess_units(values: Stack, otherwise: Units) -> Units:
    """Only CT has values near −1000, and even its first slice nearly always shows air."""
    return "HU" if next(iter(values)).min() < _AIR_IS_BELOW_HU else otherwise


def with_units_guessed(images: Images[Stack]) -> Images[Stack]:
    if not images.guessed:
        return images
    return replace(images, units=guess_units(images.values, images.units))


def with_spacing(images: Images[Stack], spacing: list[float | None]) -> Images[Stack]:
    """With the distances between columns, rows and slices of a file that states no position."""
    if not any(spacing):
        return images
    source = {"size": list(images.values.shape[-2:]), "spacing": spacing, **(images.source or {})}
    if images.pixel_mm is not None or not spacing[0]:
        return replace(images, source=source)
    return replace(images, source=source, pixel_mm=np.array(spacing[:1]), pixel_is_label=True)


def stated_by(record: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Images` that the record in one of proxedge's own files gives."""
    pixel_mm = record.get("pixel_mm")
    return {"units": record["units"], "pixel_mm": np.array([pixel_mm]) if pixel_mm else None}
