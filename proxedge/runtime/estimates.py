"""What a caller may ask of a run, and what it gets back."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from proxedge.errors import CancelledError
from proxedge.runtime.records import Status
from proxedge.runtime.resuming import Store


@dataclass(frozen=True)
class Progress:
    """The state of a run, which a callback gets after each step.

    `slice` and `sample` count from 0. `step` is the number of steps taken so far.
    """

    slice: int
    sample: int
    step: int
    steps: int
    """The most that will be taken."""
    image: np.ndarray
    """In physical units. A sampler's still holds its noise. For a volume or a slab it has all the
    slices, from `slice` on."""


Callback = Callable[[Progress], bool | None]
"""It returns `True` to stop that slice or sample where it is. Calls never overlap."""


@dataclass(frozen=True)
class Request:
    seed: int = 0
    keep_samples: bool = False
    callback: Callback | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    store: Store | None = None
    """Where the run of a volume or a slab is saved now and then."""
    worked: Callable[[float], object] | None = None
    """Told, after each step of a volume or a slab, how many slices' worth of work that was."""
    lock: AbstractContextManager = field(default_factory=threading.Lock)
    """Held while the caller's functions run."""

    def refuse_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError("The run was cancelled.")


@dataclass(frozen=True)
class Estimate:
    """One slice, in the image's physical units. After sampling, `image` is the samples' mean."""

    image: np.ndarray
    record: Status
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    unknowns: np.ndarray | None = None
    """What an iterative method solved for."""
    direct: np.ndarray | None = None
    """After an iterative method, the direct reconstruction to set beside it."""
    samples: np.ndarray | None = None
    misfit: np.ndarray | None = None
    """After a single run, its residual, weighted and back-projected, in the image's units."""
    refinement: np.ndarray | None = None
    """What a refiner's rounds would add to the unknowns, and the two sides. Finishing takes it."""
    slice: int = 0
    """Its place in the scan."""

    def part(self, index: int) -> "Estimate":
        """One slice of a volume's estimate."""
        arrays: dict[str, Any] = {
            name: x[:, index] if name in ("samples", "refinement") else x[index]
            for name, x in vars(self).items()
            if isinstance(x, np.ndarray)
        }
        return replace(self, **arrays, record=self.record.copy())

    def each_slice(self, slices: range, *, is_volume: bool) -> list["Estimate"]:
        if not is_volume:
            return [replace(self, slice=slices.start)]
        volume = replace(self, unknowns=None)  # those have margins, and so other slices
        return [replace(volume.part(at), slice=index) for at, index in enumerate(slices)]
