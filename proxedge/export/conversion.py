"""From a PyTorch module to an ONNX graph that is known to compute the same."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine import TOLERANCE, Engine, relative_error
from proxedge.runtime.manifest import Check, Manifest, Probe, probe_values
from proxedge.runtime.model import Model
from proxedge.runtime.network import Network
from proxedge.runtime.tracing import IR_VERSION, OPSET

_PORTS = {
    "lpn": (["image"], ["prox", "potential"]),
    "denoiser": (["image"], ["clean"]),
    "diffusion": (["noisy", "sigma"], ["clean"]),
}


def _shape(manifest: Manifest, batch: int, rows: int, columns: int) -> tuple[int, int, int, int]:
    """The nearest input shape that the network takes."""
    step = manifest.multiple
    rows, columns = manifest.tile or (-(-rows // step) * step, -(-columns // step) * step)
    return batch, manifest.channels, rows, columns


def _random_inputs(manifest: Manifest, shape: tuple[int, ...], seed: int) -> list[np.ndarray]:
    """Blocks of random brightness under the noise that the model is made for."""
    rng = np.random.default_rng(seed)
    blocks = rng.uniform(
        *manifest.network_range, (*shape[:2], shape[2] // 11 + 1, shape[3] // 11 + 1)
    )
    clean = blocks.repeat(11, 2).repeat(11, 3)[..., : shape[2], : shape[3]]
    low, high = np.log(manifest.sigma_range or [manifest.sigma or 0] * 2)
    sigma = np.exp(rng.uniform(low, high, shape[0]))
    noisy = clean + sigma[:, None, None, None] * rng.standard_normal(shape)
    return [x.astype(np.float32) for x in (noisy, sigma)[: len(_PORTS[manifest.kind][0])]]


def _reference(module: nn.Module, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    with torch.no_grad():
        outputs = module(*map(torch.from_numpy, inputs))
    return [x.numpy() for x in (outputs if isinstance(outputs, tuple) else (outputs,))]


def _traced(module: nn.Module, manifest: Manifest) -> onnx.ModelProto:
    inputs = _random_inputs(manifest, _shape(manifest, 2, 64, 80), seed=0)
    free = torch.export.Dim.DYNAMIC
    image_axes = {0: free} if manifest.tile else {0: free, 2: free, 3: free}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            tuple(map(torch.from_numpy, inputs)),
            input_names=_PORTS[manifest.kind][0],
            output_names=_PORTS[manifest.kind][1],
            dynamic_shapes=(image_axes, {0: free})[: len(inputs)],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    proto.ir_version = IR_VERSION
    graph = proto.graph
    del graph.value_info[:]
    # The exporter notes stack traces, with the paths of this machine.
    parts: list[Any] = [proto, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        del part.metadata_props[:]
    return proto


def check_parity(module: nn.Module, model: Model) -> Check:
    """Compare every output with PyTorch's, on values and shapes that tracing never saw."""
    network, worst = Network(model, Engine()), 0.0
    for seed, sizes in enumerate([(1, 96, 56), (3, 40, 72)], start=1):
        inputs = _random_inputs(model.manifest, _shape(model.manifest, *sizes), seed)
        for index, expected in enumerate(_reference(module, inputs)):
            worst = max(worst, relative_error(network(*inputs, output=index), expected))
    if worst > TOLERANCE["float32"]:
        raise ProxedgeError(
            f"The ONNX graph differs from PyTorch by {worst:.1e} relative, and the limit is "
            f"{TOLERANCE['float32']:.0e}. Make the forward pass deterministic and finite, with no "
            "branch on the input's values."
        )
    return Check(holds=True, by="probe", detail=f"within {worst:.1e} of PyTorch")


def convert(module: nn.Module, manifest: Manifest) -> Model:
    """The model, with its parity check and its known answer added to the manifest."""
    module = module.eval()
    proto = _traced(module, manifest)
    checks = manifest.checks | {"parity": check_parity(module, Model(proto, manifest))}
    shape = _shape(manifest, 1, 32, 40)
    answer = _reference(module, manifest.probe_inputs(shape))[0]
    probe = Probe(shape=shape, values=[float(str(value)) for value in probe_values(answer)])
    return Model(proto, manifest.model_copy(update={"checks": checks, "probe": probe}))
