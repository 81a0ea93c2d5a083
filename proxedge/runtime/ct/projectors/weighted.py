"""CT with each ray weighted by its count of photons, which is the inverse of its variance."""

import copy
import math
from typing import Self

import numpy as np
import scipy.fft

from proxedge.runtime.ct.projectors.ramp import Overlap, detector_filter
from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.linear.primitives import Diagonal, Linear

_KNEE = 0.08
"""In cycles a pixel. Above it the data keep their statistical weight, however many the views."""


class RayWeighted(Operator):
    """A projector with W = M·R·D·R·M, for a capped ramp R², the rays' weights D ≤ 1, and a mask M.

    Since R·D·R ⪯ R², one norm bounds that of every slice, with nothing to estimate. M is 0 for
    rays that metal has starved, which R would otherwise spread to their neighbours.
    """

    def __init__(self, projector: Operator, overlap: Overlap) -> None:
        self.image_shape, self.data_shape = projector.image_shape, projector.data_shape
        self._projector, self._matrix = projector, projector.forward
        self.traceable = projector.traceable
        period = scipy.fft.next_fast_len(math.ceil(1.25 * self.data_shape[-1]), real=True)
        response = overlap.ramp(period, lowest=0.5, most=_KNEE)
        self._root = detector_filter(self.data_shape[-1], period, np.sqrt(response))
        self.weight = self._root.adjoint @ self._root

    def with_weights(self, weights: Array, mask: Array) -> Self:
        other, half = copy.copy(self), self._root @ Diagonal(mask)
        other.norm, other.weight = self.norm, half.adjoint @ Diagonal(weights) @ half
        other.gram = other._normal()
        return other

    def norm_of(self, gram: Linear) -> float:
        return self._projector.norm_of(gram)

    def _direct(self, data: np.ndarray) -> np.ndarray:
        return self._projector.direct(data)
