"""Time and memory of calibrating: `python -m benchmarks.calibration_speed [RESULTS [TIMES]]`.

RESULTS generated results of 512² (default 512, 2 GB on disk) are calibrated from their files.
TIMES as many (default 10) are then made on demand, in memory. Each run is a process of its own.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import proxedge
from proxedge import calib
from proxedge.calib.rules.rule import Rule
from proxedge.calib.rules.surrogate import GAMMAS, surrogate_anchor
from proxedge.files.native.results import Result, write_result
from proxedge.workflows.phantoms import phantom

LEVELS: dict[str, Any] = {"epsilon": 0.1, "delta": 0.1}
RECORD = {"format": 1, "units": "HU", "fingerprint": "generated", "origin": "simulated"}


class Generated(Sequence[calib.Case]):
    """Phantoms whose error grows at their edges. Each has noise of its own."""

    def __init__(self, count: int, side: int = 512) -> None:
        rng = np.random.default_rng(0)
        self.count, self.side = count, side
        self.images = [np.float32(phantom(rng, side)) for _ in range(8)]
        self.spreads = [10 + np.hypot(*np.gradient(image)) / 2 for image in self.images]
        self.noise = rng.standard_normal((2, side * side + count), np.float32)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: Any) -> Any:
        start = range(self.count)[index]
        image, spread = self.images[start % 8], self.spreads[start % 8]
        error, wobble = self.noise[:, start : start + image.size].reshape(2, *image.shape)
        half = spread * np.exp(wobble / 4)
        return calib.Case(image - half, image + half, image + spread * error, image)


def on_files(folder: Path, **options: Any) -> None:
    proxedge.calibrate(folder / "results", **LEVELS, out=folder / "calibration.npz", **options)


def on_demand(count: int) -> None:
    calib.calibrate(Generated(count), **LEVELS, units="HU")


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    value = work(*arguments, **options)
    return time.perf_counter() - began, value


def measured(work: Callable[..., Any], *arguments: Any, **options: Any) -> list[str]:
    """Seconds, the process's seconds on all threads, and its peak memory in MB."""
    seconds, _ = timed(work, *arguments, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return [f"{seconds:.1f}", f"{time.process_time():.1f}", f"{peak:.0f}"]


def alone(work: Callable[..., Any], *arguments: Any, **options: Any) -> list[str]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measured, work, *arguments, **options).result()


def whole_runs(count: int, times: int) -> list[list[Any]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index, case in enumerate(Generated(count)):
            arrays = {key: getattr(case, key) for key in ("image", "lower", "upper", "truth")}
            result = Result(**arrays, subject=str(index), record=RECORD)
            write_result(folder / "results" / f"{index}.npz", result)
        rows = [
            [f"`{method}`, from files", count, *alone(on_files, folder, method=method)]
            for method in ("k-rcps", "k-rcps-paper", "rcps")
        ]
    return [*rows, ["`k-rcps`, made on demand", times * count, *alone(on_demand, times * count)]]


def against_cvxpy(positions: int) -> list[Any]:
    """The same problem for both: 32 subjects, 8 groups, 16 values of γ, so many positions."""
    from benchmarks.calibration_cvxpy import cvxpy_anchor

    rng, cases = np.random.default_rng(0), list(Generated(32))
    at = rng.choice(np.flatnonzero(cases[0].reconstruction > -500), positions, replace=False)
    arrays = (
        np.stack([getattr(case, key).ravel()[at] for case in cases])
        for key in ("lower", "upper", "truth")
    )
    case = calib.Case(*arrays)
    ends = Rule().ends(Rule().view(case, slice(None)))
    truth = case.known_truth.ravel()
    ends = ends._replace(groups=np.arange(len(truth)) % positions % 8)
    weights = np.full(len(truth), 1 / len(truth), np.float32)
    surrogate_anchor(ends, truth, weights, 0.1, 8, GAMMAS[:1])  # imports SciPy's solver
    ours, anchor = timed(surrogate_anchor, ends, truth, weights, 0.1, 8)
    theirs, expected = timed(cvxpy_anchor, ends, truth, 0.1, 8, GAMMAS)
    sizes = np.bincount(ends.groups)
    gap = abs(sizes @ anchor / (sizes @ expected) - 1)
    return [len(truth), theirs, ours, f"{theirs / ours:.0f}", f"{gap:.0e}"]


def applying() -> list[Any]:
    """Sampling four slices of 128², and certifying them one by one, as `reconstruct` does."""
    from benchmarks.scoring import CT_128, run
    from proxedge.runtime.simulation import simulate_scan
    from proxedge.workflows.certify import certify
    from proxedge.workflows.recipes import load_protocol

    cases = Generated(96, 128)
    images = np.stack(cases.images[:4])
    scan = simulate_scan(images, "HU", load_protocol(CT_128))
    result, sampling = run(scan, CT_128, name="diffusion", model="ct-diffusion")
    made = calib.calibrate(cases, **LEVELS, units="HU")
    made.certificate.update(result.record, id="", format=3)
    slices = [
        Result(*(x[None] for x in arrays), record=result.record)
        for arrays in zip(result.image, result.lower, result.upper, strict=True)
    ]
    seconds = timed(lambda: [certify(one, made) for one in 10 * slices])[0] / 40
    return [f"{1000 * sampling:.0f}", f"{1000 * seconds:.1f}", f"{seconds / sampling:.2%}"]


def main(count: int = 512, times: int = 10) -> None:
    from benchmarks.scoring import print_table

    print_table(
        ["Method", "Results of 512²", "Seconds", "CPU seconds", "Peak (MB)"],
        whole_runs(count, times),
    )
    print_table(
        ["Pixels in the anchor", "cvxpy (s)", "Cutting planes (s)", "Ratio", "Gap in the optimum"],
        [against_cvxpy(positions) for positions in (100, 500)],
    )
    print_table(["Sampling a slice (ms)", "Certifying it (ms)", "Share"], [applying()])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
