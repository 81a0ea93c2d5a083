"""One scan on its way to a result."""

import warnings
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from proxedge.calib import Calibration
from proxedge.errors import ProxedgeError
from proxedge.files.native.results import Result
from proxedge.runtime.estimates import Estimate, Request, Solver
from proxedge.runtime.records import Record, Status, Verdict
from proxedge.runtime.scanners.base import Acquisition
from proxedge.workflows.certify import certify, whole_verdict

_ARRAYS = ("image", "lower", "upper", "raw_lower", "raw_upper", "direct", "misfit", "samples")

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Job:
    acquisition: Acquisition
    solver: Solver
    record: Record
    """All but what the slices add."""
    calibration: Calibration | None
    request: Request
    start: np.ndarray | None = None

    def slices(self, wanted: Container[int] | None = None) -> Iterator[tuple[Arrays, Status]]:
        """Each slice's arrays, certified if there is a calibration, and its entry in the record."""
        blocks = (
            block if self.start is None else replace(block, start=self.start[block.slices[0]])
            for block in self.acquisition.blocks()
            if wanted is None or block.slices[0] in wanted
        )
        return map(self._finished, self.solver.estimates(blocks, self.request))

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
