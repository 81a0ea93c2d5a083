"""Calibrated diffusion sampling on OpenKBP: `python -m benchmarks.ct_diffusion [SLICES [SAMPLER]]`.

SLICES of each test subject's 16 are sampled (default 2), by the default sampler or the one named.
The results are kept under out/, so a second run only calibrates.
"""

import sys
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
from proxedge.workflows.commands.demo_figure import result_psnr
from proxedge.workflows.intervals import raw_case

SPLITS, CALIBRATING, FEW = 20, 96, (30, 48)
CALIBRATIONS: dict[str, dict[str, Any]] = {
    "`k-rcps-paper`: Hoeffding-Bentkus, 8 groups, 32 in S_opt": {"method": "k-rcps-paper"},
    "`rcps`, WSR": {"method": "rcps"},
    "**Default**": {},
    "Default, `--tissue bone`": {"tissues": ["bone"]},
    "Default, `--tissue all`": {"tissues": ["all"]},
}


def sampled(scans: list[Scan], folder: Path, **method: Any) -> list[Result]:
    files = [folder / "scans" / f"{scan.subject}.npz" for scan in scans]
    for file, scan in zip(files, scans, strict=True):
        write_scan(file, scan)
    protocol = {**CT_128, "method": {"name": "diffusion", "model": "ct-diffusion", **method}}
    return [
        read_result(path) for path in proxedge.reconstruct(files, protocol=protocol, out=folder)
    ]


def as_cases(results: list[Result]) -> list[calib.Case]:
    return [raw_case(result, "A result", result.subject) for result in results]


def scans_and_results(
    slices: int = 2, sampler: str | None = None
) -> tuple[list[Scan], list[Result]]:
    scans = simulated(subjects("test", "openkbp"), CT_128, slices)
    if sampler is None:
        return scans, sampled(scans, Path("out") / f"ct_diffusion-{slices}")
    return scans, sampled(scans, Path("out") / f"ct_diffusion-{slices}-{sampler}", sampler=sampler)


def splits(cases: list[calib.Case]) -> Iterator[tuple[list[calib.Case], list[calib.Case]]]:
    """Subjects to calibrate on, and those held out."""
    for seed in range(SPLITS):
        shuffled = [cases[index] for index in np.random.default_rng(seed).permutation(len(cases))]
        yield shuffled[:CALIBRATING], shuffled[CALIBRATING:]


def figures(cases: list[calib.Case], count: int = CALIBRATING, **options: Any) -> np.ndarray:
    """Over the splits, the held-out subjects' mean length and miss rates: body, then tissues."""
    rows = []
    for seed, (known, held_out) in enumerate(splits(cases)):
        settings = {"epsilon": 0.1, "delta": 0.1, "units": "HU", "seed": seed} | options
        report = calib.audit(calib.calibrate(known[:count], **settings), held_out)
        parts = [report, *(report["tissues"][name] for name in CT_TISSUES.values())]
        rows.append([report["mean_length"], *(part["miss_rate"] for part in parts)])
    return np.mean(rows, axis=0)


def main(slices: str = "2", sampler: str | None = None) -> None:
    scans, results = scans_and_results(int(slices), sampler)
    fbp, best_filter = best_fbp(joined(scans), CT_128)
    mean = float(np.mean([result_psnr(result) for result in results]))
    print(f"{slices} slices each of {len(scans)} test subjects, 128², 20 views\n")
    print_table(
        ["Method", "PSNR (dB)", "Over FBP"],
        [(f"FBP, {best_filter} filter", fbp, 0.0), ("`ct-diffusion` mean", mean, mean - fbp)],
    )
    cases = as_cases(results)
    rows = {name: figures(cases, **options) for name, options in CALIBRATIONS.items()}
    paper = next(iter(rows.values()))[0]
    print_table(
        ["Calibration", "Length (HU)", "Against the paper", "Body", "Bone", "Soft", "Lung and air"],
        [
            (name, f"{length:.0f}", f"{length / paper - 1:+.0%}", *(f"{x:.3f}" for x in missed))
            for name, (length, *missed) in rows.items()
        ],
    )
    few = {n: (figures(cases, n, method="rcps"), figures(cases, n)) for n in FEW}
    print_table(
        ["Subjects", "RCPS (HU)", "Default (HU)", "RCPS misses", "Default misses"],
        [
            (count, f"{rcps[0]:.0f}", f"{ours[0]:.0f}", f"{rcps[1]:.3f}", f"{ours[1]:.3f}")
            for count, (rcps, ours) in few.items()
        ],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
