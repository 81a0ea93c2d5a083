"""What every table of a protocol has in common."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, model_validator

Seed = Annotated[int, Field(ge=0)]
Length = Annotated[float, Field(ge=1e-7, le=1e7)]


def nearest(word: str, known: list[str]) -> str:
    """The remedy for a word that is not one of `known`."""
    close = difflib.get_close_matches(word.lower(), known, 1, 0.5)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from {', '.join(known)}."


def choices_of(annotation: Any) -> list[str]:
    """The words that a type allows."""
    parts = get_args(annotation)
    if get_origin(annotation) is Literal:
        return [part for part in parts if isinstance(part, str)]
    return [word for part in parts for word in choices_of(part)]


def spelt(value: Any, choices: Iterable[str]) -> Any:
    """The choice that a word means, in any letter case. Any other value stays as it is."""
    if not isinstance(value, str):
        return value
    return next((word for word in choices if word.lower() == value.lower()), value)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    revision: ClassVar[int] = 1
    """Raised when a wrong result is corrected, so that no calibration of it matches any more."""
    misplaced: ClassVar[Mapping[str, str]] = {}
    """Keys that belong to another kind of table, each with its remedy."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        for key, value in table.items() if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                remedy = cls.misplaced.get(key) or nearest(key, list(cls.model_fields))
                raise ValueError(f"has no key '{key}'. {remedy}")
            if isinstance(value, bool) and "bool" not in str(cls.model_fields[key].annotation):
                raise ValueError(
                    f"{key} is {str(value).lower()}, but this key does not take true or false. "
                    "Give it a value."
                )
        if not isinstance(table, dict):
            return table
        fields = cls.model_fields
        return {key: spelt(x, choices_of(fields[key].annotation)) for key, x in table.items()}

    def replace(self, **changes: Any) -> Self:
        """A copy with these values, which are validated."""
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return self.model_validate(given | changes)

    def gives(self, key: str) -> bool:
        return key in self.model_fields_set and getattr(self, key) is not None

    def described(self) -> dict[str, Any]:
        """This table's part of a fingerprint. A key that is added later must default to `None`."""
        table = self.model_dump(mode="json", exclude_none=True)
        return table if self.revision == 1 else table | {"revision": self.revision}
