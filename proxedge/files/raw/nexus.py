"""NeXus tomography: an entry's frames, sorted by their keys and brought to one exposure."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw import nexus_entries, nexus_geometry
from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.nexus_axes import Axes
from proxedge.files.raw.nexus_entries import ANGLE, Entry
from proxedge.files.raw.quantities import degrees, is_current
from proxedge.files.raw.sinograms import radiograph_scan
from proxedge.files.stored import MAX_NUMBERS, Stored, as_number
from proxedge.runtime.grid import MAX_SIDE
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Indices, Stack, as_index

_RAISED = (
    "The scan's detector is raised or lowered, and it does not say by how many rows. Give "
    "centre_row under [scanner]."
)
TITLE = "NeXus tomography (NXtomo)"
_KEYS = {"projections": 0, "flats": 1, "darks": 2}
_PASSED_OVER = (-1, 3)  # frames for alignment, and invalid ones
_BAD_PIXEL = 0xFFFF  # the higher bits of a pixel_mask only describe

names = nexus_entries.names


def read(root: Node, name: str) -> Scan:
    entry = nexus_entries.entry_named(root, name)
    data = _signal(entry.detector, entry.signal)
    if data.shape[0] > MAX_NUMBERS:
        raise ProxedgeError(f"{data} has over {MAX_NUMBERS:,} frames. Split the scan.")
    keys = _keys(entry, data.shape[0])
    numbers = {kind: np.flatnonzero(keys == key) for kind, key in _KEYS.items()}
    if not len(views := numbers["projections"]):
        raise ProxedgeError(f"{entry.group} holds only flats or darks. Name the sample's scan.")
    arrays = {kind: data.taken(own) for kind, own in numbers.items() if len(own)}
    for kind, inner in (("flats", "bright_field"), ("darks", "dark_field")):  # as in NXtomophase
        if kind not in arrays and (own := entry.group.get(f"instrument/{inner}")):
            arrays[kind] = _signal(own, "data")
    if mask := entry.detector.get("pixel_mask"):
        arrays["projections"] = _without_bad_pixels(arrays["projections"], mask)
    for axis in Axes.of(entry.group).flips(entry.detector):
        if axis == -1 or len(data.shape) == 3:
            arrays = {kind: stored.flipped(axis) for kind, stored in arrays.items()}
    geometry = nexus_geometry.stated(entry, data.shape, views)
    scan = radiograph_scan(
        arrays, geometry.scanner | {"angles_deg": _angles(entry, len(keys), views)}
    )
    scan = replace(
        scan,
        defaults={"axis": "auto"} if "axis" in geometry.off_centre else {},
        needs={"centre_row": _RAISED} if "centre_row" in geometry.off_centre else {},
        source={"spacing": [None, None, geometry.row_mm]} if geometry.row_mm else None,
    )
    if nexus_geometry.is_half_acquisition(entry.detector) and "kind" not in scan.scanner:
        scan = replace(scan, image={"size": min(2 * data.shape[-1], MAX_SIDE)})
    return _equally_exposed(scan, _exposures(entry, numbers, len(keys)), numbers)


def _signal(group: Node, name: str) -> Stored:
    """Frames, as (stored + offset) × scaling_factor where the group has such fields."""
    node = group[name]
    stored = node.array()
    if len(stored.shape) == 4 and stored.shape[1] == 1:
        stored = stored.squeezed(1)
    if len(stored.shape) not in (2, 3):
        raise ProxedgeError(
            f"{node} has shape {stored.shape}. Save [frames, rows, columns], with one file for "
            "each phase step, energy or time."
        )
    scale = group.get(f"{name}_scaling_factor", "scaling_factor")
    offset = group.get(f"{name}_offset", "offset")
    if scale is None and offset is None:
        return stored
    factor = np.float32(as_number(scale.array()) if scale else 1)
    shift = np.float32(as_number(offset.array()) if offset else 0)
    return stored.mapped(lambda values, _: (values + shift) * factor)


def _keys(entry: Entry, frames: int) -> np.ndarray:
    if (node := entry.keys) is None:
        return np.zeros(frames)
    keys = node.numbers()
    if len(keys) != frames or not np.isin(keys, [*_KEYS.values(), *_PASSED_OVER]).all():
        raise ProxedgeError(
            f"{node} does not fit the {frames} frames. Save one key for each: 0 for a radiograph, "
            "1 for a flat, 2 for a dark and 3 for an invalid frame."
        )
    return keys


def _angles(entry: Entry, frames: int, views: np.ndarray) -> np.ndarray:
    """One for each frame, of which those of flats and darks can be NaN; or one for each view."""
    if (node := entry.angles) is None:
        raise ProxedgeError(f"{entry.group} has no sample/{ANGLE}. Save each frame's angle there.")
    if node.shape == (frames,):
        return degrees(node, views)
    if len(angles := degrees(node)) not in (frames, len(views)):
        raise ProxedgeError(
            f"{node} has {len(angles)} angles for {frames} frames. Save one angle for each frame."
        )
    return angles if len(angles) == len(views) else angles[views]


def _without_bad_pixels(frames: Stored, mask: Node) -> Stored:
    """They become NaN, which is mended as any lost reading is."""
    if mask.shape != frames.shape[1:]:
        raise ProxedgeError(f"{mask} has shape {mask.shape}. Save one value for each pixel.")
    bad = mask.array(sparse=True).read().astype(np.int64) & _BAD_PIXEL != 0
    return frames.mapped(lambda values, at: np.where(bad[at[1:]], np.float32("nan"), values))


def _exposures(entry: Entry, numbers: dict[str, np.ndarray], frames: int) -> np.ndarray:
    """How much beam each frame got: its time × the source's current, or the monitor's counts."""
    lit = np.concatenate([numbers["projections"], numbers["flats"]])

    def readings(node: Node | None) -> np.ndarray | None:
        if node is None or node.shape != (frames,) or node.item.dtype.kind not in "iuf":
            return None
        values = node.array().read().astype(float)
        return values if np.isfinite(values[lit]).all() and (values[lit] > 0).all() else None

    times = readings(entry.detector.get("count_time"))
    times = np.ones(frames) if times is None else times
    monitor = entry.group.get("control/data")
    if monitor is None or (beam := readings(monitor)) is None:
        return times
    if is_current(monitor):
        return times * beam
    return beam if monitor.attribute("units").lower() == "counts" else times


def _equally_exposed(scan: Scan, exposures: np.ndarray, numbers: dict[str, np.ndarray]) -> Scan:
    """What lies above the dark level grows with the exposure, which flats often have less of."""
    exposed = exposures[np.concatenate([numbers["projections"], numbers["flats"]])]
    if exposed.max() < 1.001 * exposed.min():
        return scan

    def scaled(stack: Stack, own: np.ndarray) -> Stack:
        gains = (exposed[0] / exposures[own, None]).astype(np.float32)

        darks = scan.darks or Stack.of(np.zeros((len(stack), 1, 1)))
        levels = functools.cache(lambda: [one.mean(0, dtype=np.float32) for one in darks])

        def read(rows: Indices, frames: Indices) -> Iterator[np.ndarray]:
            for row, counts in zip(rows, stack.read(rows, frames), strict=True):
                yield levels()[row] + gains[as_index(frames)] * (counts - levels()[row])

        return Stack.read_by(read, stack.shape, splits=stack.splits)

    flats = scan.flats
    if flats and len(numbers["flats"]):
        flats = scaled(flats, numbers["flats"])
    return replace(scan, data=scaled(scan.data, numbers["projections"]), flats=flats)
