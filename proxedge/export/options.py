"""What the user declares about a model that is exported."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from proxedge.errors import ProxedgeError
from proxedge.runtime.grid import Side
from proxedge.runtime.settings import choices_of, spelt
from proxedge.runtime.units import Units

Prediction = Literal["noise", "v", "clean", "score", "edm", "edm-v"]

RANGES = ("network_range", "units", "value_range")
CONVENTION = ("prediction", "schedule", "sigma_range", "sigma_data", "time_scale", "vjp")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Options(BaseModel):
    """`proxedge.export_model` describes each. None means that the user did not say."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    weights: Path | None = None
    weights_key: str | None = None
    kind: Literal["lpn", "denoiser", "diffusion"] | None = None
    network_range: tuple[float, float] | None = None
    units: Units | None = None
    value_range: tuple[float, float] | None = None
    sigma: PositiveFloat | None = None
    channels: Literal[1, 3] | None = None
    tile: tuple[Side, Side] | None = None
    prediction: Prediction | None = None
    schedule: str | tuple[float, ...] | None = None
    sigma_range: tuple[NonNegativeFloat, PositiveFloat] | None = None
    sigma_data: PositiveFloat | None = None
    time_scale: PositiveFloat | None = None
    vjp: bool = False
    credit: str | None = None

    @field_validator("kind", "units", "prediction", mode="before")
    @classmethod
    def _in_any_case(cls, word: Any, info: ValidationInfo) -> Any:
        return spelt(word, choices_of(cls.model_fields[str(info.field_name)].annotation))

    @field_validator("tile", mode="before")
    @classmethod
    def _square(cls, tile: Any) -> Any:
        return (tile, tile) if isinstance(tile, int) else tile

    @field_validator("schedule", mode="before")
    @classmethod
    def _plain(cls, schedule: Any) -> Any:
        if isinstance(schedule, Path):
            return str(schedule)
        return schedule.tolist() if hasattr(schedule, "tolist") else schedule

    @field_validator("network_range", "value_range", "sigma_range")
    @classmethod
    def _rises(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and ends[0] >= ends[1]:
            raise ValueError("give the lower end first, then a higher one")
        return ends

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.units == "HU" and self.value_range is None:
            raise ValueError(
                "--units HU needs --value-range: the HU that the network saw as the two ends of "
                "its range, such as -1000 1000"
            )
        if self.value_range and self.units is None:
            raise ValueError("--value-range needs --units: HU for CT, or else image")
        if self.value_range and self.units == "magnitude":
            raise ValueError("magnitudes have no fixed scale, so leave out --value-range")
        return self

    @classmethod
    def of(cls, **given: Any) -> Self:
        try:
            return cls(**given)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            if first["loc"]:
                name = str(first["loc"][0])
                cause = f"{flag(name)} cannot be {given[name]!r}: {cause[0].lower()}{cause[1:]}"
            raise ProxedgeError(f"{cause}.") from error

    def allow(self, what: str, *names: str) -> None:
        """Refuse any other option, since it would be ignored."""
        for name, value in self:
            if value not in (None, False) and name not in (*names, "credit"):
                raise ProxedgeError(f"{flag(name)} does not apply to {what}. Leave it out.")

    def refuse_weights(self, source: Path) -> None:
        if self.weights or self.weights_key:
            raise ProxedgeError(f"{source} holds its own weights. Leave out --weights and its key.")

    def with_defaults(self, **defaults: Any) -> Self:
        """These options, with what the source itself states in place of those left out."""
        return self.of(
            **dict(self) | {n: x for n, x in defaults.items() if getattr(self, n) is None}
        )
