"""The scanner's classical reconstruction, such as filtered back-projection."""

from typing import Literal

from proxedge.runtime.ct.projectors.ramp import Filter
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.methods.base import Method


class Direct(Method):
    name: Literal["direct"] = "direct"
    filter: Filter = "hann"

    def geometry(self, geometry: Geometry) -> Geometry:
        return geometry.for_direct(self.filter)
