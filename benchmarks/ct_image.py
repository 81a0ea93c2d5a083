"""Denoising reconstructed CT: `python -m benchmarks.ct_image [PICTURE.png]`.

Noise of 40 HU is added to routine 512² slices of test subjects, with each kernel's texture. "By
hand" is the best `noise_std` for those very slices, with either kind of scanner.
"""

import sys
from functools import cache
from typing import Any

import proxedge
from benchmarks.gallery import draw_rows
from benchmarks.scoring import body_errors, joined, print_table, run, simulated
from benchmarks.subjects import DATA, subjects
from proxedge.files.images.opening import read_images

ADDED_HU = 40
LPN = {"name": "pgd", "model": "ct-lpn"}


def row(kernel: str) -> list[Any]:
    scanner = {"kind": "ct-image", "kernel": kernel, "noise_std": ADDED_HU}
    scan = joined(
        simulated(
            subjects("test", "tcga", "sbu")[::2],
            {"scanner": scanner, "image": {"pixel_mm": 0.7, "fit": "scale"}},
            1,
        )
    )

    @cache
    def error(kind: str, noise_std: float | None = None, refiner: str | None = None) -> float:
        tables = {"scanner": {"kind": kind, "noise_std": noise_std}}
        return float(body_errors(run(scan, tables, **LPN, refiner=refiner)[0]).mean())

    def by_hand(kind: str) -> float:
        best = ADDED_HU
        while (better := min(best, best + 5, best - 5, key=lambda x: error(kind, x))) != best:
            best = better
        return error(kind, best)

    added = body_errors(run(scan, {"scanner": {"kind": "ct-image"}}, name="direct")[0]).mean()
    figures = [
        added,
        error("identity"),
        by_hand("identity"),
        error("ct-image"),
        by_hand("ct-image"),
    ]
    figures.append(error("ct-image", refiner="ct-refiner"))
    return [kernel.capitalize(), *(f"{x:.1f}" for x in figures)]


def draw(path: str) -> None:
    """The real series as they are. The difference is drawn five times as strong."""
    rows = []
    for name in ("ct_series", "ct_gantry_tilt"):
        before = read_images(DATA / "dicom" / name).values[1]
        tables = {"scanner": {"kind": "ct-image"}, "method": LPN}
        result = proxedge.reconstruct_array(before, protocol=tables)
        after, noise = result.image[0], result.record["slices"][0]["noise_std"]
        images = {
            f"Before: {noise:.0f} HU of noise": before,
            "After": after,
            "Difference × 5": 40 + 5 * (before - after),
        }
        rows.append({title: x[80:432, 80:432] for title, x in images.items()})
    draw_rows(path, rows, (-60, 160), 3.6)


def main(picture: str | None = None) -> None:
    if picture:
        return draw(picture)
    header = [
        "Kernel",
        "Added",
        "`identity`",
        "By hand",
        "`ct-image`",
        "By hand",
        "With `ct-refiner`",
    ]
    return print_table(header, map(row, ("soft", "medium", "sharp")))


if __name__ == "__main__":
    main(*sys.argv[1:])
