"""Trajectories `[readouts, samples, 2]`, in cycles a pixel along the image's rows and columns."""

import hashlib
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape

Pattern = Literal["radial", "golden-angle", "spiral"]

EDGE = 0.5 * 1.05
"""Measured trajectories overshoot a little."""
_STEP = 2.0**-22  # its multiples are exact in float32, and the same on every processor
_TURNS = 4


@dataclass(frozen=True)
class Trajectory:
    """One that can be compared and hashed. A record holds only its summary."""

    shape: Shape
    steps: bytes

    @classmethod
    def of(cls, points: np.ndarray) -> Self:
        reach = float(np.abs(points).max())
        if not 0 < reach <= EDGE:
            raise ProxedgeError(
                f"The trajectory reaches {reach:.4g}, and must be in cycles a pixel, within ±0.5. "
                "If it is in radians, divide it by 2π. If it is in cycles a field of view, divide "
                "it by the image's side."
            )
        points = points.reshape(-1, *points.shape[-2:]).astype(float)
        return cls(points.shape, np.round(points / _STEP).astype("<i4").tobytes())

    @property
    def array(self) -> np.ndarray:
        return (np.frombuffer(self.steps, "<i4") * _STEP).astype(np.float32).reshape(self.shape)

    def __repr__(self) -> str:
        return f"{self.shape[0]} x {self.shape[1]}, {hashlib.sha256(self.steps).hexdigest()[:32]}"


def _read_or_named(value: Any) -> Trajectory | str:
    if not isinstance(value, Trajectory | str):
        raise ValueError(
            "trajectory must name a file that holds the trajectory, such as an .npy file."
        )
    return value


TrajectoryKey = Annotated[
    Trajectory | str, PlainValidator(_read_or_named), PlainSerializer(str, str)
]


def designed(pattern: Pattern, side: int, acceleration: float) -> np.ndarray:
    """With 1/`acceleration` of the readouts that leave no gap at the edge of k-space."""
    radii: np.ndarray
    turns: np.ndarray
    if pattern == "spiral":
        # The radius grows as the angle's square, so the centre is sampled most densely.
        arms = math.ceil(side / _TURNS / acceleration)
        along = np.linspace(0, 1, 2 * _TURNS * math.ceil(math.pi * side / 3)) ** (1 / 2)
        radii, turns = along**2 / 2, _TURNS * along + np.arange(arms)[:, None] / arms
    else:
        spokes = math.ceil(math.pi / 2 * side / acceleration)
        step = (math.sqrt(5) - 1) / 4 if pattern == "golden-angle" else 1 / (2 * spokes)
        radii = np.linspace(-0.5, 0.5, 2 * side, endpoint=False)
        turns = np.arange(spokes)[:, None] * step
    points = radii * np.exp(2j * np.pi * turns)
    return np.stack([points.imag, points.real], -1)
