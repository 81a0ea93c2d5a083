"""`calibrate --match` on another scanner's series: `python -m benchmarks.matching [SPLITS]`.

Each subject is scanned four times at a quarter of the dose, by `other_scanner`. The routine image
is the mean of those, and the low-dose image is the first. Subjects are split at random into an
archive, low-dose patients and new ones. The method is TV, which was trained on nobody, so every
subject can serve. The series state no kernel or dose, so the verdict has only their pixels.
"""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import proxedge
from benchmarks.other_scanner import WATER_PER_MM, Scanner
from benchmarks.scoring import print_table
from benchmarks.subjects import DATA
from proxedge.calib import body_mask
from proxedge.errors import ProxedgeError
from proxedge.runtime.resample import middle_part

SIDE, SPAN, SLICES = 128, 80, 2
ARCHIVE, LOW_DOSE = 100, 80
PROTOCOL = {
    "scanner": {"kind": "ct-image", "dose": 0.25},
    "method": {"name": "tv", "steps": 30, "keep_noise": 0.5},
}
LEVELS = {"epsilon": 0.1, "delta": 0.1}
OTHERS = {"half": (Scanner(), 0.5), "soft": (Scanner("soft"), 1), "sharp": (Scanner("sharp"), 1)}


def anatomies() -> Iterator[tuple[str, np.ndarray, float]]:
    """The heads and necks of OpenKBP, the one collection with enough subjects, enlarged."""
    for path in sorted(DATA.glob("ct_slices/openkbp_*.npz")):
        with np.load(path) as stored:
            hu, pixel_mm = stored["hu"], float(stored["pixel_mm"][0])
        drawn = ((np.arange(SLICES) + 0.5) * len(hu) / SLICES).astype(int)
        middle = middle_part(hu[drawn].astype("f4") + 1000, (SIDE, SIDE), (SPAN, SPAN)) - 1000
        yield path.stem, middle, pixel_mm * SPAN / SIDE


def scan_all(folder: Path) -> list[str]:
    """The tube makes up for most of a slice's size, and varies by ±20% between patients."""
    rng = np.random.default_rng(0)
    names, images, pixels = zip(*anatomies(), strict=True)
    hu, pixel_mm = np.concatenate(images), np.repeat(pixels, SLICES)
    diameter = 2 * pixel_mm * np.sqrt(np.maximum(hu / 1000 + 1, 0).sum(axis=(1, 2)) / np.pi)
    photons = 5e5 * np.exp(0.8 * WATER_PER_MM * (diameter - 280)) * (2 / pixel_mm) ** 3
    photons *= np.repeat(rng.uniform(0.8, 1.25, len(names)), SLICES)
    quarters = Scanner().scanned(hu, pixel_mm, photons / 4, 4, rng)
    kinds = {"routine": quarters.mean(axis=0), "low": quarters[0]}
    for kind, (scanner, share) in OTHERS.items():
        kinds[kind] = scanner.scanned(hu, pixel_mm, share * photons / 4, 1, rng)[0]
    for kind, stack in kinds.items():
        (folder / kind).mkdir()
        for name, own, size in zip(names, np.split(stack, len(names)), pixels, strict=True):
            np.savez(
                folder / kind / name, hu=np.rint(own).astype("i2"), pixel_mm=size, subject=name
            )
    return list(names)


def row(folder: Path, names: list[str], split: int) -> list[Any]:
    order = np.random.default_rng(split).permutation(names).tolist()
    archive, low_dose, new = (
        order[:ARCHIVE],
        order[ARCHIVE:][:LOW_DOSE],
        order[ARCHIVE + LOW_DOSE :],
    )

    def series(kind: str, subjects: list[str]) -> list[Path]:
        return [folder / kind / f"{name}.npz" for name in subjects]

    def results(way: str, kind: str) -> list[Any]:
        pipeline = proxedge.Pipeline(PROTOCOL, calibration=folder / f"{way}{split}.npz")
        return [pipeline.run(path) for path in series(kind, new)]

    def scores(some: list[Any]) -> np.ndarray:
        """The miss rate and the mean length."""
        rows = []
        for result, path in zip(some, series("routine", new), strict=True):
            truth, body = np.load(path)["hu"], body_mask(result.image)
            missed = (truth < result.lower) | (truth > result.upper)
            rows += [
                [
                    x.mean(axis=(1, 2), where=body).mean()
                    for x in (missed, result.upper - result.lower)
                ]
            ]
        return np.mean(rows, axis=0)

    def covered(some: list[Any]) -> str:
        return f"{np.mean([x.record['calibration']['covered'] for x in some]):.0%}"

    asked: dict[str, Any] = {"protocol": PROTOCOL, **LEVELS}
    try:
        out = folder / f"match{split}.npz"
        found = proxedge.calibrate(
            series("routine", archive), match=series("low", low_dose), **asked, out=out
        )
    except ProxedgeError as error:
        print(error, file=sys.stderr)
        return [split, "refused"]
    out = folder / f"truth{split}.npz"
    proxedge.calibrate(series("low", archive), truth=series("routine", archive), **asked, out=out)
    matched = results("match", "low")
    (missed, length), (_, paired) = scores(matched), scores(results("truth", "low"))
    return [
        split,
        found["match"]["adjustment"]["dose"],
        found["match"]["subjects_needed"],
        f"{missed:.1%}",
        f"{length:.1f} / {paired:.1f} ({length / paired - 1:+.0%})",
        covered(matched),
        *(covered(results("match", kind)) for kind in OTHERS),
    ]


def main(splits: str = "1") -> None:
    warnings.simplefilter("ignore")
    header = ["Split", "Dose found", "Patients needed", "Missed", "Length / with `--truth` (HU)"]
    header += ["Covered", "Half the dose", "Soft kernel", "Sharp kernel"]
    with tempfile.TemporaryDirectory() as folder:
        names = scan_all(Path(folder))
        print(f"{len(names)} subjects")
        print_table(header, [row(Path(folder), names, split) for split in range(int(splits))])


if __name__ == "__main__":
    main(*sys.argv[1:])
