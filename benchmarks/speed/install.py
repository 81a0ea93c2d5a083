"""The installed size beside deepinv's."""

import subprocess
import tomllib
from collections.abc import Iterator

from benchmarks.speed import peers
from benchmarks.speed.bench import Bench, Row
from benchmarks.speed.sizes import installed_bytes
from proxedge.runtime.engine.providers import installed


def _in_peers(name: str) -> int:
    command = [peers.PYTHON, "-m", "benchmarks.speed.sizes", name]
    return int(subprocess.check_output(command, cwd=peers.ROOT))


def size(bench: Bench) -> Iterator[Row]:
    names = ("Installed size with `[cpu]`", "deepinv with CPU torch")
    if not installed("onnxruntime"):
        yield Row(*names, "", "", "not run", "The size needs the cpu extra.")
        return
    project = tomllib.loads((peers.ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    ours = installed_bytes(project["dependencies"] + project["optional-dependencies"]["cpu"])
    own = [path for path in (peers.ROOT / "proxedge").rglob("*.*") if path.suffix != ".pyc"]
    ours += sum(path.stat().st_size for path in own)
    theirs, note = _in_peers("deepinv"), "Size: torch is PyPI's, less all that belongs to CUDA."
    if (torch := installed("torch").get("torch", "")).endswith("+cpu"):
        theirs += installed_bytes(["torch"]) - _in_peers("torch")
        note = f"Size: torch is {torch}."
    shown = (f"{ours / 1e6:.0f} MB", f"{theirs / 1e6:.0f} MB", f"{ours / theirs:.2f}×")
    yield Row(*names, *shown, note)
