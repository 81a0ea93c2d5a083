"""One scan on its way to a result."""

import warnings
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from proxedge import calib
from proxedge.calib import Calibration, Case
from proxedge.errors import ProxedgeError
from proxedge.files.layers import knows_step, planes_of
from proxedge.files.native.checksums import with_checksum
from proxedge.files.native.results import Result
from proxedge.files.planes import even_step, spacing
from proxedge.runtime.estimates import Estimate, Request, Solver
from proxedge.runtime.grid import Grid
from proxedge.runtime.records import Record, Status
from proxedge.runtime.scan import Block
from proxedge.runtime.scanners.base import Acquisition
from proxedge.runtime.slabs import Slab, slabs
from proxedge.workflows.verdict.judging import judge

_ARRAYS = ("image", "lower", "upper", "direct", "misfit", "samples")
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
        if self.calibration is not None:
            case = _raw_case(arrays, one.record)
            (lower,), (upper,) = calib.apply(self.calibration, case)
            arrays |= {"lower": lower, "upper": upper}
            arrays |= {"raw_lower": case.lower[0], "raw_upper": case.upper[0]}
        return arrays, one.record

    def whole_record(self, entries: list[Status], stacks: Mapping[str, Any]) -> Record:
        """A result's record, from its slices' entries and its arrays."""
        record: Record = {**self.record, "slices": entries, "checksum": ""}
        # A run that was stopped or started by hand is not what its protocol describes.
        if self.start is not None or any(entry["stop"] == "stopped" for entry in entries):
            record["origin"] = "unverified"
        if self.calibration is not None:
            names = ("image", "raw_lower", "raw_upper")
            slices = zip(*(stacks[name] for name in names), strict=True)
            cases = map(_raw_case, (dict(zip(names, x, strict=True)) for x in slices), entries)
            record["calibration"] = judge(self.calibration, record, cases)
        return with_checksum(record, stacks)

    def result(self) -> Result:
        """The whole of it, in memory."""
        scan = self.acquisition.scan
        arrays, entries = zip(*self.slices(), strict=True)
        stacked: dict[str, Any] = {name: np.stack([x[name] for x in arrays]) for name in arrays[0]}
        record = self.whole_record(list(entries), stacked)
        for name, stack in (("truth", scan.truth), ("labels", scan.labels)):
            stacked[name] = None if stack is None else np.asarray(stack)
        source = dict(scan.source or {})
        return Result(**stacked, subject=scan.subject, record=record, source=source or None)


def _raw_case(arrays: Arrays, entry: Status) -> Case:
    """One slice's intervals before any calibration. Without any, both ends are its image."""
    batch = {name: x[None] for name, x in arrays.items()}
    image, residual = batch["image"], entry.get("data_residual")
    return Case(
        batch.get("raw_lower", batch.get("lower", image)),
        batch.get("raw_upper", batch.get("upper", image)),
        image=image,
        residual=None if residual is None else np.array([residual]),
        direct=batch.get("direct") if "misfit" in batch else None,
        misfit=batch.get("misfit"),
    )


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
