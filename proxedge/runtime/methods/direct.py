"""The scanner's classical reconstruction, such as filtered back-projection."""

from typing import Literal

from proxedge.runtime.methods.base import Method
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.ramp import Filter
from proxedge.runtime.scanners.base import Geometry


class Direct(Method):
    name: Literal["direct"] = "direct"
    filter: Filter = "hann"

    def operator(self, geometry: Geometry) -> Operator:
        return geometry.direct_operator(self.filter)
