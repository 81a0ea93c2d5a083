"""Every kind of reconstruction that is traced, and the graphs that it hands to a provider."""

import functools
import os
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

import numpy as np

from proxedge.files.native.models import model_path, read_model
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.tracing import trace
from proxedge.runtime.methods.samplers import Sampler
from proxedge.runtime.models.model import Model
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.simulation import simulate_scan
from proxedge.runtime.stack import Stack
from tests.toys import gaussian_model, model_of, phantoms, run_slices

PROTOCOLS = {
    path.stem: tomllib.loads(path.read_text("utf-8"))
    for path in sorted((Path(__file__).parent / "protocols").glob("*.toml"))
}
_SOLVERS = {name: {"name": name, "steps": 6} for name in ("pgd", "admm")}
_HQS = {"name": "hqs", "steps": 3, "cg_steps": 3, "model": "ct-lpn"}
_ROUNDS = {"name": "direct", "refiner": "ct-refiner-2"}
_SAMPLERS = {
    sampler: {"name": "diffusion", "sampler": sampler, "steps": 4, "samples": 3, "alpha": 0.5}
    for sampler in get_args(Sampler)
}
# The Gaussian toy stands in for the U-Net, whose graph does not depend on the scanner.
METHODS = {
    "tv": {"name": "tv", "steps": 6},
    **{name: method | {"model": "ct-lpn"} for name, method in _SOLVERS.items()},
    **{name: method | {"model": "gaussian"} for name, method in _SAMPLERS.items()},
}
CASES = {
    "ct-parallel-hqs": ("ct-parallel", _HQS),
    **{f"{p}-rounds": (p, _ROUNDS) for p in ("ct-fan-flat", "ct-cone", "ct-helical", "ct-image")},
    **{f"{p}-{name}": (p, method) for p in PROTOCOLS for name, method in METHODS.items()},
    **{
        f"{model}-{name}": ("ct-parallel", method | {"model": model})
        for model, methods in [("ct-diffusion", _SAMPLERS), ("tiled", _SOLVERS)]
        for name, method in methods.items()
        if name != "dps" or read_model(model_path(model)).manifest.vjp
    },
}
EVERY_OPERATOR = [
    "ct-diffusion-dps",
    "ct-fan-flat-pgd",
    "mri-coils-tv",
    "tiled-admm",
    "ct-cone-rounds",
]
SLOW_CHECKS = list(CASES) if os.environ.get("PROXEDGE_EVERY_GRAPH") else EVERY_OPERATOR
"""The cases for TensorRT's builder and WebGPU's software adapter, which take seconds for each."""


@dataclass(frozen=True, eq=False)
class Recorder(Engine):
    """Keeps each graph that it runs."""

    graphs: list = field(default_factory=list)

    def session(self, proto, replay=False):
        self.graphs.append(proto)
        return super().session(proto, replay)


def recorder(precision="float32"):
    return Recorder("cpu", precision, threads=1, traced=True)


def _gaussian_with_vjp(mean=0.4, spread=0.2):
    def both(image, sigma, cotangent):
        sigma = sigma.apply("Unsqueeze", (1, 1, 1, 1), [1, 2, 3])
        gain = spread**2 / (spread**2 + sigma * sigma)
        return {"clean": mean + gain * (image - mean), "vjp": gain * cotangent}

    proto = trace(both, {"image": (1, 1, 8, 8), "sigma": (1,), "cotangent": (1, 1, 8, 8)})
    return Model(proto, gaussian_model(mean, spread).manifest.model_copy(update={"vjp": True}))


@functools.cache
def model_named(name):
    if name == "gaussian":
        return _gaussian_with_vjp()
    if name == "tiled":
        return model_of(lambda x: 0.9 * x, kind="denoiser", sigma=0.1, tile=(12, 12))
    return read_model(model_path(name))


@functools.cache
def scan_of(name):
    """Two slices, in HU for CT and from 0 to 1 otherwise."""
    protocol, images = Protocol.from_tables(PROTOCOLS[name]), phantoms(2, 40)
    kind = protocol.scanner.kind
    default = "HU" if kind.startswith("ct") else "magnitude" if kind.startswith("mri") else "image"
    units = protocol.image.units or default
    images = images if units == "HU" else np.clip(images / 2000 + 0.5, 0, 1)
    if protocol.image.channels == 3:
        images = np.stack([images, images**2, images[:, ::-1]], 1)
    scan = simulate_scan(images, units, protocol)
    return replace(scan, data=Stack.of(np.asarray(scan.data)), truth=None)


def reconstructed(case, engine):
    name, method = CASES[case]
    model = model_named(method["model"]) if "model" in method else None
    if model is not None:
        method = method | {"precision": engine.precision}
    return run_slices(PROTOCOLS[name] | {"method": method}, scan_of(name), model, engine)


def graphs_of(case, precision="float32"):
    engine = recorder(precision)
    reconstructed(case, engine)
    assert engine.graphs
    return engine.graphs


def assert_same_results(results, expected, tolerance):
    """Images and raw intervals agree, to within this share of the image's range."""
    for one, reference in zip(results, expected, strict=True):
        limit = tolerance * np.ptp(reference.image)
        for name in ("image", "lower", "upper"):
            if (array := getattr(reference, name)) is not None:
                np.testing.assert_allclose(getattr(one, name), array, 0, limit, strict=True)
