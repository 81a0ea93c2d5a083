"""What 512² slices cost: `python -m benchmarks.whole_slices`. Run it with OMP_NUM_THREADS=1.

Each pair takes turns in one run. The calibration is of phantoms, since neither its time nor its
files depend on the images, and is scaled up from 8 subjects to 100.
"""

import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import proxedge
from benchmarks.scoring import FAN, print_table
from proxedge.workflows.phantoms import phantom

SUBJECTS, SLICES, ROUNDS = 8, 4, 2
LPN = {"name": "pgd", "model": "ct-lpn"}


def tables(scanner: dict[str, Any], **method: Any) -> dict[str, Any]:
    image = {"size": 512, "pixel_mm": 0.7, "fit": "crop"}
    return {
        "scanner": scanner | {"views": 360, "photons": 2e4},
        "image": image,
        "method": LPN | method,
    }


def seconds(pipelines: list[proxedge.Pipeline], scan: Path) -> list[list[float]]:
    """For each: the set-up, and one slice."""
    times = np.empty((1 + ROUNDS, len(pipelines)))
    for turn, which in np.ndindex(times.shape):
        began = time.process_time()
        pipelines[which].run(scan)
        times[turn, which] = time.process_time() - began
    each = times[1:].min(axis=0)
    return np.stack([times[0] - each, each], axis=1).tolist()


def main() -> None:
    warnings.simplefilter("ignore")
    rng, refined = np.random.default_rng(0), tables(FAN, refiner="ct-refiner")
    with tempfile.TemporaryDirectory() as name:
        (images := (folder := Path(name)) / "images").mkdir()
        for index in range(SUBJECTS):
            hu = [np.kron(phantom(rng, 128), np.ones((4, 4))) for _ in range(SLICES)]
            np.savez(images / f"{index}", hu=hu, pixel_mm=0.7)
        np.savez(folder / "new.npz", hu=phantom(rng, 512), pixel_mm=0.7)
        began = time.process_time()
        proxedge.calibrate(images, protocol=refined, epsilon=0.5, delta=0.3, out=folder / "c.npz")
        hours = (time.process_time() - began) / 3600
        size = sum(file.stat().st_size for file in (folder / "c-work").rglob("*.npz")) / 1e9
        (scan,) = proxedge.simulate(folder / "new.npz", protocol=refined, out=folder / "scan.npz")
        pipelines = {
            "Even weights": proxedge.Pipeline(tables(FAN | {"weighting": "even"})),
            "Photon weights": proxedge.Pipeline(tables(FAN)),
            "Photon weights, refined and certified": proxedge.Pipeline(
                refined, calibration=folder / "c.npz"
            ),
        }
        times = seconds([*pipelines.values()], scan)
    ratios = ["", *(times[at][1] / times[at - 1][1] for at in (1, 2))]
    rows = [[work, *own, ratio] for work, own, ratio in zip(pipelines, times, ratios, strict=True)]
    print_table(
        ["`ct-lpn`, fan, 360 views", "Set-up (s)", "A slice (s)", "Against the row above"], rows
    )
    scale = 100 / SUBJECTS
    print(f"Calibrating on 100 subjects: {scale * hours:.2f} core-hours, and {scale * size:.1f} GB")


if __name__ == "__main__":
    main()
