"""A measured spiral, beside BART: `python -m benchmarks.mri_spiral`. It needs `bart` on the path.

It has no ground truth. So each method gets every third arm, and predicts the others from its own
image and coil maps. BART's weight is tuned on those very arms. Ours has its defaults.
"""

import subprocess
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.mri_brain import OURS, coil_images, timed
from benchmarks.scoring import print_table
from benchmarks.subjects import DATA
from proxedge.runtime.linear.nufft import complex_nufft
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

SIDE = 192


def ours(kspace: np.ndarray, points: np.ndarray, method: Mapping[str, Any]) -> np.ndarray:
    tables = {"scanner": {"kind": "mri-noncartesian"}, "image": {"size": SIDE}, "method": method}
    scan = Scan(Stack.of(kspace[None]), "kspace", trajectory=points)
    return coil_images(tables, scan)


def bart(folder: Path, command: str, **arrays: np.ndarray) -> np.ndarray:
    """The command's last file. BART's axes are the reverse of NumPy's."""
    for name, array in arrays.items():
        (folder / f"{name}.hdr").write_text(
            f"# Dimensions\n{' '.join(map(str, array.shape[::-1]))}"
        )
        array.astype(np.complex64).tofile(folder / f"{name}.cfl")
    subprocess.run(["bart", *command.split()], cwd=folder, check=True, capture_output=True)
    return np.fromfile(folder / f"{command.split()[-1]}.cfl", np.complex64)


def bart_maps(folder: Path, kspace: np.ndarray, points: np.ndarray) -> np.ndarray:
    """By ESPIRiT, from the gridded centre."""
    cells = np.dstack([SIDE * points[..., ::-1], 0 * points[..., 0]])
    inner = np.linalg.norm(cells, axis=-1).max(0) < 23
    arrays = {"k": kspace[..., None], "t": cells, "ki": kspace[..., inner, None]}
    bart(folder, "nufft -i -d 48:48:1 ti ki low", **arrays, ti=cells[:, inner])
    bart(folder, "fft -u 3 low centre")
    bart(folder, f"resize -c 0 {SIDE} 1 {SIDE} centre padded")
    return bart(folder, "ecalib -m 1 -c 0 padded maps").reshape(-1, SIDE, SIDE)


def bart_pics(folder: Path, maps: np.ndarray, weight: float, steps: int) -> np.ndarray:
    command = f"pics -S -e -l1 -r {weight} -i {steps} -t t k maps image"
    return maps * bart(folder, command).reshape(SIDE, SIDE)


def main() -> None:
    with np.load(DATA / "volumes" / "measured" / "phantom_spiral.npz") as stored:
        kspace, points = stored["kspace"], stored["trajectory"]
    kspace = kspace / np.abs(kspace).max()
    kept = np.arange(len(points)) % 3 == 0
    fourier = complex_nufft((SIDE, SIDE), points[..., 0], points[..., 1])
    outer = ~kept[:, None] & (np.linalg.norm(points, axis=-1) * SIDE > 24)

    def errors(coil_images: np.ndarray) -> list[float]:
        """Conventions of scale differ, so one factor is fitted on the arms that were given."""
        predicted = fourier(coil_images.astype(np.complex64))
        given = predicted[:, kept]
        missed = predicted * np.vdot(given, kspace[:, kept]) / np.vdot(given, given) - kspace
        return [np.linalg.norm(missed[:, x]) / np.linalg.norm(kspace[:, x]) for x in (~kept, outer)]

    runs = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        maps, maps_seconds = timed(partial(bart_maps, folder, kspace[:, kept], points[kept]))
        for steps in (30, 100, 300):
            pics = partial(bart_pics, folder, maps, steps=steps)
            tried = [timed(partial(pics, weight)) for weight in (1e-5, 1e-4, 3e-4, 1e-3, 3e-3)]
            best = min((errors(images) for images, _ in tried), key=sum)
            runs[f"BART, {steps} steps"] = best, maps_seconds + min(time for _, time in tried)
    for label, method in OURS.items():
        tried = [timed(partial(ours, kspace[:, kept], points[kept], method)) for _ in range(2)]
        runs[label] = errors(tried[0][0]), min(time for _, time in tried)
    peer = runs["BART, 100 steps"][1]
    print_table(
        ["Method", "Relative error", "Beyond the centre", "Seconds", "Time ÷ BART's at 100"],
        [(n, *(f"{x:.4f}" for x in found), time, time / peer) for n, (found, time) in runs.items()],
    )


if __name__ == "__main__":
    main()
