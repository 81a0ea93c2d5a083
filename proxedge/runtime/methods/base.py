"""The `[method]` table of a protocol."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from proxedge.calib.quantiles import least_samples
from proxedge.runtime.engine.providers import Precision
from proxedge.runtime.methods.samplers import Sampler
from proxedge.runtime.operators.ramp import Filter
from proxedge.runtime.settings import Settings

Strength = Annotated[float, Field(ge=1e-4, le=1e4)]
Steps = Annotated[int, Field(ge=1, le=100_000)]
Samples = Annotated[int, Field(ge=1, le=1024)]
Alpha = Annotated[float, Field(gt=0, lt=1)]
CgSteps = Annotated[int, Field(ge=1, le=100)]
Tolerance = Annotated[float, Field(ge=0, lt=1)]


class Direct(Settings):
    name: Literal["direct"] = "direct"
    filter: Filter = "hann"


class TotalVariation(Settings):
    name: Literal["tv"] = "tv"
    strength: Strength = 1.0
    steps: Steps = 100
    tolerance: Tolerance = 2e-5


class Learned(Settings):
    model: str
    strength: Strength = 1.0
    precision: Precision = "float32"
    samples: Samples | None = None
    alpha: Alpha = 0.1

    @model_validator(mode="after")
    def _enough_samples(self) -> Self:
        if self.samples is not None and self.samples < (least := least_samples(self.alpha)):
            raise ValueError(
                f"has {self.samples} samples, and alpha = {self.alpha:g} needs at least {least}. "
                "Draw more, or raise alpha."
            )
        return self


class PlugAndPlay(Learned):
    steps: Steps = 40
    warm_up: Annotated[int, Field(ge=0)] | None = None
    """How many of the steps are warm-up: by default, three quarters."""
    tolerance: Tolerance = 1e-4
    objective: bool = Field(False, exclude=True)
    """Whether to record an LPN's objective. It changes no result, so it is in no fingerprint."""

    @property
    def warm_up_steps(self) -> int:
        return 3 * self.steps // 4 if self.warm_up is None else self.warm_up

    @model_validator(mode="after")
    def _warm_up_fits(self) -> Self:
        if self.warm_up_steps > self.steps:
            raise ValueError(f"has a warm_up longer than its {self.steps} steps. Shorten it.")
        return self


class Pgd(PlugAndPlay):
    name: Literal["pgd"] = "pgd"
    step: Annotated[float, Field(ge=1e-4, le=100)] = 0.97
    """In units of 1/‖AᴴWA‖."""


class Admm(PlugAndPlay):
    name: Literal["admm"] = "admm"
    rho: Annotated[float, Field(ge=1e-4, le=1e4)] = 1.03
    """In units of ‖AᴴWA‖."""
    cg_steps: CgSteps = 3


class Diffusion(Learned):
    name: Literal["diffusion"] = "diffusion"
    sampler: Sampler = "edge-aware"
    samples: Samples = 24
    steps: Steps = 12
    cg_steps: CgSteps = 3

    @model_validator(mode="before")
    @classmethod
    def _sampler_s_defaults(cls, table: Any) -> Any:
        own = {"edge-aware": {"cg_steps": 5}, "dps": {"steps": 100}}
        return own.get(str(table.get("sampler", "edge-aware")), {}) | table

    @model_validator(mode="after")
    def _dps_is_checked(self) -> Self:
        if self.sampler == "dps" and self.precision != "float32":
            raise ValueError(
                f"has DPS in {self.precision}, and no probe checks a model's derivative in that "
                "precision. Remove `precision`, or choose another sampler."
            )
        return self


Method = Direct | TotalVariation | Pgd | Admm | Diffusion
