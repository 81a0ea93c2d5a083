"""Axial scans from another simulator, with a bowtie: `python -m benchmarks.xcist_axial`.

All are of test subjects, and nothing was tuned on them. Only the baseline's filter is the best for
each scan. The second table sets a quarter dose made by `dose = 0.25` beside XCIST's own.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt

from benchmarks.scoring import FILTERS, body_errors, print_table, run
from benchmarks.subjects import DATA
from proxedge.calib import body_mask
from proxedge.files.raw.scans import read_scan
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.site.undersampling import undersampled

SCANNER = {"kind": "ct-fan", "detector": "curved"}
TABLES = {"scanner": SCANNER, "image": {"size": 256}}
LPN = {"name": "pgd", "model": "ct-lpn"}
DOSES = {"routine": "sinogram", "quarter": "sinogram_quarter"}


def files() -> list[Path]:
    return sorted((DATA / "scanner").glob("axial_*.npz"))


def scan_of(path: Path, dose: str) -> Scan:
    with np.load(path) as arrays:
        data, truth = (Stack.of(arrays[name].astype("f4")) for name in (DOSES[dose], "truth_hu"))
    return replace(read_scan(path), data=data, truth=truth)


def error(scan: Scan, **method: Any) -> float:
    return float(body_errors(run(scan, TABLES, **method)[0])[0])


def best_fbp(scan: Scan) -> float:
    return min(error(scan, name="direct", filter=name) for name in FILTERS)


def lowered_over_real(path: Path) -> list[float]:
    """The noise's level in the body's centre and at its edge, and its mean frequency.

    It is that of the difference from the routine image. XCIST's two scans are independent, so that
    has 4 + 1 times the routine variance, where a lowered scan, which shares its noise, has 4 − 1.
    """
    routine = scan_of(path, "routine")
    lowered = undersampled(
        routine, Protocol.from_tables(TABLES | {"scanner": SCANNER | {"dose": 0.25}})
    )
    full, *others = (
        run(scan, TABLES, name="direct", filter="ramp")[0].image[0]
        for scan in (routine, lowered, scan_of(path, "quarter"))
    )
    depth = distance_transform_edt(body_mask(np.asarray(routine.truth))[0])
    centre, edge = depth > 0.6 * depth.max(), (depth > 2) & (depth < 0.25 * depth.max())
    frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, full.shape[::-1])))

    def described(noise: np.ndarray) -> np.ndarray:
        power = abs(np.fft.fft2(noise * (depth > 2))) ** 2
        return np.r_[noise[centre].std(), noise[edge].std(), np.average(frequency, weights=power)]

    ours, theirs = (
        described((x - full) / share**0.5) for x, share in zip(others, (3, 5), strict=True)
    )
    return (ours / theirs).tolist()


def error_rows() -> Iterator[list[Any]]:
    for path in files():
        for dose in DOSES:
            scan = scan_of(path, dose)
            fbp, *others = best_fbp(scan), error(scan, name="tv"), error(scan, **LPN)
            cells = (f"{each:.1f} ({each / fbp:.2f})" for each in others)
            yield [f"`{path.stem}`", dose, f"{fbp:.1f}", *cells]


def main() -> None:
    print_table(["Scan", "Dose", "Best FBP", "TV", "`ct-lpn`"], error_rows())
    rows = ([f"`{path.stem}`", *lowered_over_real(path)] for path in files())
    print_table(["Scan", "Level at the centre", "Level at the edge", "Mean frequency"], rows)


if __name__ == "__main__":
    main()
