"""Photon noise, beside FBP and TV: `python -m benchmarks.low_dose [parallel | fan]`.

The baselines are tuned on the very slices that they are scored on, and TV has the same weights.
The LPN has its defaults.
"""

import sys
from typing import Any

from benchmarks.scoring import FAN, FILTERS, body_errors, joined, print_table, run, simulated
from benchmarks.subjects import subjects

CASES = {
    "parallel": ({"kind": "ct-parallel", "views": 240}, {"size": 256, "pixel_mm": 1.4}, 11),
    "fan": (FAN | {"views": 240}, {"size": 512, "pixel_mm": 0.7}, 5),
}
"""The scanner, the grid, and how many subjects."""


def row(beam: str, photons: float) -> list[Any]:
    scanner, image, count = CASES[beam]
    tables = {"scanner": scanner | {"photons": photons}, "image": image | {"fit": "scale"}}
    scan = joined(simulated(subjects("test", "tcga", "sbu")[:count], tables, 1))

    def error(**method: Any) -> float:
        return float(body_errors(run(scan, tables, **method)[0]).mean())

    fbp = min(error(name="direct", filter=name) for name in FILTERS)
    tv = min(error(name="tv", strength=x) for x in (0.7, 1, 1.4))
    figures = [f"{x:.1f} ({x / fbp:.2f})" for x in (tv, error(name="pgd", model="ct-lpn"))]
    print(beam, photons, fbp, *figures, file=sys.stderr)
    return [f"{beam.capitalize()}, {image['size']}²", f"{photons:,.0f}", f"{fbp:.1f}", *figures]


def main(*beams: str) -> None:
    rows = [row(beam, photons) for beam in beams or CASES for photons in (1e4, 1e5)]
    print_table(["240 views", "Photons", "Best FBP", "Tuned TV", "`ct-lpn`"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
