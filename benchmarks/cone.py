"""Cone-beam quality: `python -m benchmarks.cone [volumes | development | tube | rod] [PICTURE]`.

TV's strength is tuned for each scan, on the very score that is reported. The LPN has its defaults.
"""

import sys
from functools import partial
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.gallery import draw_rows
from benchmarks.scoring import FILTERS, best_fbp, best_strength, print_table, run, score
from benchmarks.subjects import DATA
from proxedge import reconstruct_array
from proxedge.files.images.opening import read_images
from proxedge.files.images.slices import Images
from proxedge.files.raw.scans import read_scan
from proxedge.workflows.batch.simulating import simulate_source
from proxedge.workflows.recipes import load_protocol

VOLUMES = DATA / "volumes"
TEST = ("lungfcp_001", "cmbcrc_ct_001", "head_phantom")
DEVELOPMENT = ("acrinflt_001", "lidc_001", "radiogenomics_001")
CONE = {"kind": "ct-cone", "source_to_axis_mm": 1000, "source_to_detector_mm": 1500}
LPN: dict[str, Any] = {"name": "pgd", "model": "ct-lpn"}
SLICES = 16
SIMULATED = {"scanner": CONE | {"views": 40, "photons": 1e5}, "image": {"size": 256}}


def middle_slab(name: str) -> Images[np.ndarray]:
    with np.load(VOLUMES / "ct_volumes" / f"{name}.npz") as stored, TemporaryDirectory() as folder:
        first, path = (len(stored["hu"]) - SLICES) // 2, Path(folder, f"{name}.npz")
        np.savez(path, hu=stored["hu"][first : first + SLICES], spacing_mm=stored["spacing_mm"])
        return read_images(path)


def volume_row(name: str) -> list[Any]:
    scan = simulate_source(middle_slab(name), load_protocol(SIMULATED), seed=0)
    fdk, tv = best_fbp(scan, SIMULATED)[0], best_strength(scan, SIMULATED, 2, name="tv")[0]
    lpn = score(scan, SIMULATED, **LPN)
    print(name, fdk, tv, lpn, file=sys.stderr)
    return [f"`{name}`", fdk, tv, lpn]


def volumes(names: tuple[str, ...]) -> None:
    rows = [volume_row(name) for name in names]
    mean = ["Mean", *np.mean([row[1:] for row in rows], 0).tolist()]
    print_table(["PSNR (dB)", "Best FDK", "Tuned TV", "`ct-lpn`"], [*rows, mean])


def tube(picture: str | None) -> None:
    """From every 8th view, the error on the others, in the rows whose rays stay in the volume."""
    scan = read_scan(VOLUMES / "measured" / "cylinder_cone.npz")
    whole = load_protocol({"scanner": {"kind": "ct-cone"}}).open(scan)
    geometry, measured = whole.geometry, np.asarray(whole.scan.data)
    held_back = np.s_[20:-20, np.arange(scan.data.shape[1]) % 8 > 0]

    def tried(**method: Any) -> tuple[float, np.ndarray]:
        image = run(scan, {"scanner": {"kind": "ct-cone", "view_step": 8}}, **method)[0].image
        predicted = geometry.for_direct().operator.forward(geometry.scale.to_working(image))
        residual = (predicted - measured)[held_back]
        error = float(np.sqrt(np.mean(residual**2)))
        print(method, f"mean {residual.mean():.4f}, spread {residual.std():.4f}", file=sys.stderr)
        return error, np.asarray(image)

    found = {
        "FDK": min((tried(name="direct", filter=name) for name in FILTERS), key=itemgetter(0)),
        "TV": min((tried(name="tv", strength=x) for x in (1, 2, 4)), key=itemgetter(0)),
        "LPN": tried(**LPN),
    }
    print_table(["45 views", "Error"], [(name, f"{x:.4f}") for name, (x, _) in found.items()])
    if picture:
        images = {
            "FDK, 360 views": run(scan, {"scanner": {"kind": "ct-cone"}}, name="direct")[0].image
        }
        images |= {f"{name}, 45 views": image for name, (_, image) in found.items()}
        cuts = {"axial": np.s_[60], "coronal": np.s_[:, 86], "sagittal": np.s_[:, :, 86]}
        rows = [{f"{n}, {plane}": x[at] for n, x in images.items()} for plane, at in cuts.items()]
        draw_rows(picture, rows, (-1100, 600), 2.6)


def rod() -> None:
    """One view of a round rod stands for all. Its image is averaged round the axis."""
    stored = np.load(VOLUMES / "measured" / "specimen_cone_one_view.npz")
    view = -np.log(stored["transmission"] / stored["air_level"])
    names = {"source_to_axis_mm": "source_axis_mm", "source_to_detector_mm": "source_detector_mm"}
    names |= {"detector_mm": "pixel_mm", "axis": "axis_column", "centre_row": "centre_row"}
    scanner = {"kind": "ct-cone"} | {key: float(stored[name]) for key, name in names.items()}
    tables = {"scanner": scanner, "image": {"size": 200, "units": "magnitude"}}
    image = reconstruct_array(np.repeat(view[:, None], 180, 1), protocol=tables).image
    ring = np.hypot(*np.ogrid[-99.5:100, -99.5:100]).astype(int)
    ours = np.stack([image[:, ring == radius].mean(1) for radius in range(100)], 1)
    pair = (x[30:470, 5:].ravel() for x in (ours, stored["vendor_slice"]))
    print(f"FDK correlates {np.corrcoef(*pair)[0, 1]:.3f} with the vendor's slice")


def main(task: str = "volumes", picture: str | None = None) -> None:
    tasks = {"volumes": partial(volumes, TEST), "development": partial(volumes, DEVELOPMENT)}
    (tasks | {"tube": partial(tube, picture), "rod": rod})[task]()


if __name__ == "__main__":
    main(*sys.argv[1:])
