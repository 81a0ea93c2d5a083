"""`proxedge demo`: the whole path, on data that need no download."""

import textwrap
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.calib import Calibration
from proxedge.calib.plan import make_plan
from proxedge.files.atomic import atomic_write
from proxedge.files.native.calibrations import read_calibration
from proxedge.files.native.checksums import with_checksum
from proxedge.files.native.npz import write_npz
from proxedge.files.native.results import Result, read_result, write_result
from proxedge.files.replacing import is_calibration, refuse_replacing
from proxedge.runtime.engine.choosing import choose_engine
from proxedge.workflows.batch.paths import PathLike
from proxedge.workflows.batch.reconstructing import reconstruct_files
from proxedge.workflows.batch.simulating import simulate_files
from proxedge.workflows.calibration.auditing import audit_files, describe_audit
from proxedge.workflows.calibration.fitting import calibrate_results
from proxedge.workflows.calibration.measuring import describe_measurements, measure_result
from proxedge.workflows.certify import certify
from proxedge.workflows.commands.demo.figure import draw_comparison, result_psnr
from proxedge.workflows.intervals import record_of
from proxedge.workflows.phantoms import phantom
from proxedge.workflows.recipes import load_protocol

_SCANNER = """\
[scanner]
kind = "ct-parallel"
views = 20
detectors = 184
detector_mm = 2.8
noise_std = 0.02

[image]
size = 128
pixel_mm = 2.8

[method]
"""
_METHODS = {
    "fbp": 'name = "direct"\n',
    "lpn": 'name = "pgd"\nmodel = "ct-lpn"\n',
    "refined": 'name = "pgd"\nmodel = "ct-lpn"\nrefiner = "ct-refiner"\n',
    "diffusion": 'name = "diffusion"\nmodel = "ct-diffusion"\nsamples = 19\nsteps = 8\n',
}
_PHANTOMS = {"calibration": 96, "fresh": 32}
_DISC_MM = 20
_EPSILON = _DELTA = 0.1
_NOT_COVERED = "The guarantee is about phantoms, and does not cover this slice."


def _real_slice() -> np.ndarray:
    """The slice that pydicom ships: a vertebra, cut from a larger image."""
    from pydicom import examples
    from pydicom.pixels import apply_rescale

    return apply_rescale(examples.ct.pixel_array, examples.ct)


def _certified_without_cover(path: Path, calibration: Calibration) -> Result:
    """Nothing in a file shows that a patient is no phantom, so the demo says it in the record."""
    result = read_result(path)
    record = with_checksum({**record_of(result), "excluded": _NOT_COVERED}, vars(result))
    result = certify(replace(result, record=record), calibration)
    write_result(path, result)
    return result


def _write_inputs(out: Path) -> dict[str, Path]:
    protocols = {name: out / f"{name}.toml" for name in _METHODS}
    for name, path in protocols.items():
        with atomic_write(path) as stream:
            stream.write((_SCANNER + _METHODS[name]).encode())
    rng = np.random.default_rng(0)
    for group, count in _PHANTOMS.items():
        for index in range(count):
            write_npz(out / "images" / group / f"{group}-{index:02}.npz", {"hu": phantom(rng, 256)})
    write_npz(out / "images" / "real" / "real.npz", {"hu": _real_slice()})
    return protocols


def demo(*, out: PathLike = "proxedge-demo", device: str = "auto") -> dict[str, Any]:
    """Calibrate on phantoms, audit on fresh ones, reconstruct a real slice, and draw a figure."""
    choose_engine(device)
    out = Path(out).expanduser()
    protocols = _write_inputs(out)
    scanner = load_protocol(protocols["fbp"])
    scans = {
        group: simulate_files(
            out / "images" / group, scanner, out / "scans" / group, overwrite=True
        )
        for group in (*_PHANTOMS, "real")
    }

    def run(inputs: list[Path], method: str, folder: str, **options: Any) -> list[Path]:
        target = out / "results" / folder
        return reconstruct_files(
            inputs, protocols[method], target, device=device, overwrite=True, **options
        )

    raw = run(scans["calibration"], "refined", "calibration")
    plan, stored = (
        make_plan(_EPSILON, _DELTA, discs=[_DISC_MM], organs=True),
        out / "calibration.npz",
    )
    refuse_replacing(stored, "calibration", is_calibration)
    certificate = calibrate_results(raw, plan, None, False, stored)
    calibration = read_calibration(stored)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*unlike the calibration set")  # as one in twenty is
        fresh = run(scans["fresh"], "refined", "fresh", calibration=stored)
    real = _certified_without_cover(run(scans["real"], "refined", "real")[0], calibration)

    drawn = [scans["fresh"][0], *scans["real"]]
    results = {
        name: map(read_result, run(drawn, name, name)) for name in ("fbp", "lpn", "diffusion")
    }
    certified = [read_result(fresh[0]), real]
    rows = [
        dict(zip([*results, "refined"], row, strict=True))
        for row in zip(*results.values(), certified, strict=True)
    ]
    middle = (0, *(side // 2 for side in np.asarray(real.image).shape[1:]))
    (disc,) = measure_result(certified[0], str(fresh[0]), calibration, [middle], _DISC_MM)
    labels = (
        f"A fresh phantom, from 20 views. On average over phantoms, at most {_EPSILON:.0%} of the "
        f"body is missed, with {1 - _DELTA:.0%} confidence.",
        f"The real slice that pydicom ships. {_NOT_COVERED}",
    )
    figure = out / "demo.png"
    draw_comparison(figure, dict(zip(labels, rows, strict=True)))
    return {
        "certificate": certificate,
        "audit": audit_files(fresh, calibration),
        "disc": disc,
        "real_slice_psnr": {name: result_psnr(result) for name, result in rows[1].items()},
        "provider": (real.record or {})["provider"],
        "figure": str(figure),
    }


def describe_demo(report: dict[str, Any]) -> str:
    scores = ", ".join(
        f"{name} {value:.1f} dB" for name, value in report["real_slice_psnr"].items()
    )
    return "\n\n".join(
        [
            textwrap.fill(f"Calibrated on phantoms: {report['certificate']['statement']}", 100),
            f"On fresh phantoms:\n{describe_audit(report['audit'])}",
            f"In the middle of the first of them:\n{describe_measurements([report['disc']])}",
            f"The real slice, on {report['provider']}: {scores}.\n{_NOT_COVERED}",
            f"Open {report['figure']}",
        ]
    )
