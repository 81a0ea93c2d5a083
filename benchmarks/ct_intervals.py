"""Calibrated intervals on OpenKBP: `python -m benchmarks.ct_intervals [SOURCE ...]`.

Two of each test subject's 16 slices are reconstructed by each source of raw intervals: `diffusion`,
`lpn` or `refined`. The results are kept under out/, so a second run only calibrates.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import proxedge
from benchmarks.scoring import CT_128, best_fbp, joined, print_table, simulated
from benchmarks.subjects import subjects
from proxedge import calib
from proxedge.calib.regions import CT_TISSUES
from proxedge.files.native.results import Result, read_result
from proxedge.files.raw.scans import write_scan
from proxedge.runtime.scan import Scan
from proxedge.workflows.commands.demo.figure import result_psnr
from proxedge.workflows.intervals import raw_case

SPLITS, CALIBRATING, FEW = 20, 96, (30, 48)
LPN = {"name": "pgd", "model": "ct-lpn"}
SOURCES: dict[str, dict[str, Any]] = {
    "diffusion": {"name": "diffusion", "model": "ct-diffusion"},
    "lpn": LPN,
    "refined": LPN | {"refiner": "ct-refiner"},
}
_PAPER = {"`k-rcps-paper`": {"method": "k-rcps-paper"}}
_USUAL = {"Default": {}, "`--tissue bone`": {"tissues": ["bone"]}}
CALIBRATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "diffusion": _PAPER
    | {"`rcps`": {"method": "rcps"}, **_USUAL, "`--tissue all`": {"tissues": ["all"]}}
    | {f"Default, {count} subjects": {"count": count} for count in FEW},
    "lpn": {"Default": {}},
    "refined": _PAPER | _USUAL,
}


def sampled(scans: list[Scan], folder: Path, **method: Any) -> list[Result]:
    files = [folder / "scans" / f"{scan.subject}.npz" for scan in scans]
    for file, scan in zip(files, scans, strict=True):
        write_scan(file, scan)
    protocol = {**CT_128, "method": method or SOURCES["diffusion"]}
    return [
        read_result(path) for path in proxedge.reconstruct(files, protocol=protocol, out=folder)
    ]


def as_cases(results: list[Result]) -> list[calib.Case]:
    return [raw_case(result, "A result", result.subject) for result in results]


def scans_and_results(source: str = "diffusion") -> tuple[list[Scan], list[Result]]:
    scans = simulated(subjects("test", "openkbp"), CT_128, 2)
    return scans, sampled(scans, Path("out") / f"ct_intervals-{source}", **SOURCES[source])


def splits(cases: list[calib.Case]) -> Iterator[tuple[list[calib.Case], list[calib.Case]]]:
    """Subjects to calibrate on, and those held out."""
    for seed in range(SPLITS):
        shuffled = [cases[index] for index in np.random.default_rng(seed).permutation(len(cases))]
        yield shuffled[:CALIBRATING], shuffled[CALIBRATING:]


def clamped_length(calibration: calib.Calibration, case: calib.Case) -> float:
    """In the body, with both ends held to ±1000 HU, as the K-RCPS authors hold them."""
    lower, upper = np.clip(calib.apply(calibration, case), -1000, 1000)
    body = calib.body_mask(case.reconstruction)
    return float(
        np.mean([x[at].mean() for x, at in zip(upper - lower, body, strict=True) if at.any()])
    )


def figures(cases: list[calib.Case], count: int = CALIBRATING, **options: Any) -> list[str]:
    """Over the splits, the held-out subjects' mean lengths and miss rates: body, then tissues."""
    rows = []
    for seed, (known, held_out) in enumerate(splits(cases)):
        settings = {"epsilon": 0.1, "delta": 0.1, "units": "HU", "seed": seed} | options
        report = calib.audit(calibration := calib.calibrate(known[:count], **settings), held_out)
        clamped = np.mean([clamped_length(calibration, case) for case in held_out])
        parts = [report, *(report["tissues"][name] for name in CT_TISSUES.values())]
        rows.append([report["mean_length"], clamped, *(part["miss_rate"] for part in parts)])
    means = np.mean(rows, axis=0)
    return [*(f"{x:.0f}" for x in means[:2]), *(f"{x:.3f}" for x in means[2:])]


def cpu_seconds(scans: list[Scan], source: str) -> float:
    """For a slice, once the set-up is done."""
    pipeline = proxedge.Pipeline({**CT_128, "method": SOURCES[source]})
    pipeline.run(scans[0])
    began = time.process_time()
    slices = sum(len(np.asarray(pipeline.run(scan).image)) for scan in scans[1:3])
    return (time.process_time() - began) / slices


def main(*sources: str) -> None:
    images, intervals = [], []
    for source in sources or SOURCES:
        scans, results = scans_and_results(source)
        psnr = float(np.mean([result_psnr(result) for result in results]))
        images.append([source, psnr, cpu_seconds(scans, source)])
        cases = as_cases(results)
        intervals += [
            [source, name, *figures(cases, **x)] for name, x in CALIBRATIONS[source].items()
        ]
    fbp, best_filter = best_fbp(joined(scans), CT_128)
    print_table(
        ["Source", "PSNR (dB)", "CPU s a slice"], [[f"FBP, {best_filter}", fbp, ""], *images]
    )
    header = ["Length (HU)", "Clamped", "Body", "Bone", "Soft", "Lung and air"]
    print_table(["Source", "Calibration", *header], intervals)


if __name__ == "__main__":
    main(*sys.argv[1:])
