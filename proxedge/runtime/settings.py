"""What every table of a protocol has in common, and its `[image]` table."""

import difflib
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from proxedge.errors import ProxedgeError
from proxedge.runtime.units import Units

MAX_SIDE = 2048

Side = Annotated[int, Field(ge=4, le=MAX_SIDE)]
Seed = Annotated[int, Field(ge=0)]
Length = Annotated[float, Field(ge=1e-7, le=1e7)]


def nearest(word: str, known: list[str]) -> str:
    """The remedy for a word that is not one of `known`."""
    close = difflib.get_close_matches(word.lower(), known, 1, 0.5)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from {', '.join(known)}."


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        for key, value in table.items() if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"has no key '{key}'. {nearest(key, list(cls.model_fields))}")
            if isinstance(value, bool) and "bool" not in str(cls.model_fields[key].annotation):
                raise ValueError(f"{key} is {str(value).lower()}. Give it a value.")
        return table

    def replace(self, **changes: Any) -> Self:
        """A copy with these values, which are validated."""
        return self.model_validate(dict(self) | changes)


class Grid(Settings):
    """What is left out here is taken from the scan."""

    size: tuple[Side, Side] | None = None
    pixel_mm: Length | None = None
    units: Units | None = None
    channels: Literal[1, 3] | None = None
    """3 for colour. A resolved protocol leaves it out for grey."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one slice: (rows, columns), or (3, rows, columns)."""
        if self.size is None:
            raise ProxedgeError("The protocol gives no size. Add `size` under [image].")
        return (3, *self.size) if self.channels == 3 else self.size

    @field_validator("size", mode="before")
    @classmethod
    def _square(cls, size: Any) -> Any:
        return size if size is None or isinstance(size, list | tuple) else (size, size)
