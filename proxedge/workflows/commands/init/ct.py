"""The `[scanner]` table that `init` writes for a CT scan."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.raw import mistakes
from proxedge.runtime.ct.raw.binning import binned, in_memory, typical_rows
from proxedge.runtime.scan import Scan
from proxedge.workflows.commands.init.guesses import divergence, full_turn
from proxedge.workflows.commands.init.lines import line, needed, offer, protocol_of, stated_lines

_QUICK_COLUMNS = 512
_USUAL_CELL_MM = 0.2
_BAND_ROWS = 8
_MEANINGS = {
    "source_to_axis_mm": "it sets the image's scale",
    "source_to_detector_mm": "measured from the source",
    "detector_mm": "a cell's width on the detector",
    "centre_row": "the row that the central ray meets",
    "hardening": "p becomes p + hardening p²; the scan's own correction has another form",
}


def ct_lines(scan: Scan, guessed: bool) -> list[str]:
    if scan.scanner.get("kind") == "ct-cone":
        return _cone(scan, [*_stated_beam(scan)])
    if scan.scanner.get("kind") == "ct-helical":
        return [*_helix(scan)]
    doubt = "CHECK: it looks like a sinogram" if guessed else 'or "ct-fan"'
    is_known = "kind" in scan.scanner or scan.origin == "simulated"
    kind = line("kind", scan.scanner.get("kind", "ct-parallel"), "" if is_known else doubt)
    rest = [*_views(scan), *stated_lines(scan), *_stated_beam(scan), *_raw(scan)]
    if scan.counts and len(scan.data) > 1 and not is_known:
        if tangent := _divergence_of(scan, [kind, *rest]):
            return _cone(scan, [*_guessed_beam(scan, tangent)])
        rest.append(
            '# If the source is near, as in a lab or a dental scanner, set kind = "ct-cone", and\n'
            "# give source_to_axis_mm, source_to_detector_mm and detector_mm.\n"
        )
    if "axis" in scan.scanner:
        return [kind, *rest]
    try:
        notes = protocol_of([kind, line("axis", "auto"), *rest]).open(typical_rows(scan)).scan.notes
    except ProxedgeError:
        return [kind, _unseen_axis(scan), *rest]
    axis = line("axis", "auto", f"of rotation; here, at column {notes['axis']:.1f}")
    return [kind, axis, *_with_sense(rest, notes)]


def _with_sense(lines: list[str], notes: Mapping[str, Any]) -> list[str]:
    if "reverse" not in notes:
        return lines
    others = [each for each in lines if not each.lstrip("# ").startswith("reverse ")]
    return [line("reverse", notes["reverse"], "the views fit this sense of rotation"), *others]


def _unseen_axis(scan: Scan) -> str:
    middle = (scan.data.shape[2] - 1) / 2
    return line("axis", middle, "CHECK: the axis of rotation, which these views do not show")


def _views(scan: Scan) -> Iterator[str]:
    views = scan.data.shape[1]
    if angles := {**scan.defaults, **scan.scanner}.get("angles_deg"):
        yield f"# The scan has {views} views, from {angles[0]:g} to {angles[-1]:g} degrees.\n"
        return
    turns, repeats = full_turn(scan.data.middle())
    doubt = f"CHECK: the scan gives no angles for its {views} views"
    yield line("arc_deg", 360 if turns else 180, doubt)
    yield line("endpoint", repeats, "CHECK: whether the last view is at the arc's very end")


def _stated_beam(scan: Scan) -> Iterator[str]:
    """What the scan leaves out of it."""
    stated, detectors = scan.scanner, scan.data.shape[2]
    if stated.get("kind") in ("ct-fan", "ct-cone", "ct-helical"):
        near = stated.get("source_to_axis_mm", 500.0)
        far = stated.get("source_to_detector_mm", 2 * near)
        usual = {
            "source_to_axis_mm": near,
            "source_to_detector_mm": far,
            "detector_mm": far / detectors / 4,
        }
        yield from (needed(k, x, _MEANINGS[k]) for k, x in usual.items() if k not in stated)
    elif "detector_mm" not in stated:
        yield offer("detector_mm", 1.0, "a cell's width; without a length, images are not in HU")


def _guessed_beam(scan: Scan, tangent: float) -> Iterator[str]:
    """`tangent` is that of half the fan's angle, and is negative if the scan turns backwards."""
    cell = scan.scanner.get("detector_mm", _USUAL_CELL_MM)
    far = float(round(cell * scan.data.shape[2] / 2 / abs(tangent), 1))
    if "detector_mm" not in scan.scanner:
        yield needed("detector_mm", cell, _MEANINGS["detector_mm"])
    suggested = f"the views suggest about {far / cell:.0f} times detector_mm"
    yield needed("source_to_detector_mm", far, suggested)
    yield needed("source_to_axis_mm", far / 2, _MEANINGS["source_to_axis_mm"])
    yield line("reverse", tangent < 0, "CHECK: whether the scan turns the other way")


