"""What a calibration takes from a site's archive, decided from headers alone."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.classify import kind_of
from proxedge.files.images.opening import open_images
from proxedge.files.planes import heights
from proxedge.files.raw.layouts import ScanInFile
from proxedge.files.volumes import Input, stem_of
from proxedge.runtime.protocol import Protocol
from proxedge.workflows.batch.inputs import open_scan, scan_inputs
from proxedge.workflows.batch.listing import Listed, list_images
from proxedge.workflows.batch.simulating import simulate_source

_MOST_LISTED = 200


@dataclass(frozen=True)
class Entry:
    """One series or file."""

    item: Input
    subject: str
    length: int
    slices: tuple[int, ...]
    """Those that are used."""
    labelled: bool
    is_scan: bool = False
    description: str = ""
    positions_mm: tuple[float, ...] | None = None
    truth: Input | None = None
    """With measured low-dose data, the full-dose series."""
    truth_slices: tuple[int, ...] = ()
    """Its slice for each of `slices`."""
    sought: tuple[str, ...] = ()
    """The tissues for which its subject was searched, where its drawn slices lack them."""
    only_tissue: str | None = None
    """If it is a slice that was found so: the tissue for which alone it counts."""


@dataclass(frozen=True)
class Archive:
    entries: list[Entry]
    passed_over: list[tuple[Input, str]]
    """Each with the reason."""

    @property
    def subjects(self) -> int:
        return len({entry.subject for entry in self.entries})


def refuse_all(faults: Sequence[str], remedy: str = "") -> None:
    """Every fault in one message, so that one round of tidying is enough."""
    if len(faults) == 1:
        raise ProxedgeError(f"{faults[0]} {remedy}".strip())
    if faults:
        more = [f"and {len(faults) - _MOST_LISTED} more."] if len(faults) > _MOST_LISTED else []
        heading = f"{len(faults)} inputs cannot be used. {remedy}".strip()
        raise ProxedgeError("\n  ".join([heading, *faults[:_MOST_LISTED], *more]))


def read_archive(
    inputs: Sequence[Path], protocol: Protocol, series: str | None, work: Path, *, unnamed: bool
) -> Archive:
    """With `unnamed`, an input that names no subject is one of its own."""
    with warnings.catch_warnings(action="ignore"):  # the archive lists what is passed over
        found = scan_inputs(inputs, protocol, work)
    if (kind := kind_of(found[0])) == "result":
        raise ProxedgeError(f"{found[0]} is a result already. Leave --protocol out.")
    if kind == "scan" and series is not None:
        raise ProxedgeError("--series picks DICOM series, and these are raw scans. Leave it out.")
    archive, faults = (
        _scans(found, protocol) if kind == "scan" else _images(inputs, protocol, series, work)
    )
    if not unnamed and (nameless := [x.item for x in archive.entries if not x.subject]):
        others = f", like {len(nameless) - 1} more" if len(nameless) > 1 else ""
        faults.append(
            f"{nameless[0]} names no subject{others}, and the guarantee counts subjects. Save one "
            "with each input, or pass --one-subject-per-file if no two inputs share one."
        )
    refuse_all(faults)
    named = [replace(x, subject=x.subject or _name_of(x.item)) for x in archive.entries]
    return replace(archive, entries=named)


def _name_of(item: Input) -> str:
    """The scans in one file are one subject's."""
    return stem_of(item.files[0] if isinstance(item, ScanInFile) else item)


def _scans(files: Sequence[Input], protocol: Protocol) -> tuple[Archive, list[str]]:
    entries, faults = [], []
    for file in files:
        try:
            scan = protocol.scanner.sliced(open_scan(file, protocol), protocol.image)
        except ProxedgeError as error:
            faults.append(str(error))
            continue
        length, labelled = len(scan.data), scan.labels is not None
        whole = Entry(file, scan.subject or "", length, (*range(length),), labelled, True)
        planes = (scan.source or {}).get("planes") if protocol.scanner.rebins else None
        entries.append(replace(whole, positions_mm=planes and tuple(heights(np.array(planes)))))
    return Archive(entries, []), faults


def _images(
    inputs: Sequence[Path], protocol: Protocol, series: str | None, work: Path
) -> tuple[Archive, list[str]]:
    listing = list_images(inputs, series, work)
    if not listing.used and not listing.faulty:
        reasons = ", ".join(sorted({reason for _, reason in listing.passed_over})[:12])
        raise ProxedgeError(f"No input is left to use ({reasons}). Check --series and the paths.")
    entries, faults = [], [message for _, message in listing.faulty]
    for x in listing.used:
        try:
            length = _helix_slices(x.item, protocol) if protocol.scanner.rebins else x.shape[0]
        except ProxedgeError as error:
            faults.append(f"{x.item}: {error}")
            continue
        whole = Entry(x.item, x.subject, length, tuple(range(length)), x.labelled)
        entries.append(replace(whole, description=x.description, positions_mm=x.positions_mm))
    faults += _misfits(listing.used, protocol)
    return Archive(entries, listing.passed_over), faults


def _helix_slices(item: Input, protocol: Protocol) -> int:
    """They need not be the images' own. No view is simulated to count them."""
    with warnings.catch_warnings(action="ignore"):
        return simulate_source(open_images(item), protocol, 0).image["slices"]


def _misfits(used: Sequence[Listed], protocol: Protocol) -> list[str]:
    """What the protocol leaves to the images must be the same in them all."""
    grid, leave_out = protocol.image, "Leave it out, or pick the other series with --series."

    def pixel(one: Listed) -> str | None:
        zoom = max(np.divide(one.shape[-2:], grid.size or one.shape[-2:]))
        return one.pixel_mm and f"pixels of {one.pixel_mm[0] * zoom:.6g} mm"

    faults = _unlike_most(used, lambda one: one.units and f"values in '{one.units}'", leave_out)
    if grid.size is None:
        remedy = "Set size under [image]."
        faults += _unlike_most(used, lambda one: "{} x {} pixels".format(*one.shape[-2:]), remedy)
    if grid.pixel_mm is None and not protocol.scanner.any_pixel:
        faults += _unlike_most(used, pixel, "Set pixel_mm under [image].")
    if protocol.scanner.volumetric and not (grid.slices and grid.slice_mm):
        remedy = "Set slices and slice_mm under [image]."
        faults += _unlike_most(used, _height, remedy)
    if protocol.scanner.rebins and not grid.slice_mm:
        remedy = "Set slice_mm under [image]."
        faults += _unlike_most(used, lambda one: _height(one).split(" ", 1)[1], remedy)
    if grid.pixel_mm and grid.fit == "crop":
        unknown = (one.item for one in used if one.pixel_mm is None)
        faults += [
            f'{x} states no pixel size, which fit = "crop" needs. Leave it out.' for x in unknown
        ]
    return faults


def _height(one: Listed) -> str:
    steps = np.abs(np.diff(one.positions_mm or ()))
    return f"{one.shape[0]} slices" + (f" of {steps.mean():.5g} mm" if steps.size else "")


def _unlike_most(
    used: Sequence[Listed], trait: Callable[[Listed], Hashable], remedy: str
) -> list[str]:
    traits = [(one.item, own) for one in used if (own := trait(one))]
    if not traits:
        return []
    ((usual, _),) = Counter(own for _, own in traits).most_common(1)
    return [
        f"{item} has {own}, and most have {usual}. {remedy}" for item, own in traits if own != usual
    ]
