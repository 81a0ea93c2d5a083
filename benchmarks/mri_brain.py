"""The measured 8-coil brain, beside SigPy: `python -m benchmarks.mri_brain [PICTURE.png]`.

It has no ground truth. So a tenth of its samples is held back, and each method predicts them from
its own image and coil maps. SigPy's weight is tuned on those very samples. Ours has its defaults.
"""

import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from benchmarks.scoring import print_table
from benchmarks.subjects import DATA
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.estimates import Request
from proxedge.runtime.mri.coil_scanner import complex_maps
from proxedge.runtime.mri.coils import centre_of
from proxedge.runtime.mri.masked import centred_fourier
from proxedge.runtime.reconstruct import Reconstructor
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.recipes import load_recipe

SPLITS = 3
OURS = {
    "TV": {"name": "tv"},
    "`mr-lpn`, PGD": {"name": "pgd", "model": "mr-lpn"},
    "`mr-lpn`, ADMM": {"name": "admm", "model": "mr-lpn"},
}


def load() -> tuple[np.ndarray, np.ndarray]:
    with np.load(DATA / "measured" / "brain_8coil_kspace.npz") as stored:
        return stored["kspace"], stored["mask"]


def held_back(mask: np.ndarray, seed: int) -> np.ndarray:
    """A tenth of the samples. None is from the centre, which ESPIRiT needs whole."""
    outer, held = mask.copy(), np.zeros_like(mask)
    outer[centre_of(mask)] = False
    rng = np.random.default_rng(seed)
    held.flat[rng.choice(np.flatnonzero(outer), mask.sum() // 10, replace=False)] = True
    return held


def prediction_error(coil_images: np.ndarray, kspace: np.ndarray, held: np.ndarray) -> float:
    predicted = centred_fourier(held)(coil_images)
    return float(np.linalg.norm((predicted - kspace)[:, held]) / np.linalg.norm(kspace[:, held]))


def coil_images(tables: Mapping[str, Any], scan: Scan) -> np.ndarray:
    """Of one slice, from nothing: the model is loaded and the maps are estimated.

    A result holds only the magnitude, so this takes the complex image from below the `Pipeline`.
    """
    protocol = load_recipe(tables)
    acquisition = protocol.open(scan)
    reconstructor = Reconstructor(protocol, acquisition.geometry, Engine())
    ((real, imag),) = (x.unknowns for x in reconstructor.estimates(acquisition.blocks(), Request()))
    maps = complex_maps(acquisition.geometry.problem(next(iter(acquisition.scan.data))).inputs)
    return maps * (real + 1j * imag)


def ours(kspace: np.ndarray, mask: np.ndarray, method: Mapping[str, Any]) -> np.ndarray:
    scan = Scan(Stack.of(kspace[None] * mask), "kspace", mask=mask)
    return coil_images({"scanner": {"kind": "mri-cartesian"}, "method": method}, scan)


def sigpy_maps(kspace: np.ndarray) -> np.ndarray:
    from sigpy.mri.app import EspiritCalib

    return EspiritCalib(kspace, show_pbar=False).run()


def sigpy_wavelet(kspace: np.ndarray, maps: np.ndarray, weight: float) -> np.ndarray:
    from sigpy.mri.app import L1WaveletRecon

    return maps * L1WaveletRecon(kspace, maps, weight * np.abs(kspace).max(), show_pbar=False).run()


def timed(function: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def draw(path: str, kspace: np.ndarray, mask: np.ndarray, weight: float) -> None:
    from benchmarks.gallery import draw_rows

    coil_images = {
        "Zero-filled": centred_fourier(mask).adjoint(kspace),
        "SigPy, L1 wavelet": sigpy_wavelet(kspace, sigpy_maps(kspace), weight),
        "TV": ours(kspace, mask, OURS["TV"]),
        "mr-lpn": ours(kspace, mask, OURS["`mr-lpn`, PGD"]),
    }
    row = {title: np.linalg.norm(x, axis=0) for title, x in coil_images.items()}
    draw_rows(path, [row], (0, np.percentile(row["mr-lpn"], 99.5)), inches=2.6)


def main(picture: str | None = None) -> None:
    kspace, mask = load()
    runs: dict[str, list[tuple[float, float]]] = {}
    weight = None
    for seed in range(SPLITS):
        held = held_back(mask, seed)
        kept = kspace * ~held
        score = partial(prediction_error, kspace=kspace, held=held)
        maps, maps_seconds = timed(partial(sigpy_maps, kept))
        if weight is None:
            weights = 2.5e-5 * 2.0 ** np.arange(6)
            weight = min(weights, key=lambda w: score(sigpy_wavelet(kept, maps, w)))
            assert weights[0] < weight < weights[-1], "the best weight must lie inside the range"
        images, seconds = timed(partial(sigpy_wavelet, kept, maps, weight))
        runs.setdefault("SigPy, L1 wavelet", []).append((score(images), maps_seconds + seconds))
        runs.setdefault("The same, not counting its maps", []).append((score(images), seconds))
        for name, method in OURS.items():
            images, seconds = timed(partial(ours, kept, mask & ~held, method))
            runs.setdefault(name, []).append((score(images), seconds))
    peer = min(seconds for _, seconds in runs["SigPy, L1 wavelet"])
    rows = []
    for name, each in runs.items():
        errors, seconds = np.transpose(each)
        rows.append((name, f"{errors.mean():.3f}", seconds.min(), seconds.min() / peer))
    print(f"Mean error and least time of {SPLITS} splits\n")
    print_table(["Method", "Relative error", "Seconds", "Time ÷ SigPy's"], rows)
    if picture:
        draw(picture, kspace, mask, weight)


if __name__ == "__main__":
    main(*sys.argv[1:])
