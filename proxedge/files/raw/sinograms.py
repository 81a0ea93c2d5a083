"""CT scans among a file's named arrays: line integrals, or counts with flats and darks."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw import helices
from proxedge.files.stored import Stored, as_number, as_numbers, as_stack, as_word
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

NAMES = ("sinogram", "counts", "projections", "intensity")
ANGLES = ("angles_deg", "angles", "theta")
# Each key of [scanner], and its name in the files of the Helsinki Tomography Challenge.
_LENGTHS = {
    "detector_mm": "pixelSizePost",
    "source_to_axis_mm": "distanceSourceOrigin",
    "source_to_detector_mm": "distanceSourceDetector",
}
# Other names that are read beside radiographs.
_ALIASES = {
    "flat": "flats",
    "air_level": "flats",
    "dark": "darks",
    "axis_column": "axis",
    "detector_tilt_deg": "tilt_deg",
    "source_axis_mm": "source_to_axis_mm",
    "source_detector_mm": "source_to_detector_mm",
}
_PLACES = ("axis", "centre_row", "tilt_deg")
_TABLE_MOTION = ("pitch", "helical_pitch", "table_feed", "table_feed_mm", "spiral_pitch_factor")


def with_usual_names(arrays: Mapping[str, Stored]) -> Mapping[str, Stored]:
    """Beside a `source_axis_mm`, `pixel_mm` is the detector's, not the image's."""
    if not arrays.keys() & NAMES[2:]:
        return arrays
    aliases = _ALIASES | ({"pixel_mm": "detector_mm"} if "source_axis_mm" in arrays else {})
    usual = {name: x for name, x in arrays.items() if name not in aliases}
    return {aliases[name]: x for name, x in arrays.items() if name in aliases} | usual


def sinogram_scan(arrays: Mapping[str, Stored], name: str, *, axis: int | None = None) -> Scan:
    """The scan whose data are `arrays[name]`, with its slices along `axis` if that is known."""
    stored = arrays[name]
    if stored.dtype.kind == "c":
        raise ProxedgeError(
            f"{stored} is complex, so it cannot be a sinogram. If it is k-space, name it 'kspace'."
        )
    scanner = _geometry(arrays)
    if axis is None:
        axis = _slice_axis(stored, name, len(scanner.get("angles_deg", ())))
    calibrated = "flats" in arrays or "darks" in arrays
    # Whole numbers that nobody has named a sinogram come straight from a detector.
    counts = name in NAMES[1:] or calibrated or (name != "sinogram" and stored.dtype.kind in "iu")
    data = as_stack(stored, axis=axis, finite=not counts)
    if data.shape[-1] < 2:
        raise ProxedgeError(
            f"{stored} has shape {stored.shape}, which is one detector cell. Save the cells along "
            "the last axis."
        )
    if not (is_helical := _table_moves(arrays)):
        _refuse_unplaced_helix(arrays, stored)
    if len(data) > 1 and _is_cone(arrays, radiographs=axis == 1 and "kind" in scanner):
        scanner["kind"] = "ct-cone"
    _refuse_ignoring(arrays, data.shape[1:], counts=counts)
    flats, darks = (_frames(arrays.get(n), data, axis) for n in ("flats", "darks"))
    image: dict[str, Any] = {}
    if "effectivePixelSizePost" in arrays:
        image["pixel_mm"] = as_number(arrays["effectivePixelSizePost"])
        if "reference_mask" in arrays:
            image["size"] = list(arrays["reference_mask"].shape)
    scan = Scan(data, "sinogram", scanner, image, counts=counts, flats=flats, darks=darks)
    return helices.with_helix(scan, arrays, name, axis) if is_helical else with_beam(scan, arrays)


def with_beam(scan: Scan, arrays: Mapping[str, Stored]) -> Scan:
    """With the air profile and the tube current. One number for all says nothing of their shape."""

    def curve(name: str, length: int, each: str) -> tuple[float, ...] | None:
        if name not in arrays or math.prod(arrays[name].shape) == 1:
            return None
        values = tuple(as_numbers(arrays[name]))
        is_binned = scan.corrected and len(values) > length
        if min(values) <= 0 or not (len(values) == length or is_binned):
            raise ProxedgeError(
                f"{arrays[name]} must hold a positive number for each of the {length} {each}. "
                "Correct it, or leave it out."
            )
        return values

    return replace(
        scan,
        air_profile=curve("air_profile", scan.data.shape[-1], "columns"),
        tube_current=curve("tube_current", scan.data.shape[-2], "views"),
    )


def radiograph_scan(arrays: Mapping[str, Stored], stated: Mapping[str, Any]) -> Scan:
    """From `projections`, `flats` and `darks` with their frames first, and the values beside."""
    path = arrays["projections"].path
    values = {name: Stored.of(np.asarray(value), path, name) for name, value in stated.items()}
    return sinogram_scan({**arrays, **values}, "projections", axis=1)


def _text(arrays: Mapping[str, Stored], name: str) -> str:
    stored = arrays.get(name)
    return "" if stored is None or stored.dtype.kind not in "SUO" else as_word(stored).lower()


def _geometry(arrays: Mapping[str, Stored]) -> dict[str, Any]:
    scanner: dict[str, Any] = {}
    if angles := next((arrays[name] for name in ANGLES if name in arrays), None):
        scanner["angles_deg"] = as_numbers(angles)
    if (unit := _text(arrays, "distanceUnit")) not in ("", "mm"):
        raise ProxedgeError(f"{arrays['distanceUnit']} is '{unit:.20}'. Save lengths in mm.")
    for key, other in _LENGTHS.items():
        if stored := arrays.get(key) or arrays.get(other):
            scanner[key] = as_number(stored)
    scanner |= {key: as_number(arrays[key]) for key in _PLACES if key in arrays}
    if (shape := _text(arrays, "detector")) in ("flat", "curved"):
        scanner["detector"] = shape
    if "source_to_axis_mm" in scanner:
        scanner["kind"] = "ct-fan"
    return scanner


def _slice_axis(stored: Stored, name: str, views: int) -> int:
    """Projections are `[views, rows, columns]`, and all else has its slices first."""
    if len(stored.shape) != 3 or 0 in stored.shape:
        return 0
    first, second, last = stored.shape
    if stored.path.suffix.lower() == ".mat" and last < min(first, second):
        raise ProxedgeError(
            f"{stored} has size {stored.shape}, so its slices seem to come last. Save "
            "[slices, views, detectors]: permute(x, [3 1 2])."
        )
    if first == second or views not in (first, second):
        return int(name in NAMES[2:])
    if views == first and name not in NAMES[1:]:
        raise ProxedgeError(
            f"{stored} has shape {stored.shape}, with its {views} views first. Save it as [slices, "
            "views, detectors]. Raw counts as [views, rows, columns] go under 'projections'."
        )
    return int(views == first)


def _described(arrays: Mapping[str, Stored]) -> str:
    return _text(arrays, "geometry") + _text(arrays, "geometryType")


def _table_moves(arrays: Mapping[str, Stored]) -> bool:
    return helices.HEIGHTS in arrays and len(set(as_numbers(arrays[helices.HEIGHTS]))) > 1


def _refuse_unplaced_helix(arrays: Mapping[str, Stored], stored: Stored) -> None:
    moves = any(any(as_numbers(arrays[name])) for name in _TABLE_MOTION if name in arrays)
    if moves or "helical" in _described(arrays) or "spiral" in _described(arrays):
        raise ProxedgeError(
            f"{stored.path} is a helical scan, but does not say where its source was. Save each "
            f"view's height as '{helices.HEIGHTS}'."
        )


def _is_cone(arrays: Mapping[str, Stored], *, radiographs: bool) -> bool:
    """`radiographs` is whether these are pictures from a source at a stated distance."""
    described = _described(arrays)
    return "cone" in described or "centre_row" in arrays or (radiographs and "fan" not in described)


def _refuse_ignoring(arrays: Mapping[str, Stored], shape: tuple[int, ...], *, counts: bool) -> None:
    """Other arrays are passed over, unless the image would then be wrong."""
    has_angles = any(name in arrays for name in ANGLES)
    for name, stored in arrays.items():
        word, wanted = name.lower(), None
        if ("angle" in word or "theta" in word) and math.prod(stored.shape) == shape[0]:
            wanted = None if has_angles else "the views' angles, in degrees, as 'angles_deg'"
        elif counts and "dark" in word and "darks" not in arrays:
            wanted = "the counts without the beam as 'darks'"
        if wanted:
            raise ProxedgeError(f"{stored} is not a name that is read. Save {wanted}.")
    mask = arrays.get("mask")
    if mask and mask.shape[-2:] in (shape, shape[:1], (shape[0], 1)) and not mask.read().all():
        raise ProxedgeError(
            f"{mask} leaves rays out, and a CT scan takes no mask. Save only the views that were "
            "measured, with their 'angles_deg'."
        )


def _frames(stored: Stored | None, data: Stack, axis: int) -> Stack | None:
    """Flats or darks as `[slices, frames, detectors]`."""
    if stored is None:
        return None
    slices, _, detectors = data.shape
    shape = stored.shape
    if stored.dtype.kind in "iuf" and 0 not in shape:
        if len(shape) == 3 and (shape[axis], shape[2]) == (slices, detectors):
            return as_stack(stored, axis=axis, finite=False)
        if len(shape) == 3 and slices == 1 and shape[1:] == (1, detectors):
            return as_stack(stored, axis=1, finite=False)
        if shape in ((), (1,), (1, 1), (detectors,), (1, detectors), (detectors, 1)):
            return Stack.of(np.broadcast_to(stored.read().ravel(), (slices, 1, detectors)))
        if shape == (slices, detectors) or (slices == 1 and shape[1:] == (detectors,)):
            return Stack.of(stored.read().reshape(slices, -1, detectors))
    layout = "[frames, rows, columns]" if axis else "[slices, frames, detectors]"
    raise ProxedgeError(
        f"{stored} has shape {shape}, which does not fit {slices} slice(s) of {detectors} "
        f"detectors. Save counts as {layout}, or one frame alone."
    )
