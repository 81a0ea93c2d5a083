"""A field smaller than the body, and a body wider than the detector, on test subjects.

python -m benchmarks.field
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.ndimage import binary_opening

from benchmarks.subjects import DATA, subjects
from proxedge import Pipeline
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.simulation import simulate_scan

SIDE = 256
METHODS: dict[str, dict[str, Any]] = {
    "direct": {"name": "direct"},
    "tv": {"name": "tv"},
    "ct-lpn": {"name": "pgd", "model": "ct-lpn"},
}
FAN = {
    "kind": "ct-fan",
    "detector": "curved",
    "source_to_axis_mm": 540.0,
    "source_to_detector_mm": 950.0,
}


@dataclass(frozen=True)
class Case:
    scanner: dict[str, Any]
    sinogram: np.ndarray
    truth: np.ndarray
    pixel_mm: float

    @property
    def body_pixels(self) -> int:
        """The body's width. The table is too thin to count."""
        body = binary_opening(self.truth > -500, np.ones((9, 9)))
        return int(np.ptp(np.flatnonzero(body.any(0)))) + 1

    def run(self, method: str, side: int) -> tuple[np.ndarray, float]:
        """The image, and the processor's seconds from nothing."""
        image = {"size": side, "pixel_mm": self.pixel_mm}
        tables = {"scanner": self.scanner, "image": image, "method": METHODS[method]}
        began = time.process_time()
        result = Pipeline(tables, device="cpu").run(self.sinogram)
        return result.image[0], time.process_time() - began


def xcist() -> Iterator[Case]:
    for path in sorted((DATA / "scanner").glob("axial_*.npz")):
        with np.load(path) as scan:
            own = {key: scan[key].tolist() for key in ("angles_deg", "axis", "detector_mm")}
            truth = scan["truth_hu"].reshape(SIDE, SIDE).astype(np.float32)
            yield Case(FAN | own, scan["sinogram"][0], truth, float(scan["pixel_mm"]))


def simulated(views: int, count: int) -> Iterator[Case]:
    paths = subjects("test", "tcga", "sbu")
    for path in paths[:: max(len(paths) // count, 1)][:count]:
        with np.load(path) as source:
            hu = source["hu"][:1].clip(-1000)
            pixel_mm = float(source["pixel_mm"][0]) * hu.shape[-1] / SIDE
        scanner = FAN | {"views": views, "detectors": 400, "detector_mm": 1.76 * pixel_mm}
        image = {"size": SIDE, "pixel_mm": pixel_mm}
        protocol = Protocol.from_tables({"scanner": scanner | {"photons": 1e5}, "image": image})
        scan = simulate_scan(hu, "HU", protocol)
        sinogram, truth = np.asarray(scan.data)[0], np.asarray(scan.truth)[0]
        yield Case(scanner | {"axis": 199.5}, sinogram, truth, pixel_mm)


def small_field(case: Case, method: str) -> list[float]:
    """The errors of a cut from the whole image and of half the body's width, and their times."""
    side = 2 * round(case.body_pixels / 4)
    cut = (slice((SIDE - side) // 2, (SIDE + side) // 2),) * 2
    (whole, slow), (small, quick) = case.run(method, SIDE), case.run(method, side)
    errors = [float(np.sqrt(np.mean((x - case.truth[cut]) ** 2))) for x in (whole[cut], small)]
    return [*errors, slow, quick]


def truncated(case: Case, method: str) -> float:
    """The mean error inside the circle that 70% of the body's width fills."""
    radius, scanner = 0.35 * case.body_pixels, case.scanner
    angle = np.arcsin(radius * case.pixel_mm / scanner["source_to_axis_mm"])
    cells = angle * scanner["source_to_detector_mm"] / scanner["detector_mm"]
    first = round((case.sinogram.shape[1] - 1) / 2 - cells)
    columns = slice(first, -first)
    narrow = scanner | {"axis": scanner["axis"] - first, "detectors": None}
    image, _ = replace(case, scanner=narrow, sinogram=case.sinogram[:, columns]).run(method, SIDE)
    places = np.arange(SIDE) - (SIDE - 1) / 2
    return float((image - case.truth)[np.hypot(places, places[:, None]) < radius].mean())


def main() -> None:
    independent, sparse, dense = list(xcist()), list(simulated(60, 3)), list(simulated(360, 10))
    print("| Half the body's width | Cut from the whole (HU) | Small field | Worst ratio | Time |")
    print("|---|---|---|---|---|")
    for name, cases, method in [
        ("XCIST, 500 views", independent, "ct-lpn"),
        ("XCIST, 500 views", independent, "tv"),
        ("Simulated, 60 views", sparse, "ct-lpn"),
    ]:
        whole, small, slow, quick = np.transpose([small_field(one, method) for one in cases])
        print(
            f"| {name}, `{method}` | {whole.mean():.1f} | {small.mean():.1f} "
            f"| {max(small / whole):.2f} | {quick.sum() / slow.sum():.2f} |"
        )
    print(
        "\n| 70% of the body's width | Mean error in the seen circle, by subject (HU) |\n|---|---|"
    )
    for name, cases, method in [
        ("XCIST", independent, "direct"),
        ("XCIST", independent, "ct-lpn"),
        ("Simulated, 360 views", dense, "direct"),
    ]:
        errors = ", ".join(f"{truncated(one, method):.0f}" for one in cases)
        print(f"| {name}, `{method}` | {errors.replace('-', '−')} |", flush=True)


if __name__ == "__main__":
    main()
