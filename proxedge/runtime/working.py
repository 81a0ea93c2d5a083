"""Putting a batch of slices on the working scale, on which every solver and network runs."""

from dataclasses import replace

import numpy as np

from proxedge.runtime.methods.problem import Problem
from proxedge.runtime.models.model import Model
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.scanners.base import Geometry
from proxedge.runtime.units import HU, Scale, scale_of


def working_problem(
    geometry: Geometry, model: Model | None, operator: Operator, data: np.ndarray, noise: np.ndarray
) -> tuple[Problem, list[Scale]]:
    """The problem on the working scale, and each slice's way back to physical units."""
    units, native = geometry.grid.units, geometry.scale
    absolute = HU if units == "HU" else None
    if units == "image" and model and model.manifest.units == "image":
        low, high = model.manifest.value_range
        absolute = Scale(low, high - low)
    if absolute and absolute.zero != native.zero:
        background = np.full(operator.image_shape, absolute.zero, np.float32)
        data = data - operator.forward(native.to_working(background))
    problem = Problem.of(operator, data, noise)
    scales = [absolute or scale_of(image, "magnitude") for image in problem.start]
    if not absolute and geometry.scanner.data_key == "measurements":
        scales = [_signed_scale(image) for image in problem.start]
        if any(scale.zero for scale in scales):
            zeros = [np.full(operator.image_shape, scale.zero, np.float32) for scale in scales]
            problem = Problem.of(operator, data - operator.forward(np.stack(zeros)), noise)
    problem = problem.scaled(np.array([native.span / scale.span for scale in scales]))
    return replace(problem, tuning=geometry.tuning), scales


def _signed_scale(image: np.ndarray) -> Scale:
    """As `scale_of`, but an image that lies well below 0 is lifted into the networks' range."""
    scale = scale_of(image, "magnitude")
    low, tenth, high = map(float, np.percentile(image, [0.5, 10, 99.5]))
    return Scale(low, high - low or scale.span) if tenth < -0.4 * scale.span else scale
