"""`ct-refiner-2` against `ct-lpn` with `ct-refiner`: `python -m benchmarks.rounds [PART ...]`.

The parts are `errors`, `times`, `sweep`, `lesions` and `intervals`. Run it with OMP_NUM_THREADS=1.
All three routes see the same scans of test subjects, one slice of each.
"""

import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import ct_intervals, sweep, xcist_axial
from benchmarks.cone import CONE, VOLUMES
from benchmarks.scoring import (
    CT_128,
    CT_256,
    FAN,
    Tables,
    body_errors,
    joined,
    print_table,
    simulated,
)
from benchmarks.subjects import DATA, more_subjects, subjects
from proxedge import Pipeline, ProxedgeError, calib
from proxedge.files.images.opening import read_images
from proxedge.files.native.results import Result
from proxedge.runtime.lesions import Lesion, contrast_of, placed
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.batch.simulating import simulate_source
from proxedge.workflows.recipes import load_protocol

LPN = {"name": "pgd", "model": "ct-lpn"}
ROUTES: dict[str, dict[str, Any]] = {
    "`ct-lpn`, `ct-refiner`": LPN | {"refiner": "ct-refiner"},
    "`direct`, `ct-refiner-2`": {"name": "direct", "refiner": "ct-refiner-2"},
    "`ct-lpn`, `ct-refiner-2`": LPN | {"refiner": "ct-refiner-2"},
}
LESIONS = [(10, 50), (20, 50), (20, 150)]  # diameter in mm, contrast in HU


def on_grid(scanner: dict[str, Any], size: int) -> Tables:
    return {"scanner": scanner, "image": {"size": size, "pixel_mm": 358.4 / size, "fit": "crop"}}


LOW_DOSE = on_grid({"kind": "ct-parallel", "views": 240, "photons": 1e4}, 256)
WHOLE_FAN = on_grid(FAN | {"views": 360, "photons": 2e4}, 512)
BOWTIE = FAN | {"views": 240, "photons": 1e5, "bowtie": 10, "modulation": 3}
CELLS: dict[str, tuple[Tables, int]] = {
    "256², 60 views": (CT_256, 11),
    "256², 240 views, 10⁴ photons": (LOW_DOSE, 6),
    "256², fan, bowtie and modulation": (on_grid(BOWTIE, 256), 4),
    "256², `ct-image`": (on_grid({"kind": "ct-image", "dose": 0.25}, 256), 6),
    "512², fan, 60 views, 10⁵ photons": (on_grid(FAN | {"views": 60, "photons": 1e5}, 512), 2),
    "512², fan, 360 views, 2·10⁴ photons": (WHOLE_FAN, 3),
    "512², `ct-image`": (on_grid({"kind": "ct-image", "dose": 0.25}, 512), 4),
}
"""Each protocol, and on how many subjects."""


def bodies(count: int) -> list[Path]:
    paths = subjects("test", "tcga", "sbu") + more_subjects("test")
    return [paths[index] for index in np.linspace(0, len(paths) - 1, count).round().astype(int)]


def pipelines(tables: Tables) -> list[Pipeline]:
    return [Pipeline({**tables, "method": method}) for method in ROUTES.values()]


def compared(label: Sequence[Any], errors: Sequence[Any]) -> list[Any]:
    """The first route's mean error, and the others' as they differ from it."""
    first, *others = (float(np.mean(each)) for each in errors)
    changes = ("refused" if np.isnan(x) else f"{100 * (x / first - 1):+.1f}%" for x in others)
    row = [*label, f"{first:.1f}", *changes]
    print(*row, sep=" | ", file=sys.stderr)
    return row


def errors_on(scan: Scan | Path, tables: Tables) -> list[np.ndarray]:
    """Not a number where a route refuses the scan."""
    found = []
    for pipeline in pipelines(tables):
        try:
            found.append(body_errors(pipeline.run(scan)))
        except ProxedgeError as error:
            print(error, file=sys.stderr)
            found.append(np.full(1, np.nan))
    return found


def independent_rows() -> Iterator[list[Any]]:
    """XCIST's scans, against its phantoms."""
    for dose in xcist_axial.DOSES:
        scans = [xcist_axial.scan_of(path, dose) for path in xcist_axial.files()]
        found = [errors_on(scan, xcist_axial.TABLES) for scan in scans]
        yield compared([f"XCIST, axial, {dose} dose", len(found)], list(zip(*found, strict=True)))
    stored = np.load(path := DATA / "scanner" / "helical_cmbcrc_ct_001.npz")
    middle = np.argsort(abs(stored["truth_z_mm"]))[:2]
    image = {"size": 256, "slices": 2, "centre_mm": float(stored["truth_z_mm"][middle].mean())}
    each, truth = pipelines({"scanner": {"kind": "ct-helical"}, "image": image}), stored["truth_hu"]
    errors = [body_errors(x.run(path, truth=truth[np.sort(middle)])) for x in each]
    yield compared(["XCIST, helical", 2], errors)


