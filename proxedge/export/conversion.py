"""From a foreign network to an ONNX model that is known to compute the same."""

import warnings
from collections.abc import Iterator, Sequence

import onnx

from proxedge.errors import DeviceError
from proxedge.export.adapting import Adapted
from proxedge.export.convexity import probe_prox, refuse_unless_prox
from proxedge.export.foreign import ShapeError
from proxedge.export.gradients import add_pull_back, expand_pull_backs
from proxedge.export.graphs import PULL_BACK, anonymise, cheapen_softplus
from proxedge.export.parity import check_parity, input_shape, random_inputs, reference
from proxedge.runtime.engine.rewriting import Writer
from proxedge.runtime.models.manifest import FORMAT, Manifest, Probe, probe_values
from proxedge.runtime.models.model import Model

_TILE = 128


def _set_ports(
    graph: onnx.GraphProto, manifest: Manifest, inputs: Sequence[str], outputs: Sequence[str]
) -> None:
    """Every port has the shape of an image, but for the two that hold one number for each."""
    batch, sides = manifest.batch or "batch", manifest.tile or ("rows", "columns")
    both = zip(
        (graph.input, graph.output), (inputs, outputs), manifest.network_channels, strict=True
    )
    for ports, names, channels in both:
        del ports[:]
        for name in names:
            shape = [batch] if name in ("sigma", "potential") else [batch, channels, *sides]
            ports.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))


def _checked(adapted: Adapted, manifest: Manifest, returns: str) -> Model:
    """The model for the sizes that `manifest` allows, with its parity."""
    least = max(48, 2 * manifest.multiple)  # so that no free axis has length 1 anywhere
    example = random_inputs(manifest, input_shape(manifest, 2, least, least + 16), seed=0)
    proto, answers = adapted.graph(example, manifest)
    asks_autograd = any(node.op_type == PULL_BACK for node in proto.graph.node)
    tiled, t = manifest.tile is not None, Writer(proto.graph, "port")
    inputs, outputs = adapted.ports, ["prox" if manifest.kind == "lpn" else "clean"]
    expand_pull_backs(proto, example, tiled)
    if "potential" in returns:
        t.call("potential", t("Reshape", answers[-1], [-1]))
    if returns == "potential":
        add_pull_back(proto, example, outputs[0], "potential", "image", tiled=tiled)
    else:
        t.call(outputs[0], answers[0])
    outputs += ["potential"] if manifest.kind == "lpn" else []
    if manifest.vjp:
        add_pull_back(proto, example, "pulled_back", "clean", "noisy", "cotangent", tiled=tiled)
        inputs, outputs = [*inputs, "cotangent"], [*outputs, "pulled_back"]
    cheapen_softplus(proto.graph)
    anonymise(proto.graph)
    _set_ports(proto.graph, manifest, inputs, outputs)
    derived = 0 if returns == "potential" or asks_autograd else 1 if manifest.vjp else None
    parity = check_parity(adapted, Model(proto, manifest), derived)
    checks = manifest.checks | {"parity": parity}
    return Model(proto, manifest.model_copy(update={"checks": checks}))


def _ever_stricter(manifest: Manifest) -> Iterator[Manifest]:
    """Some code turns a size into a plain number, and so gives a graph for that size alone."""
    tile = manifest.tile or input_shape(manifest, 1, _TILE, _TILE)[2:]
    for size in dict.fromkeys([(manifest.tile, manifest.multiple), (tile, 1)]):
        for batch in dict.fromkeys([manifest.batch, manifest.batch or 1]):
            yield manifest.model_copy(update={"batch": batch, "tile": size[0], "multiple": size[1]})


def _freest(adapted: Adapted, manifest: Manifest, returns: str) -> Model:
    failures: list[ShapeError] = []
    for attempt in _ever_stricter(manifest):
        try:
            model = _checked(adapted, attempt, returns)
        except ShapeError as error:
            failures.append(error)
        except DeviceError as error:
            cause = " ".join(str(error.__cause__).split())[-300:]
            message = (
                f"ONNX Runtime cannot run this network's graph ({cause}). Write that part of the "
                "network with other operations."
            )
            failures.append(ShapeError(message))
        else:
            if attempt.tile and not manifest.tile:
                warnings.warn(
                    "The network's code depends on the image's size, so images will be cut into "
                    f"tiles of {attempt.tile[0]} × {attempt.tile[1]}. To choose another size, "
                    "give --tile.",
                    stacklevel=2,
                )
            return model
    raise failures[-1]


def convert(adapted: Adapted, manifest: Manifest, returns: str = "image") -> Model:
    """The model, with its checks and its known answer added to the manifest.

    The network `returns` an "image", a "potential" whose gradient is then derived, or both, as
    "image+potential". The manifest's checks are the proofs that its architecture allows.
    """
    model = _freest(adapted, manifest, returns)
    manifest = model.manifest
    probes = probe_prox(adapted, model, returns != "potential") if manifest.kind == "lpn" else {}
    refuse_unless_prox(probes)
    shape = input_shape(manifest, 1, 32, 40)
    answer = reference(adapted, manifest, manifest.probe_inputs(shape))[0]
    probe = Probe(shape=shape, values=[float(str(value)) for value in probe_values(answer)])
    added = {"format": FORMAT, "checks": probes | manifest.checks, "probe": probe}
    return Model(model.proto, manifest.model_copy(update=added))
