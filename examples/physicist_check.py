"""Faint lesions in real anatomy: `python -m examples.physicist_check [CHECK ...]`.

`contrast` inserts lesions into test slices, and asks how much of them survives, from few views and
at low dose. `discs` asks what a certified disc then says. `proxedge quality` has the tests that a
phantom allows.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.ndimage import distance_transform_edt, uniform_filter

import proxedge
from benchmarks.scoring import print_table
from benchmarks.subjects import subjects

SPARSE = {
    "scanner": {"kind": "ct-parallel", "views": 20, "noise_std": 0.02},
    "image": {"size": 128, "pixel_mm": 3.5, "fit": "scale"},
}
LOW_DOSE = {
    "scanner": {"kind": "ct-parallel", "views": 240, "photons": 2e4},
    "image": {"size": 256, "pixel_mm": 1.4, "fit": "scale"},
}
LPN = {"name": "pgd", "model": "ct-lpn"}
METHODS = {
    "FBP": {"name": "direct"},
    "TV": {"name": "tv"},
    "Diffusion": {"name": "diffusion", "model": "ct-diffusion", "samples": 4},
    "LPN": LPN,
    "Refined": LPN | {"refiner": "ct-refiner"},
}
LESIONS = [(10, 50), (20, 50), (20, 150)]  # diameter in mm, contrast in HU
DISCS_MM, CONTRASTS = (10, 20, 40), (30, 50, 100, 200)
CALIBRATION_SUBJECTS = 96


def distance(centre, tables):
    """Each pixel's distance in mm from a point, which is x + iy in mm with y downwards."""
    side = tables["image"]["size"]
    axis = (np.arange(side) - (side - 1) / 2) * tables["image"]["pixel_mm"]
    return abs(axis + 1j * axis[:, None] - centre)


def disc(centre, diameter, tables=SPARSE):
    inside = diameter / 2 - distance(centre, tables)
    return np.clip(inside / tables["image"]["pixel_mm"] + 0.5, 0, 1)


def scanned(hu, tables, work, **scanner):
    """The file of a simulated scan of these images."""
    source = Path(tempfile.mkdtemp(dir=work), "images.npz")
    np.savez(source, hu=hu.astype(np.float32))
    protocol = tables | {"scanner": tables["scanner"] | scanner}
    return proxedge.simulate(source, protocol=protocol, out=source.parent / "scan")[0]


def images_of(sinogram, tables):
    protocols = {name: tables | {"method": method} for name, method in METHODS.items()}
    return {n: proxedge.reconstruct_array(sinogram, protocol=x).image for n, x in protocols.items()}


