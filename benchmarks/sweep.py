"""No default may lose to the direct method: `python -m benchmarks.sweep [development [PART...]]`.

Each CT cell has a thin and a large body at their true size, and each MRI cell two subjects. No key
is tuned, but that diffusion draws 4 samples, whose mean is a little worse than that of 24.
The parts are `mri`, `ct` and `bowties`.
"""

import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from benchmarks.scoring import FAN, Tables, body_errors, joined, print_table, run, simulated
from benchmarks.subjects import subjects
from proxedge.files.images.opening import read_images
from proxedge.runtime.scan import Scan

FIELD_MM = 448
VIEWS, PHOTONS = (20, 120, 720), (3e3, 5e4, 1e6)
BEAMS = [
    (128, "fan", 240, {"photons": 2e5, "bowtie": 8}),
    (128, "fan", 240, {"photons": 5e4, "bowtie": 30, "modulation": 4, "electronic_noise": 5}),
    (128, "parallel", 120, {"photons": 1e4, "bowtie": 30, "electronic_noise": 5}),
    (128, "parallel", 20, {"photons": 1e6, "bowtie": 30, "modulation": 4}),
]
"""Scans that are simulated with these keys, and reconstructed without them."""
CT_METHODS: dict[str, dict[str, Any]] = {
    "TV": {"name": "tv"},
    "PGD": {"name": "pgd", "model": "ct-lpn"},
    "Refined": {"name": "pgd", "model": "ct-lpn", "refiner": "ct-refiner"},
    "ADMM": {"name": "admm", "model": "ct-lpn"},
    "Diffusion": {"name": "diffusion", "model": "ct-diffusion", "samples": 4},
}
SLOW = ("ADMM", "Diffusion")  # left out at 512²
MRI_METHODS: dict[str, dict[str, Any]] = {
    "TV": {"name": "tv"},
    "PGD": {"name": "pgd", "model": "mr-lpn"},
    "ADMM": {"name": "admm", "model": "mr-lpn"},
}


def ct_cell(size: int, beam: str, views: int, photons: float) -> Tables:
    scanner = (FAN if beam == "fan" else {"kind": "ct-parallel"}) | {"views": views}
    image = {"size": size, "pixel_mm": FIELD_MM / size, "fit": "crop"}
    return {"scanner": scanner | {"photons": photons}, "image": image}


def ct_cells() -> Iterator[tuple[int, str, int, float]]:
    """Every pair of views and dose at 128², and the extremes on larger grids. Beams take turns."""
    cells = [*product([128], VIEWS, PHOTONS), *product([256], VIEWS[::2], PHOTONS[::2])]
    cells += [(512, 20, 1e6), (512, 720, 1e6), (512, 720, 3e3)]
    for place, (size, views, photons) in enumerate(cells):
        yield size, ("parallel", "fan")[place % 2], views, photons


def without_noise(tables: Tables) -> Tables:
    """As for a real scan, whose noise is known only from its data."""
    scanner = {key: x for key, x in tables["scanner"].items() if key != "photons"}
    return {**tables, "scanner": scanner}


def thin_and_large(role: str) -> list[Any]:
    def area(path: Any) -> float:
        images = read_images(path)
        middle = len(images.values) // 2
        return float((images.values[middle] > -500).sum() * np.ravel(images.pixel_mm)[middle] ** 2)

    by_area = sorted(subjects(role, "tcga", "sbu"), key=area)
    return [by_area[0], by_area[-1]]


def errors(scan: Scan, tables: Tables, methods: dict[str, Any]) -> dict[str, np.ndarray]:
    """Each slice's error by the direct method and by each of these."""
    every = {"Direct": {"name": "direct"}, **methods}
    return {name: body_errors(run(scan, tables, **method)[0]) for name, method in every.items()}


def losers(found: dict[str, np.ndarray]) -> list[str]:
    """The refiner is held against the LPN alone."""
    peers = {name: "PGD" if name == "Refined" else "Direct" for name in found}
    return [name for name, peer in peers.items() if (found[name] > found[peer]).any()]


def row(labels: list[Any], found: dict[str, np.ndarray], digits: int) -> list[Any]:
    figures = (" / ".join(f"{x:.{digits}f}" for x in pair) for pair in found.values())
    print(*labels, *(cells := list(figures)), losers(found), sep=" | ", file=sys.stderr)
    return [*labels, ", ".join(losers(found)) or "none", *cells]


def ct_rows(role: str) -> Iterator[list[Any]]:
    bodies = thin_and_large(role)
    for size, beam, views, photons in ct_cells():
        tables = ct_cell(size, beam, views, photons)
        methods = {name: x for name, x in CT_METHODS.items() if size < 512 or name not in SLOW}
        found = errors(joined(simulated(bodies, tables, 1)), tables, methods)
        yield row([f"{size}²", beam, views, f"{photons:,.0f}"], found, 0)


def bowtie_rows(role: str) -> Iterator[list[Any]]:
    bodies = thin_and_large(role)
    for size, beam, views, keys in BEAMS:
        tables = without_noise(ct_cell(size, beam, views, 1))
        scan = joined(simulated(bodies, {**tables, "scanner": tables["scanner"] | keys}, 1))
        noise = [f"{keys['photons']:,.0f}", keys["bowtie"], keys.get("modulation", 1)]
        labels = [beam, views, *noise, keys.get("electronic_noise", 0)]
        yield row(labels, errors(scan, tables, CT_METHODS), 0)


def mri_rows(role: str) -> Iterator[list[Any]]:
    """Noise and errors are in hundredths of each image's bright values."""
    people = subjects(role, "sts", folder="mr_slices")[:2]
    for (coils, acceleration), noise in product([(1, 1), (1, 3), (8, 1), (8, 4)], (0.3, 3, 20)):
        found: dict[str, list[float]] = {}
        for path in people:
            bright = float(np.percentile(read_images(path).values, 99.5)) / 100
            scanner = {"kind": "mri-cartesian", "coils": coils, "acceleration": acceleration}
            tables = {"scanner": scanner, "image": {"size": 128}}
            (scan,) = simulated(
                [path], tables | {"scanner": scanner | {"noise_std": noise * bright}}, 1
            )
            for name, error in errors(replace(scan, subject=None), tables, MRI_METHODS).items():
                found.setdefault(name, []).append(error[0] / bright)
        yield row(
            [coils, acceleration, f"{noise:g}"], {n: np.array(x) for n, x in found.items()}, 2
        )


def main(role: str = "test", *parts: str) -> None:
    warnings.simplefilter("always")
    ct = ["Losers", "FBP", *CT_METHODS]
    tables = {
        "mri": (["Coils", "Acceleration", "Noise", "Losers", "Direct", *MRI_METHODS], mri_rows),
        "ct": (["Size", "Beam", "Views", "Photons", *ct], ct_rows),
        "bowties": (
            ["Beam", "Views", "Photons", "Bowtie", "Modulation", "Electronic", *ct],
            bowtie_rows,
        ),
    }
    for part in parts or tables:
        header, rows = tables[part]
        print_table(header, rows(role))


if __name__ == "__main__":
    main(*sys.argv[1:])
