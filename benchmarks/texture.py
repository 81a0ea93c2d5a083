"""What `keep_noise` leaves in a test subject's liver: `python -m benchmarks.texture [PICTURE.png]`.

The noise is the difference of two simulated scans' results, over √2, in a square of the liver.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.gallery import draw_rows
from benchmarks.lower_dose import mean_frequency
from benchmarks.scoring import Tables, joined, print_table, run
from benchmarks.subjects import DATA
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.simulation import simulate_scan

REFINED = {"name": "pgd", "model": "ct-lpn", "refiner": "ct-refiner-2"}
SCANNERS = {
    "`ct-image`, a quarter of the dose": {"kind": "ct-image", "dose": 0.25},
    "`ct-parallel`, 480 views of 10⁵ photons": {
        "kind": "ct-parallel",
        "views": 480,
        "photons": 1e5,
    },
}
SIDE = 384
LIVER, SHOWN = np.s_[:, 205:253, 76:124], np.s_[150:342, 48:240]


def results(scanner: Tables) -> dict[str, np.ndarray]:
    """Two scans' direct images, their results by each share, and the routine image."""
    with np.load(DATA / "ct_slices" / "tcga_038.npz") as stored:
        hu, pixel_mm = stored["hu"][:1, 64:-64, 64:-64], float(stored["pixel_mm"][0])
    tables = {"scanner": scanner, "image": {"size": SIDE, "pixel_mm": pixel_mm}}
    scan = joined([simulate_scan(hu, "HU", Protocol.from_tables(tables), seed=x) for x in (0, 1)])
    smooth, kept = (run(scan, tables, **REFINED, keep_noise=share)[0] for share in (0, 0.5))
    return {"direct": np.asarray(kept.direct), "0": smooth.image, "0.5": kept.image, "routine": hu}


def rows() -> Iterator[list[Any]]:
    for name, scanner in SCANNERS.items():
        images = results(scanner)
        noises = [np.subtract(*images[key][LIVER]) / 2**0.5 for key in ("direct", "0", "0.5")]
        (level, frequency), *others = ((x.std(), mean_frequency(x)) for x in noises)
        cells = (f"{x / level:.0%}, {f:.3f} ({f / frequency - 1:+.0%})" for x, f in others)
        yield [name, f"{level:.1f} HU, {frequency:.3f}", *cells]


def draw(path: str) -> None:
    images = results(next(iter(SCANNERS.values())))
    titles = {
        "routine": "Routine dose",
        "direct": "A quarter of it",
        "0.5": "By default, keep_noise = 0.5",
        "0": "keep_noise = 0",
    }
    row = {
        f"{titles[key]}: {images[key][LIVER][0].std():.0f} HU": images[key][0][SHOWN]
        for key in titles
    }
    draw_rows(path, [row], (-90, 170), 3.2)


def main(picture: str | None = None) -> None:
    if picture:
        return draw(picture)
    return print_table(["Scan", "Direct", "`keep_noise = 0`", "`keep_noise = 0.5`"], rows())


if __name__ == "__main__":
    main(*sys.argv[1:])
