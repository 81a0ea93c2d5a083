"""The scans of a calibration: simulated from images, undersampled, or paired with their truth."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.images.opening import Images, open_images
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.batch.inputs import open_scan
from proxedge.workflows.batch.simulating import simulate_source
from proxedge.workflows.site.archive import Entry
from proxedge.workflows.site.undersampling import helix_at_lower_dose, undersampled

_BY_SLICE = ("data", "truth", "labels", "flats", "darks", "maps", "variances")


def is_simulated(entry: Entry) -> bool:
    return not entry.is_scan and entry.truth is None


def scan_of(entry: Entry, protocol: Protocol, seed: int, lesions: Sequence[float] = ()) -> Scan:
    """With the entry's slices alone, and their truth."""
    with warnings.catch_warnings(action="ignore"):  # its notes were shown when it was checked
        if is_simulated(entry) and protocol.scanner.rebins:  # a slice needs its neighbours
            whole = simulate_source(open_images(entry.item), protocol, seed, lesions)
            scan = _some_slices(whole, entry, protocol)
        elif is_simulated(entry):
            scan = simulate_source(
                some_images(open_images(entry.item), entry), protocol, seed, lesions
            )
        else:
            scan = _measured(entry, protocol, seed)
    notes = {**scan.notes, "for_calibration": True}
    if len(entry.slices) < entry.length:
        notes["slices_taken"] = {"of": entry.length, "indices": list(entry.slices)}
        if entry.sought:
            notes["slices_taken"]["tissues"] = list(entry.sought)
    if entry.only_tissue:
        notes["only_tissue"] = entry.only_tissue
    return replace(scan, subject=entry.subject, notes=notes)


def some_images(images: Images, entry: Entry) -> Images:
    """Part of a volume has no use for the patient's name and place, so those are dropped."""
    if len(entry.slices) == entry.length:
        return images
    sizes, count = images.pixel_mm, len(images.values)
    slices = [at * count // entry.length for at in entry.slices]  # a helix has its own
    return replace(
        images,
        values=_held(images.values, slices),
        labels=images.labels and _held(images.labels, slices),
        pixel_mm=None if sizes is None else np.resize(sizes, count)[slices],
        source=None,
    )


def _held(stack: Stack, slices: Sequence[int]) -> Stack:
    """A few slices, in the order given, are read once and then kept."""
    ordered = sorted(set(slices))
    if 4 * len(slices) > len(stack) > 64 and list(slices) == ordered:
        return stack.only(ordered)
    return Stack.of(np.asarray(stack.only(ordered))[np.searchsorted(ordered, slices)])


def _some_slices(scan: Scan, entry: Entry, protocol: Protocol) -> Scan:
    scan = protocol.scanner.sliced(scan, protocol.image)
    if len(entry.slices) == entry.length:
        return scan
    stacks = {name: _held(x, entry.slices) for name in _BY_SLICE if (x := getattr(scan, name))}
    return replace(scan, source=None, **stacks)  # type: ignore[arg-type]


def _measured(entry: Entry, protocol: Protocol, seed: int) -> Scan:
    whole = open_scan(entry.item, protocol)
    sliced = partial(_some_slices, entry=entry, protocol=protocol)
    if whole.helix and entry.truth is None and whole.truth is None:
        return helix_at_lower_dose(whole, protocol, seed, sliced)
    scan = sliced(whole)
    if entry.truth is None:
        return undersampled(scan, protocol, seed) if scan.truth is None else scan
    full = open_images(entry.truth)
    grid = protocol.open(scan).geometry.grid
    if full.values.shape[1:] != grid.shape or full.taken_as(grid.units).units != grid.units:
        raise ProxedgeError(
            f"{entry.truth} has slices of {full.values.shape[1:]} in '{full.units}', and the "
            f"protocol gives {grid.shape} in '{grid.units}'. Give the truth on the protocol's grid."
        )
    truth = _held(full.values, entry.truth_slices)
    return replace(scan, truth=truth, notes={**scan.notes, "paired": "with a full-dose series"})
