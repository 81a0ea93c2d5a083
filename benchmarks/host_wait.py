"""How long a fast GPU would wait for the host, on a stand-in that only sleeps.

python -m benchmarks.host_wait [CASE]...
"""

import sys
import time
from dataclasses import dataclass, field

import numpy as np

from proxedge import load_model
from proxedge.runtime import Protocol, Reconstructor
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.simulation import simulate_scan
from proxedge.workflows.phantoms import phantom

CT = {"size": 512, "pixel_mm": 0.7}
PARALLEL = {"kind": "ct-parallel", "views": 180, "detectors": 726, "detector_mm": 0.7}
FAN = {"kind": "ct-fan", "views": 240, "detectors": 768, "detector_mm": 1.2, "photons": 5e4}
FAN |= {"source_to_axis_mm": 600, "source_to_detector_mm": 1100}
MRI = {"kind": "mri-cartesian", "coils": 8, "acceleration": 4, "noise_std": 0.01}
PGD, SAMPLING = {"name": "pgd", "model": "ct-lpn"}, {"name": "diffusion", "model": "ct-diffusion"}
CASES = {  # the tables, how many slices, and an H100's seconds for one, from its peak rates
    "parallel": ((PARALLEL | {"noise_std": 0.02}, CT, PGD), 96, 0.014),
    "sampling": ((PARALLEL | {"noise_std": 0.02}, CT, SAMPLING), 8, 0.45),
    "fan": ((FAN, CT, PGD), 32, 0.14),
    "mri": ((MRI, {"size": 320}, PGD | {"model": "mr-lpn"}), 48, 0.016),
}


class SleepingLoop:
    """Its image stays as it began, and never converges."""

    def __init__(self, engine, values):
        self.engine, self.x = engine, values["x"].copy()

    def advance(self, **inputs):
        began = time.perf_counter()
        time.sleep(len(self.x) * self.engine.seconds_a_step)
        self.engine.busy.append(time.perf_counter() - began)

    def __getitem__(self, name):
        return self.x.copy() if name == "x" else np.ones((len(self.x), *[1] * (self.x.ndim - 1)))


@dataclass(frozen=True, eq=False)
class Sleeper(Engine):
    seconds_a_step: float = 0
    busy: list = field(default_factory=list)

    def loop(self, step, *fixed, **values):
        return SleepingLoop(self, values)


def measure(name):
    tables, slices, seconds = CASES[name]
    protocol = Protocol.from_tables(dict(zip(("scanner", "image", "method"), tables, strict=True)))
    image = phantom(np.random.default_rng(0), tables[1]["size"])[None]
    given = (np.clip(image / 2000 + 0.5, 0, 1), "magnitude") if name == "mri" else (image, "HU")
    scan = protocol.prepared(simulate_scan(*given, protocol))
    protocol, data = protocol.resolved(scan), np.asarray(scan.data)[0]
    method = protocol.method
    engine = Sleeper(traced=True, seconds_a_step=seconds / (method.steps * method.draws))
    reconstructor = Reconstructor(protocol, load_model(method.model), engine)
    list(reconstructor.slices([data]))
    engine.busy.clear()
    clocks = time.perf_counter, time.thread_time, time.process_time
    began = np.array([clock() for clock in clocks])
    assert sum(1 for _ in reconstructor.slices([data] * slices)) == slices
    spent = np.array([clock() for clock in clocks]) - began - [sum(engine.busy), 0, 0]
    return " | ".join(f"{x / slices:.3f}" for x in spent)


if __name__ == "__main__":
    print(
        "| Seconds a slice | The device waits | CPU on its thread | CPU in all |\n|---|---|---|---|"
    )
    for name in sys.argv[1:] or CASES:
        print(f"| {name} | {measure(name)} |", flush=True)
