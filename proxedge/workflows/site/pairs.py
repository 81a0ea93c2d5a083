"""Measured low-dose data, paired with full-dose series by patient and position."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.images.opening import open_headers
from proxedge.files.volumes import as_volume, stem_of
from proxedge.workflows.batch.listing import Listed, list_images
from proxedge.workflows.site.archive import Archive, Entry, refuse_all

_SAME_PLACE_MM = 0.1
_OWN_NOISE = 0.3
"""A truth must differ from its input by this share of that one's noise, as 0.9 of the dose does."""


def with_truth(archive: Archive, folders: Sequence[Path], work: Path) -> Archive:
    """An entry or a slice that has no partner is passed over. One that has two is refused."""
    listing, own = list_images(folders, None, work), {files_of(x) for x in archive.entries}
    faults, entries = [message for _, message in listing.faulty], []
    passed_over, partners = list(archive.passed_over), defaultdict(list)
    for one in listing.used:
        if files_of(one) not in own:
            partners[one.subject or stem_of(one.item)].append(one)
    for entry in archive.entries:
        paired = [x for full in partners[entry.subject] if (x := _paired(entry, full)).slices]
        if len(paired) > 1:
            faults.append(
                f"{entry.item} matches both {paired[0].truth} and {paired[1].truth}. Keep one "
                "full-dose series of each place under --truth."
            )
        elif paired:
            entries += paired
        elif partners[entry.subject]:
            passed_over.append(
                (entry.item, "its patient has no full-dose slice at the same position")
            )
        else:
            passed_over.append((entry.item, "its patient has no full-dose series"))
    refuse_all(faults)
    if not entries:
        raise ProxedgeError(
            f"No input has a partner under --truth ({passed_over[-1][0]}: {passed_over[-1][1]}). "
            "Give series with the same patient ID, pixels and positions."
        )
    return Archive(entries, passed_over)


def refuse_own_truth(inputs: np.ndarray | None, truth: np.ndarray | None, name: object) -> None:
    """Refuse a truth that shares its input's noise: a copy, however it was rescaled or rounded."""
    if inputs is None or truth is None or inputs.shape != truth.shape or min(truth.shape[-2:]) < 3:
        return
    for low, full in zip(inputs, truth, strict=True):
        ours, theirs = (np.diff(np.diff(x.astype("f4"), axis=-1), axis=-2) for x in (low, full))
        rough = (ours != 0) & (np.abs(ours) <= np.quantile(np.abs(ours), 0.9))
        if rough.sum() < 16:
            continue
        gain = np.sum(ours * theirs, where=rough) / (np.sum(theirs**2, where=rough) or 1)
        if np.median(np.abs(ours - gain * theirs)[rough]) < _OWN_NOISE * np.median(
            np.abs(ours[rough])
        ):
            raise ProxedgeError(
                f"The truth of {name} is a copy of its input, with the same noise, so the "
                "intervals would be far too short. Give series that were scanned at full dose."
            )


def files_of(one: Entry | Listed) -> frozenset[Path]:
    return frozenset(file.resolve() for file in as_volume(one.item).files)


def _paired(entry: Entry, full: Listed) -> Entry:
    pairs = _partners(entry, full)
    slices, truths = zip(*pairs, strict=True) if pairs else ((), ())
    return replace(entry, slices=slices, truth=full.item, truth_slices=truths)


def _partners(entry: Entry, full: Listed) -> list[tuple[int, int]]:
    """Where positions are unknown, stacks of one length are taken to match slice for slice."""
    low, high = None if entry.is_scan else open_headers(entry.item), open_headers(full.item)
    if low and low.values.shape[1:] != high.values.shape[1:]:
        return []
    planes = [(each.source or {}).get("planes") for each in (low, high) if each]
    if low and all(planes):
        ours, theirs = (_corners(np.array(each), full.shape) for each in planes)
    elif entry.positions_mm and full.positions_mm:
        ours, theirs = (np.array(x.positions_mm)[:, None] for x in (entry, full))
    else:
        return [(at, at) for at in entry.slices] if entry.length == full.shape[0] else []
    apart = (np.abs(theirs - place).max(axis=1) for place in ours)
    return [(at, int(x.argmin())) for at, x in enumerate(apart) if x.min() <= _SAME_PLACE_MM]


def _corners(planes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Three corners of each slice, in one row."""
    first = planes[:, 0]
    return np.hstack([first, first + shape[-1] * planes[:, 1], first + shape[-2] * planes[:, 2]])
