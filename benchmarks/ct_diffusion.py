"""Calibrated diffusion sampling on OpenKBP: `python -m benchmarks.ct_diffusion [SLICES]`.

SLICES of each test subject's 16 are sampled (default 2). The results are kept under out/, so a
second run only calibrates.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import proxedge
from benchmarks.scoring import CT_128, best_fbp, joined, print_table, simulated
from benchmarks.subjects import subjects
from proxedge import calib
from proxedge.files.results import Result, read_result
from proxedge.files.scans import write_scan
from proxedge.runtime.scan import Scan
from proxedge.workflows.figures import result_psnr

SPLITS, CALIBRATING = 20, 96


def sampled(scans: list[Scan], folder: Path, **method: Any) -> list[Result]:
    files = [folder / "scans" / f"{scan.subject}.npz" for scan in scans]
    for file, scan in zip(files, scans, strict=True):
        write_scan(file, scan)
    protocol = {**CT_128, "method": {"name": "diffusion", "model": "ct-diffusion", **method}}
    return [
        read_result(path) for path in proxedge.reconstruct(files, protocol=protocol, out=folder)
    ]


def audits(results: list[Result], **options: Any) -> list[dict[str, Any]]:
    """The audit of the held-out subjects, for each random split."""
    cases = [calib.Case(r.lower, r.upper, r.truth, r.image, subject=r.subject) for r in results]
    reports = []
    for seed in range(SPLITS):
        shuffled = [cases[index] for index in np.random.default_rng(seed).permutation(len(cases))]
        calibration = calib.calibrate(
            shuffled[:CALIBRATING], epsilon=0.1, delta=0.1, units="HU", seed=seed, **options
        )
        reports.append(calib.audit(calibration, shuffled[CALIBRATING:]))
    return reports


def main(slices: int = 2) -> None:
    scans = simulated(subjects("test", "openkbp"), CT_128, slices)
    results = sampled(scans, Path("out") / f"ct_diffusion-{slices}")
    fbp, best_filter = best_fbp(joined(scans), CT_128)
    mean = float(np.mean([result_psnr(result) for result in results]))
    print(f"{slices} slices each of {len(scans)} test subjects, 128², 20 views\n")
    print_table(
        ["Method", "PSNR (dB)", "Over FBP"],
        [(f"FBP, {best_filter} filter", fbp, 0.0), ("`ct-diffusion` mean", mean, mean - fbp)],
    )
    rows = []
    for method in ("k-rcps", "rcps"):
        reports = audits(results, method=method, bound="wsr")
        missed, length = (
            np.mean([r[key] for r in reports]) for key in ("miss_rate", "mean_length")
        )
        rows.append((f"{method.upper()}, WSR", f"{missed:.3f}", f"{length:.0f}"))
    print_table(["Calibration", "Miss rate in the body", "Mean length (HU)"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
