"""A physicist's check of sparse-view CT: `python -m examples.physicist_check`.

It measures HU accuracy and edge sharpness on a phantom. Then it inserts faint lesions into test
slices, and asks how much of their contrast survives and whether calibrated intervals cover them.
Change `SCANNER` to your own protocol. `--picture FILE.png` draws what it saw.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import binary_erosion
from scipy.optimize import curve_fit
from scipy.special import ndtr

import proxedge
from benchmarks.scoring import print_table
from benchmarks.subjects import subjects
from proxedge.calib import body_mask

SIDE, PIXEL_MM = 128, 3.5
SCANNER = {"kind": "ct-parallel", "views": 20, "noise_std": 0.02}
METHODS = {
    "FBP": {"name": "direct"},
    "TV": {"name": "tv"},
    "LPN": {"name": "pgd", "model": "ct-lpn", "samples": 19},
    "Diffusion": {"name": "diffusion", "model": "ct-diffusion", "samples": 19},
}
INSERTS = {"Water": 0, "Air": -1000, "Fat": -100, "Acrylic": 120, "Bone": 900}
INSERT_MM, BODY_MM = 44, 220
LESIONS = [(10, 50), (20, 50), (20, 150)]  # diameter in mm, contrast in HU
CALIBRATION_SUBJECTS, LESION_SUBJECTS = 30, 16
EPSILON = DELTA = 0.1


def protocol(method=METHODS["FBP"], **scanner):
    image = {"size": SIDE, "pixel_mm": PIXEL_MM}
    return {"scanner": SCANNER | scanner, "image": image, "method": method}


def distance(centre, side=SIDE):
    """Each pixel's distance in mm from a point, which is x + iy in mm with y downwards."""
    axis = (np.arange(side) - (side - 1) / 2) * PIXEL_MM * SIDE / side
    return abs(axis + 1j * axis[:, None] - centre)


def disc(centre, diameter, side=SIDE):
    return np.clip((diameter / 2 - distance(centre, side)) * side / (PIXEL_MM * SIDE) + 0.5, 0, 1)


def scanned(hu, work, **scanner):
    """The sinograms of these images, and the images on the protocol's grid."""
    source = Path(tempfile.mkdtemp(dir=work), "images.npz")
    np.savez(source, hu=hu.astype(np.float32))
    (path,) = proxedge.simulate(source, protocol=protocol(**scanner), out=source.parent / "scan")
    with np.load(path) as scan:
        return scan["sinogram"], scan["truth"]


def edge_width(image, centre):
    """The distance in mm over which an insert's edge rises from 10% to 90%."""

    def profile(radius, inside, outside, edge, blur):
        return inside + (outside - inside) * ndtr((radius - edge) / blur)

    near = distance(centre) < INSERT_MM * 0.8
    guess = (image[distance(centre) < 5].mean(), 0, INSERT_MM / 2, PIXEL_MM)
    return 2.563 * abs(curve_fit(profile, distance(centre)[near], image[near], guess)[0][3])


def check_phantom(work):
    centres = dict(zip(INSERTS, [0, *(65 * 1j ** (np.arange(4) + 0.3))], strict=True))
    hu = -1000 + 1000 * disc(0, BODY_MM, 4 * SIDE)
    hu += sum(INSERTS[name] * disc(centres[name], INSERT_MM, 4 * SIDE) for name in INSERTS)
    sinogram, truth = scanned(hu[None], work)
    images = {"Truth": truth[0]}
    for name, method in METHODS.items():
        images[name] = proxedge.reconstruct_array(sinogram, protocol=protocol(method)).image[0]
    rows = []
    for name, image in images.items():
        errors = [image[distance(centres[k]) < INSERT_MM / 3].mean() - INSERTS[k] for k in INSERTS]
        widths = [edge_width(image, centres[k]) for k in ("Bone", "Acrylic")]
        rows.append([name, *(f"{round(e):+d}" for e in errors), *(f"{w:.1f}" for w in widths)])
    header = [f"{name}, {value} HU" for name, value in INSERTS.items()]
    print_table(["Error (HU)", *header, "Bone edge (mm)", "Acrylic edge (mm)"], rows)
    return images


def slice_of(path):
    """The slice with the most soft tissue."""
    hu = np.load(path)["hu"]
    return hu[(abs(hu) < 150).sum((1, 2)).argmax()].astype(np.float32)


