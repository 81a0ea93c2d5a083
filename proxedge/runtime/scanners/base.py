"""What every kind of scanner provides.

A `Scanner` is a protocol's table, in which values may be missing. Opening a scan with it gives an
`Acquisition`, whose `Geometry` has them all.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import NonNegativeFloat

from proxedge.errors import ProxedgeError
from proxedge.runtime.grid import VOLUME_KEYS, Grid, ImageTable
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.ramp import Filter
from proxedge.runtime.records import Measured
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Block, Scan
from proxedge.runtime.settings import Settings
from proxedge.runtime.stack import Stack
from proxedge.runtime.streams import white_noise
from proxedge.runtime.tuning import Tuning
from proxedge.runtime.units import Scale


class Scanner(Settings):
    kind: str
    noise_std: NonNegativeFloat | None = None
    """Without it, `simulate` adds no noise and `reconstruct` estimates it for each slice."""

    data_key: ClassVar[str] = "measurements"
    colour: ClassVar[bool] = False
    any_pixel: ClassVar[bool] = False
    """Whether scans of every pixel size share a fingerprint, and each keeps its own size."""
    volumetric: ClassVar[bool] = False
    """Whether its data mix the slices, so that a whole volume is solved for."""
    physics: ClassVar[tuple[str, ...]] = ("noise_std",)
    """The keys that shape a simulated scan, but that a protocol may assume otherwise."""

    @abstractmethod
    def geometry(self, image: ImageTable) -> Geometry:
        """The geometry that these two tables give by themselves."""

    @abstractmethod
    def open(self, scan: Scan, image: ImageTable) -> Acquisition:
        """Correct the raw data, and take from the scan what the tables leave out."""

    def check_size(self, scan: Scan, image: ImageTable, runs: int) -> None:
        """From the scan's header, refuse what so many iterative runs of it could not hold."""

    def filled_from(self, stated: Mapping[str, Any]) -> Self:
        """This table with what a scan states. Where both give a value, they must agree."""
        stated = {key: value for key, value in stated.items() if key in type(self).model_fields}
        for key, value in stated.items():
            given = getattr(self, key)
            if self.gives(key) and not _same(given, value):
                raise ProxedgeError(
                    f"The protocol has {key} = {_short(given)}, but the scan has {_short(value)}. "
                    f"Correct the protocol, or leave {key} out of it."
                )
        return self.replace(**{k: v for k, v in stated.items() if not self.gives(k)})

    def image_for(self, image: ImageTable, scan: Scan | None = None) -> ImageTable:
        """The table with what the scan suggests, where it gives nothing itself."""
        suggested = scan.image if scan else {}
        image = ImageTable.model_validate({**suggested, **image.model_dump(exclude_none=True)})
        if self.any_pixel and "pixel_mm" in suggested:
            image = image.replace(pixel_mm=suggested["pixel_mm"])
        if not self.volumetric and (keys := [key for key in VOLUME_KEYS if image.gives(key)]):
            raise ProxedgeError(
                f"{keys[0]} under [image] describes a cone beam's volume, and a {self.kind} scan "
                'has its own slices. Leave it out, or set kind = "ct-cone".'
            )
        if image.channels == 3 and not self.colour:
            raise ProxedgeError(
                f"A {self.kind} scanner takes grey images, and these are in colour. Convert "
                "them, and leave channels out of the protocol."
            )
        return image


@dataclass(frozen=True, eq=False)
class Geometry(ABC):
    """How images on a grid become data, and how noisy those are."""

    scanner: Scanner
    """The table with every value filled in, which goes into the fingerprint."""
    grid: Grid
    tuning: Tuning

    @abstractmethod
    def new_operator(self) -> Operator: ...

    @cached_property
    def operator(self) -> Operator:
        return self.new_operator()

    def direct_operator(self, filter: Filter) -> Operator:
        """The operator whose `direct` uses this filter, where the scanner has one."""
        return self.operator

    @property
    def scale(self) -> Scale:
        """The map from what the operator acts on to the image's physical units."""
        return Scale(0.0, 1.0)

    @property
    def sampling(self) -> float:
        """The share of the image's spectrum that the views cover. 1 if it has no views."""
        return 1.0

    @property
    def arc_deg(self) -> float | None:
        """The directions, up to 180°, from which the image is seen."""
        return None

    def for_slices(self, scan: Scan) -> Scan:
        """An opened scan with each slice's arrays as the one entry that `block` takes."""
        return scan

    def block(self, index: int, entry: np.ndarray) -> Block:
        """The block of one slice whose arrays come with no scan."""
        return Block(range(index, index + 1), entry)

    def noise_level(self, data: np.ndarray) -> float:
        """The standard deviation of the noise in one slice's data."""
        stated = self.scanner.noise_std
        return self.estimated_noise(data) if stated is None else stated

    def measured(self, data: np.ndarray) -> Measured:
        """What one slice's data show of their noise. Magnitudes have no scale but their own."""
        noise = self.estimated_noise(data)
        if noise and self.grid.units == "magnitude":
            noise /= float(np.linalg.norm(data)) / data.size**0.5
        return {"noise": noise}

    def estimated_noise(self, data: np.ndarray) -> float:
        # Fourth differences keep white noise, times √70, and little of a smooth signal. Exact
        # zeros were not measured.
        rough = np.abs(np.diff(data.real, 4))
        return float(np.median(rough[rough > 0])) / (0.6745 * 70**0.5) if rough.any() else 0.0

    def measure(self, images: np.ndarray) -> np.ndarray:
        """Noise-free data of physical images of any size, which fill the grid."""
        return self.operator.forward(self.operator.unknowns(resample(images, self.grid.size)))

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return data + np.float32(self.scanner.noise_std or 0) * white_noise(rng, data)

    @abstractmethod
    def simulated(self, scan: Scan) -> Scan:
        """A simulated scan with all that its file states of the scanner, such as a mask."""


@dataclass(frozen=True)
class Acquisition:
    geometry: Geometry
    scan: Scan
    """With its raw data corrected, and notes of what was done."""
    beside: Mapping[str, Stack] = field(default_factory=dict)
    """What each block's own operator is made from, such as coil maps."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of its result, with the slices first."""
        grid = self.geometry.grid
        return grid.slices or len(self.scan.data), *grid.slice_shape

    def blocks(self) -> Iterator[Block]:
        """They are read as they are asked for."""
        if slices := self.geometry.grid.slices:
            beside = {name: np.asarray(stack) for name, stack in self.beside.items()}
            yield Block(range(slices), np.asarray(self.scan.data), beside)
            return
        stacks = zip(self.scan.data, *self.beside.values(), strict=True)
        for index, (data, *others) in enumerate(stacks):
            yield Block(range(index, index + 1), data, dict(zip(self.beside, others, strict=True)))


def _same(given: Any, stated: Any) -> bool:
    if isinstance(given, str) or isinstance(stated, str):
        return bool(given == stated)
    return np.shape(given) == np.shape(stated) and np.allclose(given, stated, rtol=1e-4, atol=1e-9)


def _short(value: Any) -> str:
    return np.array2string(np.asarray(value), threshold=6, precision=5, separator=", ")
