"""Photon noise, beside FBP and TV: `python -m benchmarks.low_dose [parallel | fan]`.

The baselines are tuned on the very slices that they are scored on, and TV has the same weights. The
learned methods have their defaults. At 512², diffusion runs on the first few slices alone.
"""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.scoring import FAN, FILTERS, body_errors, joined, print_table, run, simulated
from benchmarks.subjects import subjects
from proxedge.runtime.stack import Stack

CASES = {
    "parallel": ({"kind": "ct-parallel", "views": 240}, {"size": 256, "pixel_mm": 1.4}, 11, 4),
    "fan": (FAN | {"views": 240}, {"size": 512, "pixel_mm": 0.7}, 5, 1),
}
"""The scanner, the grid, how many subjects, and how many of them diffusion runs on."""


def row(beam: str, photons: float) -> list[Any]:
    scanner, image, count, sampled = CASES[beam]
    tables = {"scanner": scanner | {"photons": photons}, "image": image | {"fit": "scale"}}
    scan = joined(simulated(subjects("test", "tcga", "sbu")[:count], tables, 1))

    def errors(slices: int = count, **method: Any) -> np.ndarray:
        some = {
            name: Stack.of(np.asarray(getattr(scan, name))[:slices]) for name in ("data", "truth")
        }
        return body_errors(run(replace(scan, **some), tables, **method)[0])

    fbp = min((errors(name="direct", filter=name) for name in FILTERS), key=np.mean)
    tv = min((errors(name="tv", strength=x) for x in (0.7, 1, 1.4)), key=np.mean)
    lpn, diffusion = (
        errors(name="pgd", model="ct-lpn"),
        errors(sampled, name="diffusion", model="ct-diffusion"),
    )
    figures = [
        f"{x.mean():.1f} ({x.mean() / fbp[: len(x)].mean():.2f})" for x in (tv, lpn, diffusion)
    ]
    print(beam, photons, fbp.mean(), *figures, file=sys.stderr)
    return [
        f"{beam.capitalize()}, {image['size']}²",
        f"{photons:,.0f}",
        f"{fbp.mean():.1f}",
        *figures,
    ]


def main(*beams: str) -> None:
    rows = [row(beam, photons) for beam in beams or CASES for photons in (1e4, 1e5)]
    print_table(
        ["240 views", "Photons", "Best FBP", "Tuned TV", "`ct-lpn`", "Diffusion mean"], rows
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
