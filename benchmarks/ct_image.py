"""Denoising reconstructed CT: `python -m benchmarks.ct_image [PICTURE.png]`.

Noise of 40 HU is added to routine 512² slices of test subjects, with each kernel's texture. The
methods estimate it for themselves.
"""

import sys
from typing import Any

import proxedge
from benchmarks.gallery import draw_rows
from benchmarks.scoring import body_errors, joined, print_table, run, simulated
from benchmarks.subjects import DATA, subjects
from proxedge.files.images.opening import read_images

ADDED_HU = 40
LPN = {"name": "pgd", "model": "ct-lpn"}
METHODS: dict[str, dict[str, Any]] = {
    "Noisy image": {"name": "direct"},
    "`ct-lpn`": LPN,
    "With `ct-refiner`": LPN | {"refiner": "ct-refiner"},
}


def row(kernel: str) -> list[str]:
    scanner = {"kind": "ct-image", "kernel": kernel, "noise_std": ADDED_HU}
    tables = {"scanner": scanner, "image": {"pixel_mm": 0.7, "fit": "scale"}}
    scan = joined(simulated(subjects("test", "tcga", "sbu")[::2], tables, 1))
    results = (run(scan, {"scanner": {"kind": "ct-image"}}, **x)[0] for x in METHODS.values())
    return [kernel.capitalize(), *(f"{body_errors(result).mean():.1f}" for result in results)]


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


if __name__ == "__main__":
    if sys.argv[1:]:
        draw(sys.argv[1])
    else:
        print_table(["Kernel", *METHODS], map(row, ("soft", "medium", "sharp")))
