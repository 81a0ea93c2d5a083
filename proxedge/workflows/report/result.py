"""What the page of a result shows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np

from proxedge.calib import Case
from proxedge.calib.regions import choose_region, counted_pixels
from proxedge.errors import ProxedgeError
from proxedge.files.arrays import read_arrays
from proxedge.files.native.checksums import checked
from proxedge.files.native.npz import as_json
from proxedge.files.native.results import RECORD_FORMAT, read_source
from proxedge.runtime.records import Record
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.doubts import doubts_about
from proxedge.workflows.report.discs import Discs
from proxedge.workflows.report.layout import Layout, layout_of
from proxedge.workflows.report.residual import MAX_SIDE, residual_pictures
from proxedge.workflows.report.scores import mean_score, scores_of
from proxedge.workflows.report.slices import (
    PICTURES,
    Slice,
    Thinning,
    packed,
    result_slices,
    stacks_of,
    thinning,
)
from proxedge.workflows.report.standing import pixel_standings

_CT_WINDOWS = [("Soft tissue", (40, 400)), ("Lung", (-600, 1500)), ("Bone", (400, 1800))]
_METHODS = {
    "direct": "Direct",
    "tv": "Total variation",
    "pgd": "Learned",
    "admm": "Learned",
    "hqs": "Learned",
    "diffusion": "Learned",
}
_FACTS = ("version", "provider", "seed", "fingerprint", "model", "refiner", "notes")
_MAX_POINTS = 400


def result_page(path: Path, scan: Path | None, ends: Sequence[int] | None) -> dict[str, Any]:
    """The values for `result.html`. None names a subject, or a file, whose name may be theirs."""
    arrays = read_arrays(path)
    count, slices = result_slices(arrays, path)
    record: dict[str, Any] = {}
    if "record" in arrays:
        record = as_json(arrays["record"].read(), "record", path, newest=RECORD_FORMAT)
        record = dict(checked(cast(Record, record), stacks_of(arrays)))
    if scan is not None and not record.get("fingerprint"):
        raise ProxedgeError(
            f"{path} names no protocol that could predict a scan. Leave the scan out."
        )
    units, calibration = record.get("units"), record.get("calibration")
    region = choose_region(None, units, masked="region" in arrays)
    if calibration and (calibration["region"] != "mask" or "region" in arrays):
        region = calibration["region"]
    first = next(slices)
    shape = first["image"].shape
    layout = layout_of((count, *shape), record, (read_source(path) or {}) if record else {})
    discs, wanted = Discs.of(record, region, layout.pixel_mm), _wanted(ends, count)
    certified = region if calibration else None
    layers = sum(x.size for x in _layers(first, certified).values()) / math.prod(shape[-2:])
    extra = MAX_SIDE**2 * (scan is not None)
    for sparse in (False, True):
        total = layers + discs.layers(sparse=sparse)
        thinned = thinning(wanted, shape[-2:], total, extra, layout.step_in_pixels)
        if not thinned.is_tight:
            break
    pictured, stride = thinned.slices, thinned.stride
    spacings = discs.spacings(sparse=sparse, stride=stride)
    pictures, disc_maps = [], []
    images: dict[int, np.ndarray] = {}
    scores: dict[str, list[dict[str, float]]] = defaultdict(list)
    for index, one in enumerate(progress(chain([first], slices), "Slices", "slices", count)):
        if index in pictured:
            own = _layers(one, certified).items()
            pictures.append({name: x[..., ::stride, ::stride].copy() for name, x in own})
            disc_maps.append(discs.maps(one, [stride * spacing for spacing in spacings]))
            images |= {index: one["image"].astype(np.float32)} if scan else {}
        for tissue, score in scores_of(one, region, units):
            scores[tissue].append(score)
    entries = record.get("slices") or [{}] * count
    if len(entries) != count:
        raise ProxedgeError(
            f"The record in {path} does not fit its {count} slice(s). Make the file again."
        )
    if scan is not None:
        residuals = residual_pictures(scan, record, images, count)
        for one, residual in zip(pictures, residuals, strict=True):
            one["residual"] = residual[..., ::stride, ::stride]
    least_step = 1 if thinned.is_tight and units == "HU" else 0
    protocol = record.get("protocol") or {}
    method = protocol.get("method", {}).get("name")
    data = {
        "count": count,
        "shown": pictured,
        "stride": stride,
        "shape": pictures[0]["image"].shape[-2:],
        "unit": "HU" if units == "HU" else "",
        "slices": [
            {name: packed(x, least_step * (name in PICTURES)) for name, x in one.items()}
            for one in pictures
        ],
        "pixel": [stride * side for side in layout.pixel],
        "length_unit": "mm" if layout.pixel_mm else "pixels",
        "heights": layout.heights[pictured].round(4).tolist(),
        "planes": layout.names if len(pictured) > 1 else layout.names[:1],
        "standings": pixel_standings(calibration),
        "discs": discs.described(spacings),
        "disc_maps": disc_maps,
        **_ranges(pictures, units),
        "fit": [(e["data_residual"], e["noise_std"]) for e in entries]
        if "data_residual" in entries[0]
        else None,
        "runs": [_run(entries[index]) for index in pictured] if "steps" in entries[0] else None,
    }
    doubts = calibration["doubts"] if calibration else []
    return {
        "title": f"Result {record.get('run', '')[:8]}".strip(),
        "data": data,
        "summary": list(_summary(record, count, shape, layout)),
        "panels": _panels(pictures[0], _METHODS.get(method, "Image")),
        "limits": list(_limits(thinned, len(wanted), layout, spacings)),
        "doubts": doubts,
        "cautions": doubts_about(cast(Record, record)),
        "intervals": "lower" in first,
        "residual": scan is not None,
        "calibration": calibration,
        "theorem": record.get("theorem", {}).get("reason", ""),
        "tissues": {tissue: mean_score(each) for tissue, each in scores.items()},
        "facts": {key: record.get(key) for key in _FACTS} | protocol,
    }


def _wanted(ends: Sequence[int] | None, count: int) -> range:
    if ends is None:
        return range(count)
    if len(ends) != 2 or not all(end in range(count) for end in ends) or ends[0] > ends[1]:
        raise ProxedgeError(f"Give the slices as FIRST,LAST, from 0 to {count - 1}.")
    return range(int(ends[0]), int(ends[1]) + 1)


def _limits(thinned: Thinning, wanted: int, layout: Layout, spacings: list[int]) -> Iterator[str]:
    cuts = []
    if len(thinned.slices) < wanted:
        cuts.append(f"{len(thinned.slices)} of the {wanted} slices")
    if thinned.stride > 1:
        cuts.append(f"one row and column in {thinned.stride}")
    if max(spacings, default=1) > 1:
        cuts.append("discs at fewer centres")
    if cuts:
        yield (
            f"To keep this page small, it shows {', and '.join(cuts)}. Certified discs and the "
            "tables still use every pixel. For more detail, make a report with --slices "
            "FIRST,LAST."
        )
    if len(thinned.slices) > 1 and not layout.knows_step:
        yield "The distance between slices is not known, so other planes are not to scale."


def _layers(one: Slice, certified_region: str | None) -> Slice:
    layers = {name: one[name] for name in PICTURES if name in one}
    if certified_region:
        image, mask = one["image"][None], one["region"][None] if "region" in one else None
        counted = counted_pixels(Case(image, image, image=image, region=mask), certified_region)
        layers["counted"] = counted.reshape(-1, *image.shape[-2:])[0]
    if "truth" in one and "lower" in one:
        # Misses are decided here, on exact values. In colour, a pixel misses if a channel does.
        size = one["truth"].shape[-2:]
        above, below = (
            x.reshape(-1, *size).any(0)
            for x in (one["truth"] > one["upper"], one["truth"] < one["lower"])
        )
        layers["misses"] = np.where(above, 1, -1 * below).astype(np.int8)
    return layers


def _panels(one: Slice, method: str) -> dict[str, str]:
    """Each panel's layer and title."""
    panels = [
        ("direct", "direct", "Direct"),
        ("image", "image", method),
        ("width", "lower", "Interval width"),
        ("truth", "truth", "Truth"),
        ("error", "truth", "Error"),
        ("misses", "misses", "Misses"),
    ]
    return {layer: title for layer, needs, title in panels if needs in one}


