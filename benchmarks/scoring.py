"""Simulating real slices, scoring a method on them, and printing a table."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge import Pipeline
from proxedge.calib import body_mask
from proxedge.files.images.opening import read_images
from proxedge.files.native.results import Result
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.batch.simulating import simulate_source
from proxedge.workflows.commands.demo.figure import result_psnr
from proxedge.workflows.recipes import load_protocol

Tables = Mapping[str, Any]

FILTERS = ("ramp", "shepp-logan", "cosine", "hamming", "hann")


def parallel_ct(size: int, pixel_mm: float, views: int, detectors: int) -> Tables:
    scanner = {"kind": "ct-parallel", "views": views, "detectors": detectors}
    return {
        "scanner": scanner | {"detector_mm": pixel_mm, "noise_std": 0.02},
        "image": {"size": size, "pixel_mm": pixel_mm, "fit": "scale"},
    }


FAN: dict[str, Any] = {"kind": "ct-fan", "source_to_axis_mm": 570, "source_to_detector_mm": 1040}
CT_256 = parallel_ct(256, 1.4, 60, 364)
CT_128 = parallel_ct(128, 3.5, 20, 182)


def simulated(paths: Iterable[Path], tables: Tables, slices: int | None = None) -> list[Scan]:
    """One scan for each subject, of all its slices or of so many, evenly spread."""
    scans = []
    for path in paths:
        images = read_images(path)
        count = len(images.values)
        wanted = min(slices or count, count)
        kept = ((np.arange(wanted) + 0.5) * count / wanted).astype(int)
        pixel_mm = None if images.pixel_mm is None else np.resize(images.pixel_mm, count)[kept]
        images = replace(images, values=images.values[kept], pixel_mm=pixel_mm, labels=None)
        scan = simulate_source(images, load_protocol(tables), seed=0)
        scans.append(replace(scan, data=Stack.of(np.asarray(scan.data))))
    return scans


def joined(scans: Sequence[Scan]) -> Scan:
    """All subjects' slices as one scan, which keeps every thread busy."""
    data, truth = (np.concatenate([getattr(s, n) for s in scans]) for n in ("data", "truth"))
    return replace(scans[0], data=Stack.of(data), truth=Stack.of(truth), subject=None)


def run(scan: Scan, tables: Tables, **method: Any) -> tuple[Result, float]:
    """The result, and the seconds that a slice took."""
    began = time.perf_counter()
    result = Pipeline({**tables, "method": method}).run(scan)
    return result, (time.perf_counter() - began) / len(scan.data)


def body_errors(result: Result) -> np.ndarray:
    """Each slice's root mean square error: for CT in the true body, and else in the whole image."""
    image, truth = np.asarray(result.image), np.asarray(result.truth)
    is_ct = (result.record or {})["units"] == "HU"
    inside = body_mask(truth) if is_ct else np.ones(truth.shape, bool)
    return np.sqrt(np.mean((image - truth) ** 2, axis=(1, 2), where=inside, dtype=float))


def score(scan: Scan, tables: Tables, **method: Any) -> float:
    return result_psnr(run(scan, tables, **method)[0])


def best_fbp(scan: Scan, tables: Tables) -> tuple[float, str]:
    return max((score(scan, tables, name="direct", filter=name), name) for name in FILTERS)


def best_strength(
    scan: Scan, tables: Tables, factor: float = 2**0.5, **method: Any
) -> tuple[float, float]:
    """The best PSNR and its strength, found by stepping until both neighbours are worse."""
    scores: dict[int, float] = {}
    best = 0
    while untried := [k for k in (best, best - 1, best + 1) if k not in scores and abs(k) < 20]:
        scores[untried[0]] = score(scan, tables, strength=factor ** untried[0], **method)
        best = max(scores, key=scores.__getitem__)
    return scores[best], factor**best


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """As Markdown, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{x:.2f}" if isinstance(x, float) else str(x) for x in row), "|")
    print(flush=True)
