"""What only a new process shows: start-up, peak memory, and how both time and memory scale."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.scoring import Tables
from benchmarks.speed import peers
from benchmarks.speed.bench import Bench, Row, duration
from benchmarks.speed.clock import Timed
from benchmarks.speed.scans import for_deepinv, phantom_scan

_MEASURED_RUN = """
import re, sys, time, pathlib, onnx, proxedge
scan, protocol, out, device, clock = sys.argv[1:]
from proxedge.runtime.engine.providers import onnxruntime
reconstruct, _ = proxedge.reconstruct, onnxruntime()  # imports would flatter the scaling
clock = time.perf_counter if clock == "wall" else time.process_time
began = clock()
reconstruct(scan, protocol=protocol, out=out, device=device)
status = pathlib.Path("/proc/self/status").read_text()
print(clock() - began, re.search(r"VmHWM:\\s*(\\d+)", status)[1])
"""


def _run(bench: Bench, *command: Any) -> str:
    variables = peers.with_threads(bench.engine.threads)
    done = subprocess.run(command, cwd=peers.ROOT, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def _files(bench: Bench, tables: Tables, slices: int, **method: Any) -> tuple[Path, Path, Path]:
    """A scan, its protocol, and the place for its result."""
    scan, protocol, out = (bench.folder / name for name in ("scan.npz", "run.toml", "out.npz"))
    np.savez(scan, sinogram=np.asarray(phantom_scan(tables, 1).data).repeat(slices, 0))
    protocol.write_text(
        "".join(
            f"[{name}]\n" + "".join(f"{key} = {json.dumps(x)}\n" for key, x in table.items())
            for name, table in {**tables, "method": method}.items()
        )
    )
    out.unlink(missing_ok=True)
    return scan, protocol, out


def start(bench: Bench) -> Iterator[Row]:
    tables, device = bench.ct(256, 60), bench.engine.device
    scan, protocol, out = _files(bench, tables, 1, name="direct")
    np.save(sinogram := bench.folder / "y.npy", for_deepinv(phantom_scan(tables, 1), tables))
    size = tables["image"]["size"]

    def reconstruct() -> None:
        out.unlink(missing_ok=True)
        options = ("--protocol", protocol, "--out", out)
        _run(bench, sys.executable, "-m", "proxedge", "reconstruct", scan, *options)

    def with_deepinv() -> None:
        arguments = (sinogram, str(size), "cpu" if device == "cpu" else "cuda", bench.folder / "x")
        _run(bench, peers.PYTHON, "-m", "benchmarks.speed.first_image", *arguments)

    ours, theirs = Timed(reconstruct, "wall"), Timed(with_deepinv, "wall")
    if bench.clock == "cpu":
        ours.clock = theirs.clock = lambda: sum(os.times()[2:4])  # that of finished children
    theirs.seconds()  # Python compiles its modules in the first run
    yield bench.paired(ours, theirs, 5).row(f"Start to first FBP image, {size}²", "deepinv")


def _measured(bench: Bench, tables: Tables, slices: int, **method: Any) -> tuple[float, float]:
    """The seconds of `reconstruct`, file to file, and its process's peak of memory in GB."""
    arguments = (*_files(bench, tables, slices, **method), bench.engine.device, bench.clock)
    seconds, kibibytes = _run(bench, sys.executable, "-c", _MEASURED_RUN, *arguments).split()
    return float(seconds), int(kibibytes) * 1024 / 1e9


def _growth(work: str, before: float, after: float, unit: str) -> Row:
    shown = [f"{x:.2f} GB" if unit == "GB" else duration(x) for x in (before, after)]
    return Row(work, "", " to ".join(shown), "", f"{after / before:.3g}×")


def _on_linux(rows: Iterator[Row], work: str) -> Iterator[Row]:
    unknown = Row(work, "", "", "", "not run", f"{work} is measured on Linux alone.")
    return rows if sys.platform == "linux" else iter([unknown])


def _memory(bench: Bench) -> Iterator[Row]:
    tables = bench.ct(512, 200)
    for method in (
        {"name": "pgd", "model": "ct-lpn"},
        {"name": "diffusion", "model": "ct-diffusion"},
    ):
        _, peak = _measured(bench, tables, 1, **method, steps=4)  # more steps take no more
        work = f"Peak memory, a slice of {tables['image']['size']}² with `{method['model']}`"
        yield Row(work, "", f"{peak:.2f} GB", "", "")


def _scaling(bench: Bench) -> Iterator[Row]:
    tables, usual = bench.ct(512, 200), 2 * min(bench.engine.threads, 8)
    few, many = (
        _measured(bench, tables, n, name="pgd", model="ct-lpn") for n in (usual, 10 * usual)
    )
    slices = f"from {usual} to {10 * usual} slices of {tables['image']['size']}²"
    yield _growth(f"Peak memory, {slices}", few[1], many[1], "GB")
    yield _growth(f"Time, {slices}", few[0], many[0], "s")
    tables, method = bench.ct(128, 20), {"name": "diffusion", "model": "ct-diffusion"}
    few, many = (_measured(bench, tables, 1, **method, samples=n) for n in (24, 240))
    samples = f"from 24 to 240 samples of {tables['image']['size']}²"
    yield _growth(f"Time, {samples}", few[0], many[0], "s")


def memory(bench: Bench) -> Iterator[Row]:
    return _on_linux(_memory(bench), "Peak memory")


def scaling(bench: Bench) -> Iterator[Row]:
    return _on_linux(_scaling(bench), "Scaling")
