"""A scanner whose operator is the user's own."""

import math
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, InstanceOf

from proxedge.errors import ProxedgeError
from proxedge.runtime.geometry import Acquisition
from proxedge.runtime.grid import ImageTable
from proxedge.runtime.imaging.base import Degradation
from proxedge.runtime.linear.functions import on_grid
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanner import Scanner
from proxedge.runtime.stack import Stack
from proxedge.runtime.tuning import Tuning

# Nothing is known of its conditioning, so it gets the steps of the hardest built-in problem.
_TUNING = Tuning(
    prior_strength=0.7, tv_strength=0.25, mismatch=0.005, artefacts=0.07, steps=100, tv_steps=400
)


class CustomGeometry(Degradation):
    def as_slices(self, data: Stack) -> Stack:
        """The data of one slice or of several, flat or not, in the operator's shape."""
        shape, size = self.operator.data_shape, math.prod(self.operator.data_shape)
        if size not in (math.prod(data.shape), math.prod(data.shape[1:])):
            raise ProxedgeError(
                f"The data have shape {data.shape}, and the operator gives {size} values a slice. "
                f"Give [slices, {size}]."
            )
        if math.prod(data.shape[1:]) != size:
            data = Stack.of(np.asarray(data)[None])
        kind = self.operator.forward(np.zeros(self.grid.shape, np.float32)).dtype
        if np.iscomplexobj(next(iter(data))) and kind != np.complex64:
            raise ProxedgeError(
                "The data are complex, and the operator is real. Give real data, or an operator "
                "that returns complex values."
            )
        return data.map(lambda one: one.reshape(shape).astype(kind))

    def estimated_noise(self, data: np.ndarray) -> float:
        """Roughness shows noise only if a smooth image has smooth data. Else none is assumed."""
        smooth = self.operator.forward(np.ones(self.grid.shape, np.float32))
        is_smooth = super().estimated_noise(smooth) <= 0.05 * np.abs(smooth).mean()
        return super().estimated_noise(data) if is_smooth else 0.0


class Custom(Scanner):
    kind: Literal["custom"] = "custom"
    operator: InstanceOf[Operator] | None = Field(None, exclude=True)
    identity: str | None = None
    """The user's name for the operator. Nothing else tells one from another."""

    colour: ClassVar[bool] = True

    def geometry(self, image: ImageTable) -> CustomGeometry:
        if (operator := self.operator) is None:
            raise ProxedgeError(
                "A custom scanner needs its operator. In Python, pass operator= to "
                "reconstruct_array or Pipeline."
            )
        grid = image.grid()
        if math.prod(operator.image_shape) != math.prod(grid.shape):
            raise ProxedgeError(
                f"The operator takes {math.prod(operator.image_shape)} values, and an image of "
                f"{grid.shape} has {math.prod(grid.shape)}. Correct size under [image]."
            )
        filled = self.replace(identity=operator.identity or self.identity)
        return CustomGeometry(filled, grid, _TUNING, lambda: on_grid(operator, grid.shape))

    def open(self, scan: Scan, image: ImageTable) -> Acquisition:
        geometry = self.geometry(self.image_for(image, scan))
        return Acquisition(geometry, replace(scan, data=geometry.as_slices(scan.data)))