def _summary(
    record: dict[str, Any], count: int, shape: tuple[int, ...], layout: Layout
) -> Iterator[str]:
    yield f"{count} slice{'s' * (count > 1)} of {shape[-2]} × {shape[-1]}"
    if not record.get("fingerprint"):
        yield "from another program, so its origin is unverified"
        return
    if layout.pixel_mm:
        yield " × ".join(dict.fromkeys(f"{side:.4g}" for side in layout.pixel)) + " mm pixels"
    protocol, model = record["protocol"], record.get("model")
    yield f"{record['origin']} {protocol['scanner']['kind']} scan"
    yield protocol["method"]["name"] + (f" with {model['name']}" if model else "")
    if refiner := record.get("refiner"):
        yield f"refined by {refiner}"


def _ranges(pictures: list[Slice], units: str | None) -> dict[str, Any]:
    """Windows and colour scales. All slices share them, so that they can be compared."""

    def top(a: str, b: str) -> float:
        if a not in pictures[0]:
            return 1.0
        sizes = np.abs([one[a] - one[b] for one in pictures])
        return float(f"{np.percentile(sizes, 99.5) or sizes.max() or 1:.2g}")

    low, high = np.percentile([one["image"] for one in pictures], [0.1, 99.9]).tolist()
    whole = ("Full range", ((low + high) / 2, high - low or 1.0))
    return {
        "windows": [whole, *(_CT_WINDOWS if units == "HU" else [])],
        "widest": top("upper", "lower"),
        "worst": top("truth", "image"),
    }


def _run(entry: dict[str, Any]) -> dict[str, Any]:
    """How a slice's solver or sampler ended, and its curves."""
    if "converged" not in entry:
        words = f"The sampler ran its {entry['steps']} steps. It has no test of convergence."
    elif entry["converged"]:
        words = f"It converged in {entry['steps']} steps."
    else:
        words = f"It stopped at its limit of {entry['steps']} steps, before it met its tolerance."
    run: dict[str, Any] = {"words": words}
    for chart, key in (("convergence", "residuals"), ("objective", "objective")):
        if values := entry.get(key):
            kept = np.linspace(0, len(values) - 1, min(len(values), _MAX_POINTS)).astype(int)
            run[chart] = {"x": (kept + 1).tolist(), "y": [values[i] for i in kept]}
    return run
