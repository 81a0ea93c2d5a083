"""Physical units, and the working scale on which every solver and network runs.

On the working scale an image lies roughly in [0, 1]: for CT, air is 0 and 1000 HU is 1.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

Units: TypeAlias = Literal["HU", "magnitude", "image"]


@dataclass(frozen=True)
class Scale:
    """The affine map physical = zero + span × working."""

    zero: float
    span: float

    def to_working(self, physical: np.ndarray) -> np.ndarray:
        return (np.asarray(physical, np.float32) - self.zero) / self.span

    def to_physical(self, working: np.ndarray) -> np.ndarray:
        return self.zero + self.span * working


HU = Scale(zero=-1000.0, span=2000.0)


def scale_of(image: np.ndarray, units: Units) -> Scale:
    """HU are absolute. Other images have no fixed unit, so a bright percentile becomes 1."""
    if units == "HU":
        return HU
    size = np.abs(image.astype(np.result_type(image, np.float32)))
    return Scale(0.0, float(np.percentile(size, 99.5)) or float(size.max()) or 1.0)
