"""A scanner once all its values are known: how images become data, and how noisy those are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.projectors.ramp import Filter
from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.grid import Grid
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.problem import Noise, Problem, robust_std
from proxedge.runtime.records import Measured
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Block, Scan
from proxedge.runtime.stack import Stack
from proxedge.runtime.streams import white_noise
from proxedge.runtime.tuning import Tuning
from proxedge.runtime.units import Scale

if TYPE_CHECKING:
    from proxedge.runtime.estimates import Request
    from proxedge.runtime.scanner import Scanner


@dataclass(frozen=True, eq=False)
class Geometry(ABC):
    """A new one needs only `new_operator` and `simulated`, if all slices share their operator."""

    scanner: Scanner
    """The table with every value filled in, which goes into the fingerprint."""
    grid: Grid
    tuning: Tuning
    direct_filter: Filter | None = field(default=None, kw_only=True)
    """Set if only the direct image is wanted, which needs no weights, coil maps or margins."""

    def for_direct(self, filter: Filter = "hann") -> Self:
        return replace(self, direct_filter=filter)

    # Reconstruction

    @abstractmethod
    def new_operator(self) -> Operator: ...

    @cached_property
    def operator(self) -> Operator:
        """That of a typical slice. Its norm bounds every slice's."""
        return self.new_operator()

    def operator_for(self, **inputs: Array) -> Operator:
        """The operator of a problem's `inputs`, which may be stacked for a batch, or traced."""
        return self.operator

    @property
    def input_size(self) -> int:
        """How many values those inputs have."""
        return 0

    @property
    def rows_used(self) -> range | None:
        """Those of the scan's first axis that are read, where that may be only some of them."""
        return None

    def volume_blocks(self, acquisition: Acquisition) -> Iterator[Block]:
        """The parts in which a volume is solved for. As a rule there is one."""
        references = {name: np.asarray(stack) for name, stack in acquisition.references.items()}
        data = np.asarray(acquisition.scan.data)
        yield Block(range(acquisition.shape[0]), data, references, acquisition.start)

    def problem_of(self, block: Block, request: Request) -> Problem:
        """That of a block. One that takes long to pose tells the `request` of its progress."""
        data = np.asarray(block.data)
        data = data.astype(np.complex64 if np.iscomplexobj(data) else np.float32, copy=False)
        if not np.isfinite(data).all():
            raise ProxedgeError("A slice's data are not all finite. Correct the scan.")
        return self.problem(data, **block.references)

    def problem(self, data: np.ndarray, **references: np.ndarray) -> Problem:
        """The problem that one block's data pose, with the reference scans that go with them."""
        std = 0.0 if self.direct_filter else self.noise_level(data)
        return Problem(self, data, Noise(std, std))

    def to_image(self, unknowns: np.ndarray) -> np.ndarray:
        """The images on the protocol's grid, from what was solved for."""
        return unknowns

    def to_unknowns(self, images: np.ndarray) -> np.ndarray:
        return images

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

    # Noise

    def noise_level(self, data: np.ndarray) -> float:
        """The standard deviation of the noise in one slice's data, as stated or else estimated."""
        stated = self.scanner.noise_std
        return self.estimated_noise(data) if stated is None else stated

    def estimated_noise(self, data: np.ndarray) -> float:
        # Fourth differences keep white noise, times √70, and little of a smooth signal.
        return robust_std(np.diff(data.real, 4)) / 70**0.5

    def measured(self, data: np.ndarray) -> Measured:
        """What one slice's data show of their noise. Magnitudes have no scale but their own."""
        noise = self.estimated_noise(data)
        if noise and self.grid.units == "magnitude":
            noise /= float(np.linalg.norm(data)) / data.size**0.5
        return {"noise": noise}

    # Simulation

    def project(self, images: np.ndarray) -> np.ndarray:
        """Noise-free data of physical images of any size, which fill the grid."""
        return self.operator.forward(self.to_unknowns(resample(images, self.grid.size)))

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return data + np.float32(self.scanner.noise_std or 0) * white_noise(rng, data)

    @abstractmethod
    def simulated(self, scan: Scan) -> Scan:
        """A simulated scan with all that its file states of the scanner, such as a mask."""


@dataclass(frozen=True)
class Acquisition:
    """A scan that a protocol has opened."""

    geometry: Geometry
    scan: Scan
    """With its raw data corrected, and notes of what was done."""
    references: Mapping[str, Stack] = field(default_factory=dict)
    """What goes with each slice's data, such as a flat field or coil maps."""
    start: np.ndarray | None = None
    """The images to start from, in physical units, if not the direct ones."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of its result, with the slices first."""
        grid = self.geometry.grid
        return grid.slices or len(self.scan.data), *grid.slice_shape

    def blocks(self) -> Iterator[Block]:
        """A volume's, or else one for each slice. They are read as they are asked for."""
        if self.geometry.grid.slices:
            yield from self.geometry.volume_blocks(self)
            return
        stacks = zip(self.scan.data, *self.references.values(), strict=True)
        for index, (data, *others) in enumerate(stacks):
            references = dict(zip(self.references, others, strict=True))
            start = None if self.start is None else self.start[index]
            yield Block(range(index, index + 1), data, references, start)