def _raw(scan: Scan) -> Iterator[str]:
    counts = scan.counts
    if not counts and scan.origin == "measured":
        try:
            mistakes.refuse_counts(scan.data.middle())
        except ProxedgeError:
            counts = True
            yield line("counts", True, "CHECK: the values look like counts, not line integrals")
    if counts and scan.flats is None:
        doubt = "CHECK: with no flats, this many at each end must see only air"
        yield line("air_columns", max(1, scan.data.shape[2] // 20), doubt)
    yield offer("ring_width", 2, "removes stripes up to this many cells wide")
    yield offer("photons", 100000, "of a ray through air; estimated if left out")


def _divergence_of(scan: Scan, parallel: list[str]) -> float:
    """From the middle rows, taken as a parallel beam's. 0 if they fit that, or do not tell."""
    first = max((len(scan.data) - _BAND_ROWS) // 2, 0)
    rows = range(first, min(first + _BAND_ROWS, len(scan.data)))
    with suppress(ProxedgeError), warnings.catch_warnings(action="ignore"):
        band = in_memory(binned(scan, rows, 1), 1)
        opened = protocol_of([*parallel, line("axis", "auto")]).open(band)
        angles = opened.geometry.scanner.model_dump()["angles_deg"]
        sinogram = np.asarray(opened.scan.data).mean(0, float)
        return divergence(sinogram, np.array(angles), opened.scan.notes["axis"])
    return 0.0


def _helix(scan: Scan) -> Iterator[str]:
    yield line("kind", "ct-helical")
    if not (helix := scan.helix):  # it is rebinned already
        return
    helix.check(len(scan.data))
    low, high = helix.source_z_mm.min(), helix.source_z_mm.max()
    yield f"# The source goes from {low:g} to {high:g} mm, by {helix.feed_mm:.4g} mm a turn.\n"
    yield from (*stated_lines(scan), *_stated_beam(scan))
    stated = {**scan.defaults, **scan.scanner}
    if "row_mm" not in stated:
        zoom = stated.get("source_to_detector_mm", 1000) / stated.get("source_to_axis_mm", 500)
        at_pitch_1 = zoom * helix.feed_mm / scan.data.shape[1]
        yield needed("row_mm", at_pitch_1, "a row's height on the detector")
    if "detector" not in stated:
        yield line("detector", "curved", 'CHECK: or "flat"')
    if "axis" not in stated:
        yield line("axis", "auto", "of rotation")
    yield from _raw(scan)


def _cone(scan: Scan, beam: list[str]) -> list[str]:
    rows, _, detectors = scan.data.shape
    doubt = "" if "kind" in scan.scanner else "CHECK: opposite views fit a source that is near"
    kind, binning = line("kind", "ct-cone", doubt), math.ceil(detectors / _QUICK_COLUMNS)
    rest = [*_views(scan), *stated_lines(scan), *beam, *_raw(scan)]
    if binning > 1 and scan.origin == "measured":
        rest.append(
            line("binning", min(binning, rows), "for a quick first look; 1 uses every cell")
        )
    else:
        rest.append(offer("binning", 2, "averages so many cells each way, for a quick first look"))
    stand_ins = {"centre_row": (rows - 1) / 2, "hardening": 0.0}
    rest += [needed(key, stand_ins[key], _MEANINGS[key]) for key in scan.needs]
    stated = {**scan.defaults, **scan.scanner}
    if "centre_row" not in {*stated, *scan.needs}:
        rest.append(offer("centre_row", (rows - 1) / 2, f"CHECK: {_MEANINGS['centre_row']}"))
    unknown = [key for key in ("axis", "tilt_deg") if stated.get(key, "auto") == "auto"]
    for keys in (unknown, unknown[:1]):
        with suppress(ProxedgeError):
            return [kind, *_with_found(scan, kind, rest, keys)]
    return [kind, *([_unseen_axis(scan)] if "axis" in unknown else []), *rest]


def _with_found(scan: Scan, kind: str, rest: list[str], keys: list[str]) -> list[str]:
    """They are tried on one slice, which needs few rows."""
    protocol = protocol_of([kind, *rest, *(line(key, "auto") for key in keys)])
    if not keys:
        return rest
    notes = replace(protocol, image=protocol.image.replace(slices=1)).open(scan).scan.notes
    found = [line(key, "auto", f"here, {notes[key]:.2f}") for key in keys]
    return [*found, *_with_sense(rest, notes)]
