"""What the page of a result shows."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.calib import Case
from proxedge.calib.regions import REGIONS, choose_region, counted_pixels, tissue_masks
from proxedge.errors import ProxedgeError
from proxedge.files.arrays import read_arrays
from proxedge.files.native.npz import as_json
from proxedge.files.native.results import RECORD_FORMAT
from proxedge.workflows.report.residual import MAX_SIDE, residual_pictures
from proxedge.workflows.report.slices import PICTURES, Slice, chosen_slices, packed, result_slices

_CT_WINDOWS = [("Soft tissue", (40, 400)), ("Lung", (-600, 1500)), ("Bone", (400, 1800))]
_METHODS = {
    "direct": "Direct",
    "tv": "Total variation",
    "pgd": "Learned",
    "admm": "Learned",
    "diffusion": "Learned",
}
_FACTS = ("version", "provider", "seed", "fingerprint", "model", "notes")
_MAX_POINTS = 400


def result_page(path: Path, scan: Path | None) -> dict[str, Any]:
    """The values for `result.html`. Nothing that names a subject is read."""
    arrays = read_arrays(path)
    count, slices = result_slices(arrays, path)
    record: dict[str, Any] = {}
    if "record" in arrays:
        record = as_json(arrays["record"].read(), "record", path, newest=RECORD_FORMAT)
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
    residual_size = MAX_SIDE**2 * (scan is not None)
    shown, stride = chosen_slices(count, first["image"].size * len(_layers(first)) + residual_size)
    kept: dict[int, Slice] = {}
    scores: dict[str, list[dict[str, float]]] = defaultdict(list)
    for index, one in enumerate(chain([first], slices)):
        if index in shown:
            kept[index] = _layers(one)
        for tissue, score in _scores(one, region, units):
            scores[tissue].append(score)
    pictures = [
        {name: x[..., ::stride, ::stride] for name, x in one.items()} for one in kept.values()
    ]
    entries = record.get("slices") or [{}] * count
    if len(entries) != count:
        raise ProxedgeError(
            f"The record in {path} does not fit its {count} slice(s). Make the file again."
        )
    if scan is not None:
        images = {index: one["image"] for index, one in kept.items()}
        for one, residual in zip(
            pictures, residual_pictures(scan, record, images, count), strict=True
        ):
            one["residual"] = residual
    protocol = record.get("protocol") or {}
    method = protocol.get("method", {}).get("name")
    data = {
        "count": count,
        "shown": shown,
        "stride": stride,
        "shape": pictures[0]["image"].shape[-2:],
        "unit": "HU" if units == "HU" else "",
        "slices": [{name: packed(x) for name, x in one.items()} for one in pictures],
        **_ranges(pictures, units),
        "fit": [(e["data_residual"], e["noise_std"]) for e in entries]
        if "data_residual" in entries[0]
        else None,
        "runs": [_run(entries[index]) for index in shown] if "steps" in entries[0] else None,
    }
    limits = []
    if len(shown) < count:
        limits.append(
            f"To keep this page small, it shows {len(shown)} of the {count} slices, evenly spread."
        )
    if stride > 1:
        limits.append(f"To keep this page small, it shows one row and column in {stride}.")
    return {
        "data": data,
        "summary": list(_summary(record, count, shape)),
        "panels": _panels(pictures[0], _METHODS.get(method, "Image")),
        "limits": limits,
        "intervals": "lower" in first,
        "residual": scan is not None,
        "calibration": calibration,
        "theorem": record.get("theorem", {}).get("reason", ""),
        "tissues": {tissue: _mean_score(each) for tissue, each in scores.items()},
        "facts": {key: record.get(key) for key in _FACTS} | protocol,
    }


def _layers(one: Slice) -> Slice:
    layers = {name: one[name] for name in PICTURES if name in one}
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


def _summary(record: dict[str, Any], count: int, shape: tuple[int, ...]) -> Iterator[str]:
    yield f"{count} slice{'s' * (count > 1)} of {shape[-2]} × {shape[-1]}"
    if not record.get("fingerprint"):
        yield "from another program, so its origin is unverified"
        return
    if record.get("pixel_mm"):
        yield f"{record['pixel_mm']:.4g} mm pixels"
    protocol, model = record["protocol"], record.get("model")
    yield f"{record['origin']} {protocol['scanner']['kind']} scan"
    yield protocol["method"]["name"] + (f" with {model['name']}" if model else "")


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


def _scores(one: Slice, region: str, units: str | None) -> Iterator[tuple[str, dict[str, float]]]:
    """A slice's figures in the region, and in each tissue that it holds."""
    if "truth" not in one:
        return
    truth, image = one["truth"], one["image"]
    lower, upper = one.get("lower", image), one.get("upper", image)
    arrays = {"lower": lower, "upper": upper, "truth": truth, "image": image}
    arrays |= {name: one[name] for name in ("region", "labels") if name in one}
    case = Case(**{name: x[None] for name, x in arrays.items()})  # type: ignore[arg-type]
    figures = {
        "error": (image - truth) ** 2,
        "direct_error": (one.get("direct", image) - truth) ** 2,
        "miss_rate": (truth < lower) | (truth > upper),
        "mean_length": upper - lower,
    }
    tissues = {REGIONS[region]: counted_pixels(case, region), **tissue_masks(case, region, units)}
    for tissue, mask in tissues.items():
        if (mask := np.broadcast_to(mask[0], truth.shape)).any():
            means = {name: float(values[mask].mean()) for name, values in figures.items()}
            yield tissue, means | {"pixels": int(mask.reshape(-1, *truth.shape[-2:])[0].sum())}


def _mean_score(slices: list[dict[str, float]]) -> dict[str, float]:
    """Every slice weighs the same, as in the loss that a calibration controls."""
    mean = {name: float(np.mean([one[name] for one in slices])) for name in slices[0]}
    roots = {name: mean[name] ** 0.5 for name in ("error", "direct_error")}
    return mean | roots | {"pixels": sum(one["pixels"] for one in slices)}
