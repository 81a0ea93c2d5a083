"""One array of a result, with all that a format needs to write it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxedge.files import planes as geometry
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


def planes_of(shape: tuple[int, ...], record: dict[str, Any], source: dict[str, Any]) -> np.ndarray:
    """A result covers its source's field of view, so that a viewer lays one over the other."""
    if "planes" in source:
        return geometry.fitted(np.array(source["planes"], float), source["size"], shape[-2:])
    return geometry.axial(shape, record["pixel_mm"] or 1.0)