def lesions_for(hu, rng):
    """One of each kind, in soft tissue and apart: `[kinds, rows, columns]`, from 0 to 1."""
    free, shapes = binary_erosion(abs(hu) < 150, iterations=3), []
    for diameter, _ in LESIONS:
        row, column = rng.choice(np.argwhere(free)) - (SIDE - 1) / 2
        centre = PIXEL_MM * (column + 1j * row)
        shapes.append(disc(centre, diameter))
        free &= distance(centre) > 30
    return np.stack(shapes)


def calibrated(method, paths, work):
    folder = Path(tempfile.mkdtemp(dir=work))
    for path in paths:
        np.savez(folder / path.name, hu=slice_of(path))
    out = folder.with_suffix(".npz")
    proxedge.calibrate(folder, protocol=protocol(method), epsilon=EPSILON, delta=DELTA, out=out)
    return out


def check_lesions(work):
    """Each slice is scanned with and without its lesions, with the same noise."""
    paths, rng = subjects("test", "openkbp"), np.random.default_rng(0)
    healthy = np.stack([slice_of(path) for path in paths[-LESION_SUBJECTS:]])
    shapes = np.stack([lesions_for(hu, rng) for hu in healthy])
    added = np.einsum("nkij,k->nij", shapes, [contrast for _, contrast in LESIONS])
    without, truth = scanned(healthy, work)[0], healthy + added
    data = without + scanned(added - 1000, work, noise_std=0)[0]
    images, rows = {"Truth": truth[0]}, []
    for name, method in METHODS.items():
        sampled = "samples" in method
        calibration = calibrated(method, paths[:CALIBRATION_SUBJECTS], work) if sampled else None
        result = proxedge.reconstruct_array(
            data, protocol=protocol(method), calibration=calibration
        )
        change = result.image - proxedge.reconstruct_array(without, protocol=protocol(method)).image
        images[name] = result.image[0]
        for kind, (diameter, contrast) in enumerate(LESIONS):
            core = shapes[:, kind] > 0.5
            kept = 100 * (change * core).sum((1, 2)) / (added * core).sum((1, 2))
            row = [name, f"{diameter} mm, +{contrast} HU"]
            row.append(f"{kept.mean():.0f} ± {kept.std(ddof=1) / len(kept) ** 0.5:.0f}")
            if sampled:
                covered = (result.lower <= truth) & (truth <= result.upper)
                shares = (
                    covered[core],
                    covered[body_mask(result.image)],
                    (result.lower > healthy)[core],
                )
                row += [f"{100 * share.mean():.0f}" for share in shares]
                row.append(f"{(result.upper - result.lower)[core].mean():.0f}")
            rows.append(row + ["–"] * (7 - len(row)))
    header = ["Method", "Lesion", "Contrast kept (%)", "Lesion covered (%)", "Body covered (%)"]
    print_table([*header, "Healthy value ruled out (%)", "Width (HU)"], rows)
    return images, shapes[0].sum(0)


def draw(path, phantom, slices, lesions):
    figure = Figure(figsize=(11, 4.7), layout="constrained")
    grid = figure.subplots(2, len(phantom), subplot_kw={"xticks": [], "yticks": []})
    for axes, images in zip(grid, (phantom, slices), strict=True):
        rows, columns = np.nonzero(body_mask(images["Truth"]))
        for axis, (name, image) in zip(axes, images.items(), strict=True):
            axis.imshow(image, cmap="gray", vmin=-250, vmax=350)
            reach = max(np.ptp(rows), np.ptp(columns)) / 2 + 4
            x, y = ((n.min() + n.max()) / 2 for n in (columns, rows))
            axis.set(title=name, xlim=(x - reach, x + reach), ylim=(y + reach, y - reach))
    grid[1, 0].contour(lesions, [0.02], colors="#ff9500", linewidths=0.8)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path)
    picture = parser.parse_args().picture
    # Arrays in memory count as measured, but these were simulated like the calibration's.
    warnings.filterwarnings("ignore", ".*simulated")
    with tempfile.TemporaryDirectory() as work:
        seen = check_phantom(work), *check_lesions(work)
    if picture:
        draw(picture, *seen)


if __name__ == "__main__":
    main()
