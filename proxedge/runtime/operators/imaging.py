"""Operators that degrade an image in place."""

import numpy as np

from proxedge.runtime.operators.base import Operator
from proxedge.runtime.primitives import Chain
from proxedge.runtime.tracing import Shape


class Unchanged(Operator):
    """Plain denoising."""

    norm = 1.0

    def __init__(self, shape: Shape) -> None:
        self.image_shape = self.data_shape = shape
        self.forward = Chain()

    def direct(self, data: np.ndarray) -> np.ndarray:
        return data
