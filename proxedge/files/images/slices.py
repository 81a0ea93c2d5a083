"""What every reader of images gives, and the limits that they share."""

import math
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.stack import Stack
from proxedge.runtime.units import Units

MAX_PIXELS = 8192 * 8192
MAX_SLICES = 100_000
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
    """Whose images these are and where they lie (see docs/files.md). It is never printed."""
    guessed: bool = False
    """Whether the file leaves its units unsaid."""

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


def stated_by(record: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Images` that the record in one of proxedge's own files gives."""
    pixel_mm = record.get("pixel_mm")
    return {"units": record["units"], "pixel_mm": np.array([pixel_mm]) if pixel_mm else None}
