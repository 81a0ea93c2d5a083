"""The peers' process: it answers each line of JSON on its input with one on its output."""

import json
import os
import sys
import warnings
from importlib import metadata
from typing import Any

import numpy as np
import torch

from benchmarks.speed import contenders
from benchmarks.speed.clock import Timed


class Worker:
    def __init__(self, clock: str) -> None:
        self.clock = clock
        self.prepared: list[Timed] = []

    def prepare(self, work: str, **arguments: Any) -> int:
        function = getattr(contenders, work)(**arguments)

        def finished() -> Any:
            result = function()
            if torch.get_default_device().type == "cuda":
                torch.cuda.synchronize()
            return result

        self.prepared.append(Timed(finished, self.clock))
        return len(self.prepared) - 1

    def seconds(self, number: int) -> float:
        return self.prepared[number].seconds()

    def save(self, number: int, path: str) -> None:
        np.save(path, torch.as_tensor(self.prepared[number].result).cpu().numpy())

    def forget(self) -> None:
        self.prepared.clear()

    def operations(self, **arguments: Any) -> int:
        return contenders.operations(**arguments)

    def versions(self) -> dict[str, str]:
        return {name: metadata.version(name) for name in ("torch", "deepinv", "astra-toolbox")}


def main(device: str, threads: str, clock: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must not pass for a reply
    warnings.simplefilter("ignore")
    torch.set_num_threads(int(threads))
    torch.set_grad_enabled(False)
    if device != "cpu":
        torch.set_default_device("cuda")
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # float32 on both sides
    worker = Worker(clock)
    for line in sys.stdin:
        request, arguments, path = json.loads(line)
        with np.load(path) as arrays:
            reply = getattr(worker, request)(**arguments, **arrays)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