def slices_of(paths, tables, count=1):
    """Each subject's slices with the most soft tissue, averaged down onto the grid."""
    side, found = tables["image"]["size"], []
    for hu in (np.load(path)["hu"] for path in paths):
        best = hu[np.argsort(-(abs(hu) < 150).sum((1, 2)))[:count]]
        found += [x.reshape(side, len(x) // side, side, -1).mean((1, 3)) for x in best]
    return np.array(found, np.float32)


def places_for(hu, diameters, tables, rng):
    """A pixel for each lesion, in soft tissue and apart, or `None` where there is no room."""
    pixel_mm, places = tables["image"]["pixel_mm"], []
    depth = distance_transform_edt(abs(uniform_filter(hu, 3)) < 150) * pixel_mm
    for diameter in diameters:
        free = np.argwhere(depth > diameter / 2)
        places.append(tuple(rng.choice(free)) if len(free) else None)
        if len(free):
            apart = distance(centre_of(places[-1], tables), tables) - diameter / 2 - 8
            depth = np.minimum(depth, apart)
    return places


def centre_of(place, tables):
    row, column = np.array(place) - (tables["image"]["size"] - 1) / 2
    return tables["image"]["pixel_mm"] * (column + 1j * row)


def check_contrast(tables, paths, work):
    """Each slice is scanned with and without its lesions, with the same noise."""
    healthy, rng = slices_of(paths, tables), np.random.default_rng(0)
    sizes, contrasts = zip(*LESIONS, strict=True)
    places = [places_for(hu, sizes, tables, rng) for hu in healthy]
    shapes = np.array(
        [
            [disc(centre_of(x, tables), mm, tables) for x, mm in zip(own, sizes, strict=True)]
            for own in places
        ]
    )
    added = np.einsum("nkij,k->nij", shapes, contrasts)
    without = np.load(scanned(healthy, tables, work))["sinogram"]
    lesions = np.load(scanned(added - 1000, tables, work, noise_std=None, photons=None))["sinogram"]
    before, after = images_of(without, tables), images_of(without + lesions, tables)
    rows = []
    for name in METHODS:
        change, cores = (after[name] - before[name])[:, None], shapes > 0.5
        kept = 100 * (change * cores).sum((2, 3)) / (added[:, None] * cores).sum((2, 3))
        errors = kept.std(axis=0, ddof=1) / len(kept) ** 0.5
        rows.append([name, *map("{:.0f} ± {:.0f}".format, kept.mean(axis=0), errors)])
    print_table(["Contrast kept (%)", *(f"{mm} mm, +{hu} HU" for mm, hu in LESIONS)], rows)


def check_sparse_and_low_dose(work):
    check_contrast(SPARSE, subjects("test", "openkbp")[-24:], work)
    check_contrast(LOW_DOSE, subjects("test", "tcga", "sbu")[:6], work)


def check_discs(work):
    """A lesion rules out the healthy value if its interval excludes the mean without the lesion."""
    paths, rng = subjects("test", "openkbp"), np.random.default_rng(0)
    protocol, calibration = SPARSE | {"method": METHODS["Refined"]}, Path(work, "calibration.npz")
    asked = {"epsilon": 0.1, "delta": 0.1, "discs": DISCS_MM, "lesions": True, "organs": False}
    proxedge.calibrate(paths[:CALIBRATION_SUBJECTS], protocol=protocol, out=calibration, **asked)
    healthy = slices_of(paths[CALIBRATION_SUBJECTS:], SPARSE, count=2)
    sizes, pipeline = sorted(2 * DISCS_MM, reverse=True), proxedge.Pipeline(protocol)
    spots = [
        (index, place, mm, disc(centre_of(place, SPARSE), mm))
        for index, hu in enumerate(healthy)
        for place, mm in zip(places_for(hu, sizes, SPARSE, rng), sizes, strict=True)
        if place
    ]
    found = defaultdict(list)
    for contrast in (0, *CONTRASTS, *(-x for x in CONTRASTS)):
        truth = healthy.copy()
        for index, *_, shape in spots:
            truth[index] += contrast * shape
        result = pipeline.run(scanned(truth, SPARSE, work))
        for mm in DISCS_MM:
            own = [spot for spot in spots if spot[2] == mm]
            centres = [(index, *place) for index, place, *_ in own]
            rows = proxedge.measure(result, calibration=calibration, at=centres, diameter=mm)
            for (index, *_, shape), row in zip(own, rows, strict=True):
                means = (np.average(x[index], weights=shape) for x in (truth, healthy))
                outside = [not row["lower"] <= mean <= row["upper"] for mean in means]
                found[mm, contrast].append([row["upper"] - row["lower"], *outside])
    cells = {
        key: "{:.0f} HU, {:.0%}, {:.0%}".format(*np.mean(x, axis=0)) for key, x in found.items()
    }
    contrasts = sorted({contrast for _, contrast in found})
    header = [f"{mm} mm ({len(found[mm, 0])} places)" for mm in DISCS_MM]
    rows = [[f"{x:+} HU" if x else "None", *(cells[mm, x] for mm in DISCS_MM)] for x in contrasts]
    print_table(["Lesion", *header], rows)


def main():
    checks = {"contrast": check_sparse_and_low_dose, "discs": check_discs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(checks)} (default: all)")
    with tempfile.TemporaryDirectory() as work:
        for name in parser.parse_args().checks or checks:
            checks[name](work)


if __name__ == "__main__":
    main()
