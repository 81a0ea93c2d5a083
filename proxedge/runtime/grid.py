"""Where an image's values lie: as a protocol's `[image]` table asks, and as that is resolved."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from proxedge.errors import ProxedgeError
from proxedge.runtime.settings import Length, Settings
from proxedge.runtime.units import Units

MAX_SIDE = 2048
VOLUME_KEYS = ("slices", "slice_mm", "centre_mm")

Side = Annotated[int, Field(ge=4, le=MAX_SIDE)]


@dataclass(frozen=True)
class Grid:
    """The unit that is solved for. Results are stored slice by slice, whatever it is."""

    sides: tuple[int, ...]
    """Rows and columns, after the number of slices if it is a volume."""
    spacing_mm: tuple[float, ...] | None
    units: Units
    channels: Literal[1, 3] = 1
    centre_mm: float | None = None
    """The height of a volume's middle, if that is not 0."""
    thickness_mm: float | None = None
    """That of a single slice, where the protocol chooses it."""

    @property
    def slices(self) -> int | None:
        return self.sides[0] if len(self.sides) == 3 else None

    @property
    def slice_mm(self) -> float | None:
        return self.spacing_mm[0] if self.slices and self.spacing_mm else None

    @property
    def size(self) -> tuple[int, int]:
        """The rows and columns of a slice."""
        return self.sides[-2], self.sides[-1]

    @property
    def pixel_mm(self) -> float | None:
        return self.spacing_mm[-1] if self.spacing_mm else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its array. Only colour has an axis of channels."""
        return (3, *self.sides) if self.channels == 3 else self.sides

    @property
    def slice_shape(self) -> tuple[int, ...]:
        return (3, *self.size) if self.channels == 3 else self.size

    @property
    def table(self) -> "ImageTable":
        channels = self.channels if self.channels == 3 else None
        stacked = {key: getattr(self, key) for key in VOLUME_KEYS if self.slices}
        stacked |= {"slice_mm": self.thickness_mm} if self.thickness_mm else {}
        return ImageTable(
            size=self.size, pixel_mm=self.pixel_mm, units=self.units, channels=channels, **stacked
        )


class ImageTable(Settings):
    """What is left out here is taken from the scan."""

    size: tuple[Side, Side] | None = None
    pixel_mm: Length | None = None
    units: Units | None = None
    channels: Literal[1, 3] | None = None
    slices: Annotated[int, Field(ge=1, le=4 * MAX_SIDE)] | None = None
    slice_mm: Length | None = None
    centre_mm: Annotated[float, Field(ge=-1e7, le=1e7)] | None = None
    fit: Literal["scale", "crop"] | None = None
    """How `simulate` puts an image on the grid: by default "crop" if the image states its pixel
    size, and else "scale". A scan states it, and no fingerprint holds it."""

    @field_validator("size", mode="before")
    @classmethod
    def _square(cls, size: Any) -> Any:
        return size if size is None or isinstance(size, list | tuple) else (size, size)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid().shape

    def grid(self, usual_units: Units = "image") -> Grid:
        if self.size is None:
            raise ProxedgeError("The protocol gives no size. Add `size` under [image].")
        spacing = None if self.pixel_mm is None else (self.pixel_mm, self.pixel_mm)
        return Grid(self.size, spacing, self.units or usual_units, self.channels or 1)
