"""One scan on its way to a result."""

import warnings
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from proxedge.calib import Calibration
from proxedge.errors import ProxedgeError
from proxedge.files.layers import knows_step, planes_of
from proxedge.files.native.results import Result
from proxedge.files.planes import even_step, spacing
from proxedge.runtime.estimates import Estimate, Request, Solver
from proxedge.runtime.grid import Grid
from proxedge.runtime.records import Record, Status, Verdict
from proxedge.runtime.scan import Block
from proxedge.runtime.scanners.base import Acquisition
from proxedge.runtime.slabs import Slab, slabs
from proxedge.workflows.certify import certify, whole_verdict

_ARRAYS = ("image", "lower", "upper", "raw_lower", "raw_upper", "direct", "misfit", "samples")
_MOST_PIXELS_APART = 5

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Job:
    acquisition: Acquisition
    solver: Solver
    record: Record
    """All but what the slices add."""
    calibration: Calibration | None
    request: Request
    in_slabs: bool
    start: np.ndarray | None = None

    def slices(self, wanted: Container[int] | None = None) -> Iterator[tuple[Arrays, Status]]:
        """Each slice's arrays, certified if there is a calibration, and its entry in the record."""

        def is_wanted(unit: Block | Slab) -> bool:
            return wanted is None or any(index in wanted for index in unit.slices)

        blocks = map(self._started, self.acquisition.blocks())
        units: Iterator[Block | Slab] = slabs(blocks) if self.in_slabs else blocks
        estimates = self.solver.estimates(filter(is_wanted, units), self.request)
        return (self._finished(one) for one in estimates if wanted is None or one.slice in wanted)

    def _started(self, block: Block) -> Block:
        if self.start is None:
            return block
        is_volume = self.acquisition.geometry.grid.slices is not None
        return replace(block, start=self.start if is_volume else self.start[block.slices[0]])

    def _finished(self, one: Estimate) -> tuple[Arrays, Status]:
        arrays = {name: x for name in _ARRAYS if (x := getattr(one, name, None)) is not None}
        if self.calibration is None:
            return arrays, one.record
        stacked: dict[str, Any] = {name: x[None] for name, x in arrays.items()}
        record = self._record_of([one.record])
        # Inserted lesions are listed by the whole scan's slices, and set no pixel's interval.
        record["notes"] = {key: x for key, x in record["notes"].items() if key != "lesions"}
        result = Result(**stacked, record=record)
        certified, verdict = certify(result, self.calibration)
        arrays = {name: x[0] for name in _ARRAYS if (x := getattr(certified, name)) is not None}
        return arrays, {**one.record, "calibration": verdict}

    def _record_of(self, entries: list[Status]) -> Record:
        """A run that was stopped or started by hand is not what its protocol describes."""
        record: Record = {**self.record, "slices": entries}
        if self.start is not None or any(entry["stop"] == "stopped" for entry in entries):
            record["origin"] = "unverified"
        return record

    def whole_record(self, entries: list[Status]) -> Record:
        """A result's record from its slices' entries."""
        verdicts: list[Verdict] = [x.pop("calibration") for x in entries if "calibration" in x]
        record = self._record_of(entries)
        if self.calibration is not None:
            record["calibration"] = whole_verdict(self.calibration, record, verdicts)
        return record

    def result(self) -> Result:
        """The whole of it, in memory."""
        scan = self.acquisition.scan
        arrays, entries = zip(*self.slices(), strict=True)
        stacked: dict[str, Any] = {name: np.stack([x[name] for x in arrays]) for name in arrays[0]}
        for name, stack in (("truth", scan.truth), ("labels", scan.labels)):
            stacked[name] = None if stack is None else np.asarray(stack)
        record, source = self.whole_record(list(entries)), dict(scan.source or {})
        return Result(**stacked, subject=scan.subject, record=record, source=source or None)


def check_images(acquisition: Acquisition) -> None:
    """Refuse a truth or labels that would not lie over the result."""
    scan, grid = acquisition.scan, acquisition.geometry.grid
    for name, stack in (("truth", scan.truth), ("labels", scan.labels)):
        if stack is not None and stack.shape[-2:] != grid.size:
            raise ProxedgeError(
                f"The scan's {name} is {stack.shape[-2:]}, and the protocol's size is "
                f"{grid.size}. Use the protocol that matches the scan."
            )
        if stack is not None and len(stack) != acquisition.shape[0]:
            raise ProxedgeError(
                f"The scan gives {acquisition.shape[0]} slice(s), and has {len(stack)} of "
                f"'{name}'. Save one for every slice, or correct slices under [image]."
            )
    if grid.slices and (scan.truth is not None or scan.labels is not None):
        _check_heights(grid, scan.image)
    stated = scan.image.get("pixel_mm")
    if not stated or not grid.pixel_mm or abs(grid.pixel_mm / stated - 1) < 1e-3:
        return
    # A sinogram can go onto any grid but for its truth. Other data only change their label.
    clash = f"The protocol has pixel_mm = {grid.pixel_mm:g}, but the scan has {stated:g}"
    if scan.key != "sinogram":
        warnings.warn(f"{clash}. Nothing is resampled. Leave pixel_mm out.", stacklevel=2)
    elif scan.truth is not None or scan.labels is not None:
        raise ProxedgeError(
            f"{clash}, so its truth would not lie over the image. Correct the protocol, or leave "
            "pixel_mm out of it."
        )


def _check_heights(grid: Grid, stated: Mapping[str, Any]) -> None:
    own = {"slice_mm": grid.slice_mm or 0, "centre_mm": grid.centre_mm or 0}
    theirs = {
        "slice_mm": stated.get("slice_mm", grid.slice_mm),
        "centre_mm": stated.get("centre_mm", 0),
    }
    for key, value in own.items():
        if not np.isclose(value, theirs[key], rtol=1e-3):
            raise ProxedgeError(
                f"The protocol has {key} = {value:g}, but the scan has {theirs[key]:g}, so its "
                f"truth would not lie over the image. Leave {key} out of the protocol."
            )


def check_adjacent(acquisition: Acquisition) -> None:
    """A prior across slices would blend ones that do not touch."""
    source, grid = dict(acquisition.scan.source or {}), acquisition.geometry.grid
    if not knows_step(source) or acquisition.shape[0] < 2:
        return
    planes = planes_of(acquisition.shape, {"pixel_mm": grid.pixel_mm}, source)
    if (step := even_step(planes)) is None:
        raise ProxedgeError(
            "planes = 3 needs adjacent slices, and these are not evenly spaced. Leave planes out."
        )
    if (apart := np.linalg.norm(step) / spacing(planes).max()) > _MOST_PIXELS_APART:
        warnings.warn(
            f"The slices are {apart:.0f} pixels apart, so planes = 3 may blur them. Compare with "
            "planes = 1.",
            stacklevel=2,
        )
