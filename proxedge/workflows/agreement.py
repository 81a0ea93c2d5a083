"""Whether a device gives the CPU's reconstructions, for each scanner and method, and how fast."""

import time
from dataclasses import asdict, dataclass
from typing import Any, get_args

import numpy as np
import scipy.sparse

from proxedge.errors import ProxedgeError
from proxedge.files.native.results import Result
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.providers import Device
from proxedge.runtime.methods import METHODS
from proxedge.runtime.methods.samplers import Sampler
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners import SCANNERS
from proxedge.runtime.simulation import simulate_scan
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.phantoms import phantom
from proxedge.workflows.pipeline import Pipeline

TOLERANCE = 5e-4
"""Of the image's range. Matrix products and FFTs round differently, and steps enlarge that."""
SIDE, SLICES = 128, 2

Keys = dict[str, Any]

_EVEN = {"noise_std": 0.02}
_ORBIT = {"views": 60, "source_to_axis_mm": 600, "source_to_detector_mm": 1100}
_SCANNER_KEYS: dict[str, dict[str, Keys]] = {
    "ct-parallel": {"": {"views": 60} | _EVEN, "photons": {"views": 60, "photons": 1e5}},
    "ct-fan": {"": _ORBIT | _EVEN, "photons": _ORBIT | {"photons": 1e5}},
    "ct-cone": {"": _ORBIT | _EVEN},
    "ct-helical": {"": _ORBIT | {"rows": 4, "photons": 1e5}},
    "ct-image": {"": {"noise_std": 30, "kernel": "soft"}},
    "mri-cartesian": {"": {"coils": 4, "acceleration": 2} | _EVEN},
    "mri-noncartesian": {"": {"pattern": "golden-angle", "acceleration": 2} | _EVEN},
    "blur": {"": {"blur_px": 1.5} | _EVEN},
    "compressed-sensing": {"": {"rate": 0.4} | _EVEN},
    "inpaint": {"": {"missing": 0.4} | _EVEN},
    "downsample": {"": {"factor": 2} | _EVEN},
}
"""For each kind that needs more than a noise level, the keys of each form of its graph."""

_FIXED = {"steps": 6, "tolerance": 0}  # an early stop could come a step apart on two devices
_SAMPLING = {"model": "ct-diffusion", "steps": 4, "samples": 3, "alpha": 0.5}
_METHOD_KEYS: dict[str, dict[str, Keys]] = {
    "direct": {"": {}, "rounds": {"refiner": "ct-refiner-2"}},
    "tv": {"": _FIXED},
    "pgd": {"refiner": _FIXED | {"model": "ct-lpn", "refiner": "ct-refiner"}},
    "admm": {"": _FIXED | {"model": "ct-lpn"}},
    "hqs": {"": {"model": "ct-lpn", "steps": 3, "cg_steps": 3}},
    "diffusion": {sampler: _SAMPLING | {"sampler": sampler} for sampler in get_args(Sampler)},
}


@dataclass(frozen=True)
class Case:
    name: str
    scanner: Keys
    method: Keys

    @property
    def is_ct(self) -> bool:
        return self.scanner["kind"].startswith("ct")

    def pipeline(self, engine: Engine) -> Pipeline:
        image = {"size": SIDE} | ({"pixel_mm": 2.0} if self.is_ct else {})
        tables = {"scanner": self.scanner, "image": image, "method": self.method}
        is_custom = self.scanner["kind"] == "custom"
        matrix = scipy.sparse.diags_array(np.linspace(0.5, 1, SIDE**2)) if is_custom else None
        return Pipeline(tables, operator=matrix, device=engine)


@dataclass(frozen=True)
class Agreement:
    device: Device
    case: str
    agrees: bool = False
    difference: float | None = None
    """The largest, in the image or either end of its interval, over the image's range."""
    first_seconds: float | None = None
    """With the set-up, and the building and checking of graphs."""
    seconds: float | None = None
    cpu_seconds: float | None = None
    problem: str | None = None


