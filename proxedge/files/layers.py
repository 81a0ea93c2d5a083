"""One array of a result, with all that a format needs to write it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxedge.files import planes as geometry
from proxedge.files.replacing import is_simulated
from proxedge.runtime.stack import Stack

LABEL = "RESEARCH ONLY, not for diagnosis"


@dataclass(frozen=True)
class Layer:
    name: str
    """`image`, `lower` or `upper`."""
    values: Stack
    record: dict[str, Any]
    source: dict[str, Any]
    subject: str | None
    span: tuple[float, float]
    """The least and the greatest value of the whole result, so that its layers share one scale."""

    def embedded(self, index: int | None = None) -> dict[str, Any]:
        """The record that goes into this layer's file, or into the file of one of its slices."""
        entries = self.record["slices"]
        own = entries if index is None else entries[index : index + 1]
        return self.record | {"array": self.name, "slices": own}

    def rounded(self, steps: np.ndarray) -> np.ndarray:
        """Whole numbers. Bounds round outwards, so that storing an interval never narrows it."""
        return {"lower": np.floor, "upper": np.ceil}.get(self.name, np.rint)(steps)


def span_of(stacks: list[Stack]) -> tuple[float, float]:
    low, high = math.inf, -math.inf
    for stack in stacks:
        for one in stack:
            low, high = np.minimum(low, one.min()), np.maximum(high, one.max())
    return float(low), float(high)


def planes_of(
    shape: tuple[int, ...], record: Mapping[str, Any], source: Mapping[str, Any]
) -> np.ndarray:
    """Where a result's slices lie, and how large their pixels are, for every format and measure.

    A result covers its source's field of view, so that a viewer lays one over the other. But a
    simulated scan has the size at which it was scanned, about the same centre. With no `planes`
    in the source they are made up, from whatever distances it does state.
    """
    size, pixel_mm = shape[-2:], record.get("pixel_mm")
    planes = _over_source(shape, pixel_mm or 1.0, source)
    if not is_simulated(record, {}):  # an image of an earlier simulation states its own size
        return planes
    if pixel_mm and not np.allclose(geometry.spacing(planes)[:, 0], pixel_mm, rtol=1e-5, atol=0):
        planes = geometry.middle_part(planes, size, size, pixel_mm)
    slice_mm = record.get("protocol", {}).get("image", {}).get("slice_mm")
    if slice_mm and "planes" in source and len(planes) > 1:
        planes = geometry.restacked(planes, len(planes), slice_mm)
    return planes


def _over_source(shape: tuple[int, ...], pixel_mm: float, source: Mapping[str, Any]) -> np.ndarray:
    if "planes" in source:
        return geometry.fitted(np.array(source["planes"], float), source["size"], shape[-2:])
    (width, height, step), size = source.get("spacing", [None] * 3), source.get("size")
    if not (width and size):
        width, height, size = pixel_mm, pixel_mm, shape[-2:]
    heights = np.array(source.get("heights", []), float)
    if len(heights) != shape[0]:
        heights = (step or width) * np.arange(shape[0])
    return geometry.fitted(geometry.axial(size, (width, height), heights), size, shape[-2:])


def pixel_of(
    shape: tuple[int, ...], record: Mapping[str, Any], source: Mapping[str, Any]
) -> float | None:
    """The width of a pixel of `planes_of`, unless that is made up."""
    if not knows_pixel(record, source):
        return None
    width, stated = geometry.spacing(planes_of(shape, record, source))[0, 0], record.get("pixel_mm")
    return stated if stated and math.isclose(width, stated, rel_tol=1e-5) else float(width)


def knows_pixel(record: Mapping[str, Any], source: Mapping[str, Any]) -> bool:
    """Whether `planes_of` has a pixel size that is not made up."""
    return bool(record.get("pixel_mm") or "planes" in source or source.get("spacing", [None])[0])


def knows_step(source: Mapping[str, Any]) -> bool:
    """Whether `planes_of` has distances between slices that are not made up."""
    return bool("planes" in source or "heights" in source or source.get("spacing", [None])[-1])
