"""What a model says about itself. It is stored as JSON in the ONNX file's metadata."""

from typing import Any, Literal

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from proxedge.runtime.units import HU, Scale, Units

FORMAT = 3
"""The one that is written, and the newest that is read."""
REFINER_CHANNELS = 8
MEMORY_CHANNELS = 4
"""What one round of a refiner leaves for the next."""
MOST_ROUNDS = 64
METADATA_KEY = "proxedge"


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Check(_Frozen):
    """A fact about a model, and how it is known. A probe only tries random inputs."""

    holds: bool
    by: Literal["proof", "probe"]
    detail: str = ""


PROX_NEEDS = {
    "gradient": "f is the gradient of ψ",
    "symmetric": "the Jacobian J of f is symmetric",
    "semidefinite": "the Jacobian of f is positive semi-definite",
    "convex": "ψ is convex",
}
"""A model that fails one of these checks is no proximal operator, so its kind cannot be `lpn`."""

THEOREM_NEEDS = {
    "gradient": "f is the gradient of ψ",
    "convex": "ψ is convex",
    "smooth": "ψ is smooth",
    "strongly_convex": "ψ includes α‖x‖² with α > 0",
    "slow_growth": "ψ grows more slowly than ½‖x‖²",
}


class Probe(_Frozen):
    """A known answer: the source's output for `probe_inputs`, at evenly spread positions."""

    shape: tuple[int, int, int, int]
    values: list[float] = Field(min_length=1)


class Manifest(_Frozen):
    format: int = 1
    name: str
    kind: Literal["lpn", "denoiser", "diffusion", "refiner"]
    channels: Literal[1, 3] = 1
    units: Units
    value_range: tuple[float, float]
    """The values, in `units`, that the network sees as the two ends of `network_range`."""
    network_range: tuple[float, float]
    sigma: PositiveFloat | None = None
    """The noise that an LPN or a denoiser removes, or that a refiner is probed with, in the
    network's range."""
    sigma_range: tuple[NonNegativeFloat, PositiveFloat] | None = None
    """The noise levels that a diffusion model knows, or a denoiser that takes its level, in the
    network's range."""
    batch: PositiveInt | None = None
    """The one batch size that the network takes, if it takes no other."""
    tile: tuple[PositiveInt, PositiveInt] | None = None
    """The one size that the network takes, if it is not convolutional."""
    multiple: PositiveInt = 1
    """Without a tile, the sides that the network takes are multiples of this."""
    vjp: bool = False
    """Whether a diffusion model also takes a cotangent, and returns Jᵀ·cotangent."""
    rounds: int | None = Field(None, ge=1, le=MOST_ROUNDS)
    """How many a refiner takes, if it works in rounds. `rounds.py` adds some for sparse scans."""
    checks: dict[str, Check] = {}
    provenance: dict[str, Any] = {}
    probe: Probe | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> "Manifest":
        takes_level = self.kind == "diffusion" or (self.kind == "denoiser" and self.sigma_range)
        if (self.sigma_range if takes_level else self.sigma) is None:
            raise ValueError("it declares no noise level")
        for low, high in (self.value_range, self.network_range, self.sigma_range or (0, 1)):
            if low >= high:
                raise ValueError(f"the range {low} to {high} does not rise")
        for name, check in self.checks.items():
            if self.kind == "lpn" and name in PROX_NEEDS and not check.holds:
                raise ValueError(f"it is called an LPN, though it is false that {PROX_NEEDS[name]}")
        if self.vjp and self.kind != "diffusion":
            raise ValueError("only a diffusion model has a vector-Jacobian product")
        if self.rounds and self.kind != "refiner":
            raise ValueError("only a refiner has rounds")
        return self

    @property
    def probed_levels(self) -> tuple[float, float]:
        """The lowest and highest noise level at which it is tried."""
        low, high = self.sigma_range or (self.sigma or 0,) * 2
        return low or high / 25, high

    @property
    def scale(self) -> Scale:
        """The map from the working scale to the network's range."""
        low, high = 0.0, 1.0
        if self.units == "HU":
            low, high = ((value - HU.zero) / HU.span for value in self.value_range)
        span = (self.network_range[1] - self.network_range[0]) / (high - low)
        return Scale(self.network_range[0] - span * low, span)

    @property
    def network_channels(self) -> tuple[int, int]:
        """The channels of the network's input and of its answer."""
        if self.rounds:
            return 9 + MEMORY_CHANNELS, 3 + MEMORY_CHANNELS
        return (REFINER_CHANNELS, 3) if self.kind == "refiner" else (self.channels, self.channels)

    def unproven(self) -> list[str]:
        """The conditions of the convergence theorem that are not proved for this model."""
        proved = {
            name for name, check in self.checks.items() if check.holds and check.by == "proof"
        }
        return [text for name, text in THEOREM_NEEDS.items() if name not in proved]

    def probe_inputs(self, shape: tuple[int, ...]) -> list[np.ndarray]:
        """A noisy pattern with edges. It uses no generator, whose stream NumPy may change."""
        index = np.arange(np.prod(shape), dtype=np.int64).reshape(shape)
        noise = (index * index * 7919 + index * 104729) % 1009 / 1009 - 0.5
        rows, columns = np.indices(shape[-2:])
        pattern = 0.2 + 0.4 * (2 * rows > columns + 4) + 0.15 * np.sin(columns / 3)
        low, high = self.network_range
        sigma = np.sqrt(np.prod(self.probed_levels)) if self.sigma_range else self.sigma
        image = (low + (high - low) * pattern + np.sqrt(12) * noise * sigma).astype(np.float32)
        return [image, np.full(shape[0], sigma, np.float32)] if self.sigma_range else [image]


def probe_values(output: np.ndarray, count: int = 257) -> np.ndarray:
    return output.ravel()[np.arange(count) * (output.size - 1) // (count - 1)]
