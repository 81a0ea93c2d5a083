"""Which slices are taken for one patient's: `python -m benchmarks.calibration_copies`."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.scoring import print_table
from benchmarks.subjects import DATA
from proxedge.calib.risk.copies import Match, most_alike, sketches
from proxedge.runtime.resample import resample
from proxedge.workflows.phantoms import phantom


def slices_of(path: Path) -> np.ndarray:
    with np.load(path) as stored:
        return stored["hu" if "hu" in stored else "magnitude"].astype(np.float32)


def closest(subjects: Iterable[np.ndarray]) -> tuple[Match, float]:
    return most_alike((str(at), sketches(slices)) for at, slices in enumerate(subjects))


def strangers(ct: list[np.ndarray]) -> Iterator[tuple[str, list[np.ndarray]]]:
    rng = np.random.default_rng(1)
    yield "CT", ct
    yield "MR", [slices_of(path) for path in sorted(DATA.glob("**/mr_slices/*.npz"))]
    yield "The demo's phantoms", [phantom(rng, 64)[None] for _ in range(2000)]


def copies(ct: list[np.ndarray]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for path in sorted(DATA.glob("volumes/*_volumes/*.npz")):
        volume, spacing = slices_of(path), float(np.load(path)["spacing_mm"][0])
        step = max(1, int(5.1 / spacing))
        yield f"`{path.stem}`, {step * spacing:.1f} mm apart", volume[:-step], volume[step:]
    rng = np.random.default_rng(0)
    middle = np.stack([resample(slices[len(slices) // 2], (128, 128)) for slices in ct])
    for noise in (20, 50):
        first, second = middle + rng.normal(0, noise, (2, *middle.shape))
        yield f"CT at 128², with other noise of {noise} HU", first, second
    yield "CT at 128², resampled to 90² and rescaled", middle, 3 * resample(middle, (90, 90)) + 7
    yield "CT at 128², mirrored", middle, middle[..., ::-1]
    yield "CT at 128², shifted by 3 and 5 pixels", middle, np.roll(middle, (3, 5), axis=(1, 2))
    moved = np.roll(np.rot90(middle, axes=(1, 2)), 1, axis=2) + rng.normal(0, 20, middle.shape)
    yield "CT at 128², turned, shifted and with noise of 20 HU", middle, moved


def main() -> None:
    ct = [slices_of(path) for path in sorted((DATA / "ct_slices").glob("*.npz"))]
    rows = []
    for name, group in strangers(ct):
        began = time.process_time()
        match, limit = closest(group)
        seconds = time.process_time() - began
        rows.append((name, len(group), sum(map(len, group)), match.z, limit, seconds))
    print_table(["Different subjects", "Subjects", "Slices", "Largest z", "Limit", "CPU s"], rows)
    rows = []
    for name, first, second in copies(ct):
        pairs = [closest(pair) for pair in zip(first[:, None], second[:, None], strict=True)]
        refused = np.mean([match.z >= limit for match, limit in pairs])
        rows.append((name, len(pairs), f"{refused:.0%}"))
    print_table(["Two slices of one subject", "Pairs", "Refused"], rows)


if __name__ == "__main__":
    main()