def errors() -> None:
    rows = [
        compared([name, count], errors_on(joined(simulated(bodies(count), tables, 1)), tables))
        for name, (tables, count) in CELLS.items()
    ]
    heads = joined(simulated(subjects("test", "openkbp")[:12], CT_128, 1))
    rows.append(compared(["Heads, 128², 20 views", 12], errors_on(heads, CT_128)))
    print_table(["Error in the body (HU)", "Slices", *ROUTES], [*rows, *independent_rows()])


def swept() -> None:
    people, rows = sweep.thin_and_large("test"), []
    for size, beam, views, photons in sweep.ct_cells():
        tables = sweep.ct_cell(size, beam, views, photons)
        found = errors_on(joined(simulated(people, tables, 1)), tables)
        rows.append(compared([f"{size}²", beam, views, f"{photons:,.0f}"], found))
    print_table(["Size", "Beam", "Views", "Photons", *ROUTES], rows)


def timed(pipeline: Pipeline, scan: Scan) -> tuple[Result, float]:
    began = time.process_time()
    return pipeline.run(scan), time.process_time() - began


def times() -> None:
    """A slice once the set-up is done, and a cone beam with its set-up."""
    scan, seconds = joined(simulated(bodies(1), WHOLE_FAN, 1)), []
    for pipeline in pipelines(WHOLE_FAN)[:2]:
        seconds.append(min(timed(pipeline, scan)[1] for _ in range(3)))
    rows: list[list[Any]] = [["Fan, 512², 360 views", *seconds, seconds[1] / seconds[0], ""]]
    tables = {"scanner": CONE | {"views": 90, "photons": 1e5}, "image": {"size": 128}}
    images = read_images(VOLUMES / "ct_volumes" / "cmbcrc_ct_001.npz")
    scan = simulate_source(images, load_protocol(tables), seed=0)
    (slow, first), (fast, second) = (timed(pipeline, scan) for pipeline in pipelines(tables)[:2])
    label = f"Cone, {len(scan.truth or ())} × 128², 90 views"
    more = compared([], [body_errors(slow), body_errors(fast)])[1]
    rows.append([label, first, second, second / first, more])
    print_table(["CPU seconds", *list(ROUTES)[:2], "Ratio", "Error"], rows)


def contrast_kept(tables: Tables, count: int) -> np.ndarray:
    """`[routes, lesions]`. Each slice is scanned with and without its lesions, with one noise."""
    healthy, rng = joined(simulated(bodies(count), tables, 1)), np.random.default_rng(0)
    pixel_mm, shape = tables["image"]["pixel_mm"], np.asarray(healthy.truth).shape[1:]
    wanted = [(mm / pixel_mm, hu) for mm, hu in LESIONS]
    lesions: list[list[Lesion]] = [placed(hu, wanted, rng) for hu in np.asarray(healthy.truth)]
    added = np.stack([contrast_of(own, shape) for own in lesions])
    geometry = load_protocol({**tables, "image": {**tables["image"], "units": "HU"}}).geometry()
    change = geometry.project(added - 1000) - geometry.project(0 * added - 1000)
    ill = replace(healthy, data=Stack.of(np.asarray(healthy.data) + change))
    kept = []
    for pipeline in pipelines(tables):
        shown = np.asarray(pipeline.run(ill).image) - pipeline.run(healthy).image
        shares: dict[tuple[float, float], list[float]] = {each: [] for each in wanted}
        for index, own in enumerate(lesions):
            for one in own:
                core = contrast_of([one], shape) > one.contrast / 2
                share = shown[index][core].sum() / added[index][core].sum()
                shares[one.diameter, one.contrast].append(share)
        kept.append([np.mean(each) for each in shares.values()])
    return 100 * np.array(kept)


def lesions() -> None:
    rows = []
    for name, tables in {"60 views": CT_256, "10⁴ photons": LOW_DOSE}.items():
        for (mm, hu), kept in zip(LESIONS, contrast_kept(tables, 6).T, strict=True):
            rows.append([f"256², {name}", f"{mm} mm, +{hu} HU", *(f"{x:.0f}" for x in kept)])
    print_table(["Contrast kept (%)", "Lesion", *ROUTES], rows)


def intervals() -> None:
    """At ε = δ = 0.1, on the heads held out in each of a few splits."""
    scans, rows = simulated(subjects("test", "openkbp"), CT_128, 1), []
    for name, pipeline in zip(ROUTES, pipelines(CT_128), strict=True):
        cases, figures = ct_intervals.as_cases([pipeline.run(scan) for scan in scans]), []
        for _, (known, held_out) in zip(range(3), ct_intervals.splits(cases), strict=False):
            report = calib.audit(
                calib.calibrate(known, epsilon=0.1, delta=0.1, units="HU"), held_out
            )
            figures.append([report["mean_length"], report["miss_rate"]])
        length, missed = np.mean(figures, 0)
        rows.append([name, f"{length:.0f}", f"{missed:.3f}"])
    print_table(["Heads, 128², 20 views", "Length (HU)", "Miss rate"], rows)


def main(*names: str) -> None:
    warnings.simplefilter("ignore")
    parts = {"errors": errors, "times": times, "sweep": swept}
    parts |= {"lesions": lesions, "intervals": intervals}
    for name in names or parts:
        parts[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
