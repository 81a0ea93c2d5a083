"""A page's certified discs. They are worked out here, by the code that `measure` uses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from proxedge.calib import Case
from proxedge.calib.measures.measuring import ANYWHERE, OUTSIDE, STANDS_OUT, Measures, disc_maps
from proxedge.workflows.report.slices import Slice, packed
from proxedge.workflows.report.standing import standing

_CENTRES_ACROSS = 5
_MAPS = 4


@dataclass(frozen=True)
class Discs:
    measures: Measures
    pixel_mm: float
    verdict: Mapping[str, Any]

    @classmethod
    def of(cls, record: Mapping[str, Any], region: str, pixel_mm: float | None) -> "Discs":
        verdict = record.get("calibration") or {}
        promises = verdict.get("measures", []) if pixel_mm else []
        measures = Measures(promises, verdict.get("epsilon", 0), region, record.get("units"))
        return cls(measures, pixel_mm or 1, verdict)

    def spacings(self, *, sparse: bool, stride: int = 1) -> list[int]:
        """Between the centres of each size of disc, in the page's pixels."""
        across = (size / self.pixel_mm / stride for size in self.measures.diameters)
        return [math.ceil(x / _CENTRES_ACROSS) if sparse else 1 for x in across]

    def layers(self, *, sparse: bool) -> float:
        return sum(_MAPS / spacing**2 for spacing in self.spacings(sparse=sparse))

    def described(self, spacings: list[int]) -> list[dict[str, Any]]:
        """`standings` has one for each kind of place."""
        return [
            {
                "diameter": size,
                "spacing": spacing,
                "standings": [
                    standing(self.verdict, *self.measures.disc_promise(size, place))
                    for place in (OUTSIDE, ANYWHERE, STANDS_OUT)
                ],
            }
            for size, spacing in zip(self.measures.diameters, spacings, strict=True)
        ]

    def maps(self, one: Slice, strides: list[int]) -> list[dict[str, Any]]:
        if not strides:
            return []
        optional = ("region", "direct", "misfit") if "misfit" in one else ("region",)
        arrays: dict[str, Any] = {name: one.get(name) for name in ("image", *optional)}
        case = Case(one["raw_lower"], one["raw_upper"], pixel_mm=self.pixel_mm, **arrays)
        found = []
        for size, stride in zip(self.measures.diameters, strides, strict=True):
            maps = disc_maps(self.measures, case, 0, size)
            lower, upper = maps.ends or (maps.value, maps.value)
            layers = {"value": maps.value, "lower": lower, "upper": upper, "place": maps.place}
            found.append({name: packed(x[::stride, ::stride]) for name, x in layers.items()})
        return found