def cases() -> list[Case]:
    """Every scanner with PGD, and every method on a parallel beam."""
    listed = []
    for kind in (scanner.model_fields["kind"].default for scanner in SCANNERS):
        pgd = _FIXED | {"name": "pgd", "model": "ct-lpn" if kind.startswith("ct") else "mr-lpn"}
        for form, keys in _SCANNER_KEYS.get(kind, {"": _EVEN}).items():
            listed.append(Case(f"{_named(kind, form)}, pgd", {"kind": kind} | keys, pgd))
    parallel = {"kind": "ct-parallel"} | _SCANNER_KEYS["ct-parallel"][""]
    for name in (method.model_fields["name"].default for method in METHODS):
        for form, keys in _METHOD_KEYS[name].items():
            listed.append(
                Case(f"ct-parallel, {_named(name, form)}", parallel, {"name": name} | keys)
            )
    return listed


def _named(name: str, form: str) -> str:
    return f"{name} ({form})" if form else name


def agreements(device: Device) -> list[dict[str, Any]]:
    """Each case's traced graphs on this device, against NumPy and SciPy."""
    return [asdict(_compared(case, device)) for case in progress(cases(), device, "cases")]


def _compared(case: Case, device: Device) -> Agreement:
    try:
        on_cpu, on_device = case.pipeline(Engine()), case.pipeline(Engine(device, traced=True))
        scan = _phantom_scan(case, on_cpu)
        on_cpu.run(scan)
        expected, cpu_seconds = _timed(on_cpu, scan)
        first, first_seconds = _timed(on_device, scan)
        second, seconds = _timed(on_device, scan)
    except (ProxedgeError, MemoryError) as error:
        return Agreement(device, case.name, problem=str(error) or "Memory ran out.")
    difference = _difference([first, second], expected)
    if not np.isfinite(difference):
        return Agreement(device, case.name, problem="Its result is not finite.")
    agrees = difference <= TOLERANCE
    return Agreement(device, case.name, agrees, difference, first_seconds, seconds, cpu_seconds)


def _phantom_scan(case: Case, pipeline: Pipeline) -> Scan:
    rng = np.random.default_rng(0)
    images = np.stack([phantom(rng, SIDE) for _ in range(SLICES)])
    if case.is_ct:
        return simulate_scan(images, "HU", pipeline.protocol)
    return simulate_scan(np.clip(images / 2000 + 0.5, 0, 1), "magnitude", pipeline.protocol)


def _timed(pipeline: Pipeline, scan: Scan) -> tuple[Result, float]:
    start = time.perf_counter()
    return pipeline.run(scan), time.perf_counter() - start


def _difference(results: list[Result], expected: Result) -> float:
    differences = [
        getattr(result, name) - getattr(expected, name)
        for result in results
        for name in ("image", "lower", "upper")
        if getattr(expected, name) is not None
    ]
    return float(np.abs(differences).max() / np.ptp(np.asarray(expected.image)))


def describe_agreements(rows: list[dict[str, Any]]) -> list[str]:
    width = max(len(row["case"]) for row in rows)
    lines = [
        f"{SLICES} slices of {SIDE} x {SIDE}, as graphs on the device against NumPy and SciPy on "
        "the CPU.",
        f"They may differ by {TOLERANCE:.0e} of the image's range. Times are in seconds.",
        "",
        f"Device    {'Scanner, method':<{width}}  Agrees  Difference  First run  Next run  On CPU",
    ]
    for row in rows:
        found = row["problem"] or (
            f"{row['difference']:10.1e}  {row['first_seconds']:9.3f}  {row['seconds']:8.3f}  "
            f"{row['cpu_seconds']:6.3f}"
        )
        agrees = "yes" if row["agrees"] else "NO"
        lines.append(f"{row['device']:<9} {row['case']:<{width}}  {agrees:<6}  {found}")
    if not all(row["agrees"] for row in rows):
        lines += ["", "Where it says NO, use --device cpu. Update the driver and ONNX Runtime."]
    return lines
