"""NeXus tomography: which entry of a file is the scan, and where its frames and angles are."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw import nexus_geometry
from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.quantities import degrees, is_angle
from proxedge.files.raw.sinograms import radiograph_scan
from proxedge.files.stored import MAX_NUMBERS, Stored, as_number
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

TITLE = "NeXus tomography (NXtomo)"
_KEYS = {"projections": 0, "flats": 1, "darks": 2}
_PASSED_OVER = (-1, 3)  # frames for alignment, and invalid ones
_ANGLE = "rotation_angle"
_BAD_PIXEL = 0xFFFF  # the higher bits of a pixel_mask only describe


@dataclass(frozen=True)
class _Entry:
    group: Node
    detector: Node
    """The group that holds the frames."""
    signal: str = "data"


def read(root: Node) -> Scan | None:
    if (entry := _chosen(root)) is None:
        return None
    data = _signal(entry.detector, entry.signal)
    if data.shape[0] > MAX_NUMBERS:
        raise ProxedgeError(f"{data} has over {MAX_NUMBERS:,} frames. Split the scan.")
    keys = _keys(entry, data.shape[0])
    numbers = {name: np.flatnonzero(keys == key) for name, key in _KEYS.items()}
    if not len(views := numbers["projections"]):
        raise ProxedgeError(f"{entry.group} holds only flats or darks. Name the sample's scan.")
    arrays = {name: data.taken(own) for name, own in numbers.items() if len(own)}
    for name, inner in (("flats", "bright_field"), ("darks", "dark_field")):  # as in NXtomophase
        if name not in arrays and (own := entry.group.get(f"instrument/{inner}")):
            arrays[name] = _signal(own, "data")
    stated = nexus_geometry.stated(entry.group, entry.detector, data.shape, views)
    stated["angles_deg"] = _angles(entry, len(keys), views)
    if mask := entry.detector.get("pixel_mask"):
        arrays["projections"] = _without_bad_pixels(arrays["projections"], mask)
    for axis in nexus_geometry.flipped_axes(entry.detector):
        if axis == -1 or len(data.shape) == 3:
            arrays = {name: stored.flipped(axis) for name, stored in arrays.items()}
        if axis == -1 and "axis" in stated:
            stated["axis"] = data.shape[-1] - 1 - stated["axis"]
    return _equally_exposed(radiograph_scan(arrays, stated), entry.detector, numbers, len(keys))


def _of_class(group: Node, *classes: str) -> list[Node]:
    return [node for node in group.members() if node.attribute("NX_class") in classes]


def _chosen(root: Node) -> _Entry | None:
    """An entry that declares itself goes before one that only has the parts."""
    tops = [node for node in root.members() if node.is_group]
    groups = [root, *tops, *(sub for top in tops for sub in _of_class(top, "NXsubentry"))]
    kinds = [(kind.text().lower() if (kind := g.get("definition")) else "") for g in groups]
    declared = [g for g, kind in zip(groups, kinds, strict=True) if kind.startswith("nxtomo")]
    if "nxtomoproc" in kinds and not {"nxtomo", "nxtomophase"} & set(kinds):
        raise ProxedgeError(f"{declared[0]} is NXtomoproc, a finished volume. Name the raw scan.")
    found = {group.item.id: _parts(group) for group in declared or groups}
    entries = [entry for entry in found.values() if entry is not None]
    if declared and not entries:
        raise ProxedgeError(f"{declared[0]} has no instrument/detector/data. Convert it again.")
    if len(entries) < 2:
        return next(iter(entries), None)
    names = ", ".join(entry.group.name for entry in entries[:8])
    for entry in entries:
        if entry.group.name.partition("/")[0] == root.attribute("default"):
            warnings.warn(
                f"{root.path} holds {len(entries)} scans ({names}). Only its default, "
                f"{entry.group.name}, is read.",
                stacklevel=2,
            )
            return entry
    raise ProxedgeError(
        f"{root.path} holds {len(entries)} scans ({names}). Give each a file of its own, which "
        "need hold only an external link to it."
    )


def _parts(group: Node) -> _Entry | None:
    """A detector with image keys or beside a turning sample, or else a plot against an angle."""
    detectors = [
        node
        for instrument in group.members()
        if instrument.basename == "instrument" or instrument.attribute("NX_class") == "NXinstrument"
        for node in instrument.members()
        if node.is_group and "data" in list(node.item)
        if node.basename in ("detector", "sample") or node.attribute("NX_class") == "NXdetector"
        if node.basename not in ("bright_field", "dark_field")
    ]
    keyed = [node for node in detectors if node.get("image_key")]
    turning = detectors if detectors and _sample_angles(group) else []
    if len(found := keyed or turning) > 1:
        found = [node for node in found if node.basename == "detector"] or found
    if len(found) > 1:
        raise ProxedgeError(f"{group} has several detectors. Save one file for each.")
    if found:
        return _Entry(group, found[0])
    for plot in _of_class(group, "NXdata"):
        if _plot_angles(plot):
            return _Entry(group, plot, plot.attribute("signal") or "data")
    return None


def _sample_angles(group: Node) -> Node | None:
    samples = [sample.get(_ANGLE) for sample in _of_class(group, "NXsample")]
    return group.get(f"sample/{_ANGLE}", f"data/{_ANGLE}") or next(filter(None, samples), None)


def _plot_angles(plot: Node) -> Node | None:
    first = plot.get(plot.attribute("axes").partition(":")[0].strip("."))
    return plot.get(_ANGLE) or (first if first and is_angle(first) else None)


def _signal(group: Node, name: str) -> Stored:
    """Frames, as (stored + offset) × scaling_factor where the group has such fields."""
    if (node := group.get(name)) is None:
        raise ProxedgeError(f"{group} has no '{name}'. Convert the scan again.")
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


def _keys(entry: _Entry, frames: int) -> np.ndarray:
    names = ("image_key_control", "image_key")
    if (node := entry.detector.get(*names) or entry.group.get("data/image_key")) is None:
        return np.zeros(frames)
    keys = node.numbers()
    if len(keys) != frames or not np.isin(keys, [*_KEYS.values(), *_PASSED_OVER]).all():
        raise ProxedgeError(
            f"{node} does not fit the {frames} frames. Save one key for each: 0 for a radiograph, "
            "1 for a flat, 2 for a dark and 3 for an invalid frame."
        )
    return keys


def _angles(entry: _Entry, frames: int, views: np.ndarray) -> np.ndarray:
    """One for each frame, of which those of flats and darks can be NaN; or one for each view."""
    node = _sample_angles(entry.group) or _plot_angles(entry.detector)
    if node is None:
        raise ProxedgeError(f"{entry.group} has no sample/{_ANGLE}. Save each frame's angle there.")
    if node.shape == (frames,):
        return degrees(node, views)
    if len(angles := degrees(node)) not in (frames, len(views)):
        raise ProxedgeError(f"{node} has {len(angles)} angles for {frames} frames. Correct it.")
    return angles if len(angles) == len(views) else angles[views]


def _without_bad_pixels(frames: Stored, mask: Node) -> Stored:
    """They become NaN, which is mended as any lost reading is."""
    if mask.shape != frames.shape[1:]:
        raise ProxedgeError(f"{mask} has shape {mask.shape}. Save one value for each pixel.")
    bad = mask.array(sparse=True).read().astype(np.int64) & _BAD_PIXEL != 0
    return frames.mapped(lambda values, at: np.where(bad[at[1:]], np.float32("nan"), values))


def _equally_exposed(
    scan: Scan, detector: Node, numbers: dict[str, np.ndarray], frames: int
) -> Scan:
    """What lies above the dark level grows with the exposure, which flats often have less of."""
    node = detector.get("count_time")
    if node is None or node.shape != (frames,):
        return scan
    times = node.array().read()
    exposed = times[np.concatenate([numbers["projections"], numbers["flats"]])]
    if not (exposed > 0).all() or exposed.max() < 1.001 * exposed.min():
        return scan

    def scaled(stack: Stack, own: np.ndarray) -> Stack:
        gains = (exposed[0] / times[own, None]).astype(np.float32)

        def one(counts: np.ndarray, darks: np.ndarray) -> np.ndarray:
            dark = darks.mean(0, dtype=np.float32)
            return dark + gains * (counts - dark)

        darks = scan.darks or Stack.of(np.zeros((len(stack), 1, 1)))
        return Stack(stack.shape, lambda: map(one, stack, darks))

    flats = scan.flats
    if flats and len(numbers["flats"]):
        flats = scaled(flats, numbers["flats"])
    return replace(scan, data=scaled(scan.data, numbers["projections"]), flats=flats)
