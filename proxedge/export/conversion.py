"""From a PyTorch module to an ONNX model that is known to compute the same."""

from collections.abc import Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from proxedge.errors import DeviceError, ProxedgeError
from proxedge.export.convexity import probe_prox, refuse_unless_prox
from proxedge.export.gradients import add_pull_back
from proxedge.export.graphs import cheapen_softplus, traced
from proxedge.export.parity import check_parity, input_shape, random_inputs, reference
from proxedge.runtime.models.manifest import Manifest, Probe, probe_values
from proxedge.runtime.models.model import Model


class _FlatPotential(nn.Module):
    """A module whose last output is ψ, with ψ made a vector."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        answer = self.network(x)
        if isinstance(answer, tuple):
            return answer[0], answer[1].reshape(-1)
        return answer.reshape(-1)


def _set_ports(graph: onnx.GraphProto, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Every port has the shape of the image, but for the two that hold one number for each."""
    image = onnx.TypeProto()
    image.CopyFrom(graph.input[0].type)
    vector = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, ["batch"])
    for ports, names in ((graph.input, inputs), (graph.output, outputs)):
        del ports[:]
        for name in names:
            ports.add(name=name, type=vector if name in ("sigma", "potential") else image)


def _graph(module: nn.Module, manifest: Manifest, returns: str) -> onnx.ModelProto:
    least = max(48, 2 * manifest.multiple)  # so that no free axis has length 1 anywhere
    example = random_inputs(manifest, input_shape(manifest, 2, least, least + 16), seed=0)
    tiled, result = manifest.tile is not None, "prox" if manifest.kind == "lpn" else "clean"
    inputs = ["noisy", "sigma"] if manifest.kind == "diffusion" else ["image"]
    ports = inputs, returns.replace("image", result).split("+")
    proto = traced(module, example, ports, tiled)
    outputs = [result, "potential"] if manifest.kind == "lpn" else [result]
    if returns == "potential":
        add_pull_back(proto, example, result, tiled=tiled)
    if manifest.vjp:
        add_pull_back(proto, example, "pulled_back", cotangent="cotangent", tiled=tiled)
        inputs, outputs = [*inputs, "cotangent"], [*outputs, "pulled_back"]
    cheapen_softplus(proto.graph)
    _set_ports(proto.graph, inputs, outputs)
    proto.graph.output[0].type.tensor_type.shape.dim[1].dim_value = manifest.planes[1]
    return proto


def convert(module: nn.Module, manifest: Manifest, returns: str = "image") -> Model:
    """The model, with its checks and its known answer added to the manifest.

    The module `returns` an "image", a "potential" whose gradient is then derived, or both, as
    "image+potential". The manifest's checks are the proofs that its architecture allows.
    """
    module = (_FlatPotential(module) if "potential" in returns else module).eval()
    derived = 0 if returns == "potential" else 1 if manifest.vjp else None
    try:
        model = Model(_graph(module, manifest, returns), manifest)
        parity = check_parity(module, model, derived)
        with torch.random.fork_rng(devices=[]):
            probes = probe_prox(module, model) if manifest.kind == "lpn" else {}
    except DeviceError as error:
        raise ProxedgeError(
            f"ONNX Runtime cannot run this network's graph ({error.__cause__}). Rewrite that part "
            "of it or, if it takes one size only, give --tile."
        ) from error
    refuse_unless_prox(probes)
    shape = input_shape(manifest, 1, 32, 40)
    answer: np.ndarray = reference(module, manifest, manifest.probe_inputs(shape))[0]
    probe = Probe(shape=shape, values=[float(str(value)) for value in probe_values(answer)])
    checks = probes | manifest.checks | {"parity": parity}
    return Model(model.proto, manifest.model_copy(update={"checks": checks, "probe": probe}))
