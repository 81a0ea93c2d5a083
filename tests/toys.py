"""Small models and scans whose right answers are known, made without torch."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper

from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.tracing import trace
from proxedge.runtime.models.manifest import Manifest, Probe, probe_values
from proxedge.runtime.models.model import Model
from proxedge.workflows.phantoms import phantom
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.recipes import load_protocol

HOST, TRACED = Engine(threads=1), Engine(threads=1, traced=True)

SMALL_CT = {
    "scanner": {
        "kind": "ct-parallel",
        "views": 12,
        "detectors": 48,
        "detector_mm": 8.0,
        "noise_std": 0.02,
    },
    "image": {"size": 32, "pixel_mm": 8.0},
}


def run_slices(protocol, scan, model=None, engine=HOST, seed=0):
    """Each slice of a `Pipeline`'s result, with its own entry as its `record`."""
    protocol = load_protocol(protocol)
    if model is not None and "model" in protocol.method.models:
        protocol = replace(protocol, method=protocol.method.replace(model=model))
    pipeline = Pipeline(protocol, device=engine, seed=seed)
    acquisition, _ = pipeline.open(pipeline._read(scan))
    absent = dict.fromkeys(("lower", "upper", "direct", "misfit"))
    slices = pipeline.slices(acquisition, pipeline.request())
    return [SimpleNamespace(**absent | arrays, record=entry) for arrays, entry in slices]


def small_protocol(name, **method):
    return {**SMALL_CT, "method": {"name": name, **method}}


def phantoms(count, side=32, seed=0):
    rng = np.random.default_rng(seed)
    return np.stack([phantom(rng, side) for _ in range(count)])


def toml_text(tables):
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {value!r}\n" for key, value in table.items())
        for name, table in tables.items()
    )


def model_of(function, **described):
    """A model from `function(image[, sigma])` on arrays of shape [batch, 1, rows, columns]."""
    defaults = {"name": "toy", "units": "image", "value_range": (0, 1), "network_range": (0, 1)}
    manifest = Manifest(**defaults | described)
    shape = (1, manifest.channels, *(manifest.tile or (8, 8)))
    shapes = {"image": shape} | ({"sigma": (1,)} if manifest.sigma_range else {})

    def traced(image, sigma=None):
        level = () if sigma is None else (sigma.apply("Unsqueeze", (1, 1, 1, 1), [1, 2, 3]),)
        return {"clean": function(image, *level)}

    proto = trace(traced, shapes)
    for port in (*proto.graph.input, *proto.graph.output):
        port.CopyFrom(helper.make_tensor_value_info(port.name, onnx.TensorProto.FLOAT, None))
    probe = Probe(
        shape=shape, values=probe_values(function(*manifest.probe_inputs(shape))).tolist()
    )
    return Model(proto, manifest.model_copy(update={"probe": probe}))


def gaussian_model(mean, spread, network_range=(0, 1)):
    """The exact denoiser of independent N(mean, spread²) pixels, written for `network_range`."""
    low, high = network_range
    centre, variance = low + (high - low) * mean, ((high - low) * spread) ** 2
    return model_of(
        lambda x, sigma: centre + (x - centre) * (variance / (variance + sigma * sigma)),
        kind="diffusion",
        network_range=network_range,
        sigma_range=(1e-4 * (high - low), 10 * (high - low)),
    )
