"""Cone-beam speed and memory, on one thread: `python -m benchmarks.cone_speed [rtk | large]`.

`rtk` first installs RTK in `.venv-rtk`. The two sides take turns, and each has its best round.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import proxedge
from benchmarks.cone import CONE, LPN, VOLUMES
from benchmarks.scoring import print_table
from benchmarks.speed import peers
from benchmarks.speed.clock import Timed
from proxedge.files.raw.scans import read_scan
from proxedge.runtime.ct.projectors.cone import ConeBeam
from proxedge.runtime.ct.projectors.orbit import Orbit, Panel, Voxels

ROUNDS = 2
_MEASURED_RUN = """
import json, resource, sys, proxedge
proxedge.reconstruct(sys.argv[1], protocol=json.loads(sys.argv[2]), out=sys.argv[3])
used = resource.getrusage(resource.RUSAGE_SELF)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


def beside_rtk(
    folder: Path, work: str, cone: ConeBeam, ours: Callable[[], np.ndarray], **arrays: np.ndarray
) -> list[Any]:
    """Both times, their ratio, and how far the results differ within the field of view."""
    python, orbit = peers.install(peers.ROOT / ".venv-rtk", ("itk-rtk==2.7.0",)), cone.orbit
    near, panel = orbit.source_to_axis_mm, orbit.panel
    lengths = [near, 1.5 * near, 1.5 * orbit.pitch_mm, cone.voxels.pixel_mm]
    geometry = [*lengths, panel.axis, panel.centre_row, panel.tilt_deg]
    stated = {"geometry": geometry, "angles": orbit.angles_deg, "filter": cone.filter}
    np.savez(folder / "in.npz", **stated, **arrays)
    timed, times = Timed(ours, "cpu"), []
    for _ in range(ROUNDS):
        command = [python, "-m", "benchmarks.speed.rtk", work, folder / "in.npz", folder / "out"]
        subprocess.run(command, cwd=peers.ROOT, env=peers.with_threads(1), check=True)
        theirs = dict(np.load(folder / "out.npz"))
        times.append((timed.seconds(), float(theirs["seconds"])))
    own, peer = np.min(times, 0).tolist()
    inner = tuple(slice(side // 6, -side // 6) for side in timed.result.shape)
    gap = np.linalg.norm((timed.result - theirs["result"])[inner])
    return [own, peer, f"{peer / own:.1f}×", f"{gap / np.linalg.norm(theirs['result'][inner]):.1%}"]


def rtk(folder: Path) -> None:
    orbit = Orbit(500, 1 / 500, tuple(np.arange(0, 360, 4.0)), Panel(192, 192, 95.5, 95.5))
    cone = ConeBeam(orbit, Voxels((128, 128, 128), 1, 1), filter="ramp")
    z, y, x = np.ogrid[-64:64, -64:64, -64:64]
    volume = np.clip(40 - np.sqrt((x - 9) ** 2 + (y + 5) ** 2 + z**2), 0, 1).astype(np.float32)
    arrays = {"volume": volume, "data": cone.forward(volume)}

    def pair() -> np.ndarray:
        cone.forward.adjoint(arrays["data"])
        return cone.forward(volume)

    rows = [
        [
            "Forward and back, 128³, 90 views of 192²",
            *beside_rtk(folder, "pair", cone, pair, **arrays),
        ],
        [
            "FDK of the same",
            *beside_rtk(folder, "fdk", cone, lambda: cone.direct(arrays["data"]), **arrays),
        ],
    ]
    scan = read_scan(VOLUMES / "measured" / "cylinder_cone.npz")
    opened = proxedge.load_protocol({"scanner": {"kind": "ct-cone"}}).open(scan)
    tube = ConeBeam(opened.geometry.orbit, opened.geometry.voxels)
    arrays = {"volume": np.zeros(tube.image_shape, "f4"), "data": np.asarray(opened.scan.data)}
    found = beside_rtk(folder, "fdk", tube, lambda: tube.direct(arrays["data"]), **arrays)
    header = ["Work", "proxedge (s)", "RTK (s)", "Ratio", "Difference"]
    print_table(header, [*rows, ["FDK of the measured tube", *found]])


def _large_rows(folder: Path) -> Iterator[list[Any]]:
    """From file to file, in a new process. The scan is of a ball, as wide as 0.8 of the field."""
    side, views, method = 256, 90, LPN
    cells = np.linspace(-180, 180, side, dtype=np.float32)
    view = 0.04 * np.sqrt(np.maximum(144**2 - cells**2 - cells[:, None] ** 2, 0))
    scan = folder / "scan.npz"
    np.savez(scan, sinogram=np.broadcast_to(view[:, None], (side, views, side)))
    scanner = CONE | {"detector_mm": 540 / side, "photons": 1e5}
    tables = {"scanner": scanner, "image": {"size": side, "slices": side}, "method": method}
    command = [sys.executable, "-c", _MEASURED_RUN, scan, json.dumps(tables), folder / "r.npz"]
    printed = subprocess.check_output(command, env=peers.with_threads(1), text=True)
    seconds, kibibytes = map(float, printed.split())
    (folder / "r.npz").unlink()
    yield [f"`{method['name']}`, {side}³, {views} views", seconds / 60, kibibytes * 1024 / 1e9]


def large(folder: Path) -> None:
    print_table(["Work", "Core-minutes", "Peak memory (GB)"], _large_rows(folder))


def main(task: str = "rtk") -> None:
    with tempfile.TemporaryDirectory() as name:
        {"rtk": rtk, "large": large}[task](Path(name))


if __name__ == "__main__":
    main(*sys.argv[1:])
