"""A few slices of each patient, read so that their noise can be compared with others'."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.images.matched_noise import Adjustment, traits
from proxedge.runtime.ct.images.own_noise import OwnNoise
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.records import Record
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.site.archive import Archive, Entry, refuse_all
from proxedge.workflows.site.drawing import USUAL_SLICES, by_subject, with_few_slices
from proxedge.workflows.site.equivalence import Traits
from proxedge.workflows.site.matched_scans import real_scan, routine_scan


@dataclass(frozen=True, eq=False)
class Patient:
    subject: str
    slices: list[tuple[np.ndarray, float]]
    """Each with its pixel size."""
    records: dict[str, Record]
    """For each series, by its name: what a verdict reads of how it was acquired."""

    @cached_property
    def _noises(self) -> list[OwnNoise]:
        return [OwnNoise.of(*one) for one in self.slices]

    def traits(self) -> Traits:
        """The median over its slices. It is empty if none has enough tissue."""
        each = [found for one in self.slices if (found := traits(*one))]
        return {name: float(np.median([x[name] for x in each])) for name in next(iter(each), ())}

    def lowered(self, adjustment: Adjustment, seed: int) -> "Patient":
        slices = [
            (adjustment.lowered(hu, pixel_mm, own, seed), pixel_mm)
            for (hu, pixel_mm), own in zip(self.slices, self._noises, strict=True)
        ]
        return replace(self, slices=slices)


def patients_of(
    entries: Iterable[Entry], protocol: Protocol, seed: int, *, are_real: bool
) -> Iterator[Patient]:
    """One at a time. Every series that cannot be read is refused at the end, in one message."""
    few, faults = with_few_slices(Archive(list(entries), []), USUAL_SLICES, seed), []
    for subject, own in progress(list(by_subject(few.entries).items()), "Matching", "patients"):
        patient = Patient(subject, [], {})
        for entry in own:
            try:
                slices, record = _read(entry, protocol, seed, is_real=are_real)
            except ProxedgeError as error:
                faults.append(
                    str(error) if str(entry.item) in str(error) else f"{entry.item}: {error}"
                )
                continue
            patient.slices.extend(slices)
            patient.records[str(entry.item)] = record
        yield patient
    refuse_all(faults)


def _read(
    entry: Entry, protocol: Protocol, seed: int, *, is_real: bool
) -> tuple[list[tuple[np.ndarray, float]], Record]:
    scan = real_scan(entry, protocol) if is_real else routine_scan(entry, protocol, seed)
    geometry, images = protocol.open(scan).geometry, np.asarray(scan.data, np.float32)
    if not (pixel_mm := geometry.grid.pixel_mm):
        raise ProxedgeError("It states no pixel size, which --match needs. Leave it out.")
    record: Record = {
        "origin": "measured",
        "pixel_mm": pixel_mm,
        "notes": dict(scan.notes),
        "slices": [{"measured": geometry.measured(one)} for one in images],
    }
    return [(one, pixel_mm) for one in images], record
