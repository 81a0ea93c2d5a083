"""The peers' environment, and the process that runs them in it."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[2]
ENVIRONMENT = ROOT / ".venv-peers"
_PYTHON = "Scripts/python.exe" if os.name == "nt" else "bin/python"
PYTHON = ENVIRONMENT / _PYTHON
# torchvision, which deepinv imports, works only with the torch that it was built for.
REQUIREMENTS = ("torch==2.14.1", "torchvision==0.29.1", "deepinv==0.5.0", "astra-toolbox==2.5.0")
REQUIREMENTS += ("monai", "timm", "einops", "onnxscript")
WITH_PROXEDGE = (*REQUIREMENTS, f"--editable={ROOT}[cpu]")


def install(environment: Path, requirements: tuple[str, ...]) -> Path:
    """Make the environment if it is missing, and give its Python."""
    marker, wanted = environment / "installed", " ".join(requirements)
    if not marker.exists() or marker.read_text() != wanted:
        print(f"Installing {wanted} in {environment}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        pip = [environment / _PYTHON, "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, *requirements], check=True, stdout=sys.stderr)
        marker.write_text(wanted)
    return environment / _PYTHON


def with_threads(threads: int) -> dict[str, str]:
    """The variables for a new process on so many threads, which keeps its byte code."""
    pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return os.environ | dict.fromkeys(pools, str(threads)) | {"PYTHONDONTWRITEBYTECODE": ""}


class Peers:
    """A process that stays alive, so that turns alternate with ours. See `worker.py`."""

    def __init__(self, folder: Path, device: str, threads: int, clock: str) -> None:
        install(ENVIRONMENT, WITH_PROXEDGE)
        self.folder = folder
        # torch.compile builds C++ for the CPU.
        self.compiles = device != "cpu" or any(map(shutil.which, ("g++", "clang++", "cl")))
        command = [PYTHON, "-m", "benchmarks.speed.worker", device, str(threads), clock]
        self._process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=with_threads(threads),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, request: str, **arguments: Any) -> Any:
        """Arrays travel in a file, and all else as a line of JSON."""
        assert self._process.stdin
        assert self._process.stdout
        arrays = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}
        plain = {name: x for name, x in arguments.items() if name not in arrays}
        np.savez(path := self.folder / "arguments.npz", **arrays)
        print(json.dumps([request, plain, str(path)]), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise SystemExit(f"The peers' process failed at {request}, as it says above.")
        return json.loads(reply)

    def prepare(self, work: str, **arguments: Any) -> "Remote":
        """Set up one of the functions in `contenders.py`."""
        return Remote(self, self.ask("prepare", work=work, **arguments))

    def close(self) -> None:
        self._process.communicate()


@dataclass(frozen=True)
class Remote:
    """A piece of work in the peers' process, with the interface of `Timed`."""

    peers: Peers
    number: int

    def seconds(self) -> float:
        return self.peers.ask("seconds", number=self.number)

    @property
    def result(self) -> np.ndarray:
        path = self.peers.folder / "result.npy"
        self.peers.ask("save", number=self.number, path=str(path))
        return np.load(path)
