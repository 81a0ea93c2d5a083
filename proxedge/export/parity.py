"""Checking that an exported graph computes what its source does."""

from collections.abc import Sequence

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.export.adapting import Adapted
from proxedge.export.foreign import ShapeError, explained
from proxedge.export.gradients.pointwise import KINKED
from proxedge.export.graphs import reached
from proxedge.runtime.engine.devices import TOLERANCE, Engine, relative_error
from proxedge.runtime.models.manifest import Check, Manifest
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.network import Network

LIMIT = TOLERANCE["float32"]


def input_shape(
    manifest: Manifest, batch: int, rows: int, columns: int
) -> tuple[int, int, int, int]:
    """The nearest shape that the network takes."""
    step = manifest.multiple
    rows, columns = manifest.tile or (-(-rows // step) * step, -(-columns // step) * step)
    return manifest.batch or batch, manifest.network_channels[0], rows, columns


def random_inputs(manifest: Manifest, shape: tuple[int, ...], seed: int) -> list[np.ndarray]:
    """Blocks of random brightness under the noise that the model is made for, and its level."""
    rng = np.random.default_rng(seed)
    blocks = rng.uniform(*manifest.network_range, (*shape[:2], *(n // 11 + 1 for n in shape[2:])))
    clean = blocks.repeat(11, 2).repeat(11, 3)[..., : shape[2], : shape[3]]
    low, high = np.log(manifest.probed_levels)
    sigma = np.exp(low + (high - low) * (np.arange(shape[0]) + rng.random()) / shape[0])
    noisy = clean + sigma[:, None, None, None] * rng.standard_normal(shape)
    return [x.astype(np.float32) for x in ([noisy, sigma] if manifest.sigma_range else [noisy])]


def reference(
    adapted: Adapted, manifest: Manifest, inputs: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The source's value of each output. A diffusion model's third input is a cotangent."""
    own, cause = inputs[:2], f"The network fails on images of shape {list(inputs[0].shape)}"
    with explained(cause, "If it takes one size only, give --tile.", ShapeError):
        outputs = adapted.answer(own).outputs
        if manifest.kind != "refiner" and outputs[0].shape != inputs[0].shape:
            outputs.insert(0, adapted.pull_back(own, 0, np.ones_like(outputs[0])))
        outputs = [outputs[0], outputs[1].ravel()] if manifest.kind == "lpn" else outputs[:1]
        outputs += [adapted.pull_back(own, 0, cotangent) for cotangent in inputs[2:]]
    if not all(np.isfinite(x).all() for x in outputs):
        raise ProxedgeError(
            f"The network gives values that are not finite, in {adapted.network.name} too. Check "
            "its weights, and the range and noise levels that are declared."
        )
    return outputs


def kinks(model: Model) -> list[str]:
    """The operations of the network's own that may make its slope jump. One on weights cannot."""
    graph = model.proto.graph
    varying = reached(graph, graph.input[0].name)
    own = (node for node in graph.node if node.name and node.output[0] in varying)
    return sorted({node.op_type for node in own} & KINKED)


def slope_error(value: np.ndarray, expected: np.ndarray, kinked: bool) -> float:
    """The error of a derivative.

    Rounding can put a ReLU on the other side of its kink, which rightly changes some pixels. With
    kinks, half of the pixels must meet the limit, and the root mean square 100 times the limit.
    """
    worst = relative_error(value, expected)
    if not kinked or worst <= LIMIT or not np.isfinite(worst):
        return worst
    error = np.abs(value - expected) / max(float(np.abs(expected).max()), 1e-30)
    return max(float(np.median(error)), float(np.sqrt(np.mean(error**2))) / 100)


def _refuse_mixing(
    adapted: Adapted, manifest: Manifest, inputs: Sequence[np.ndarray], together: np.ndarray
) -> None:
    """An image's answer must not depend on which others share its batch."""
    alone = reference(adapted, manifest, [x[:1] for x in inputs[:2]])[0]
    if slope_error(alone, together[:1], kinked=True) > LIMIT:
        raise ShapeError(
            "The network mixes the images of a batch. Make its answer for each image depend on "
            "that image alone."
        )


def check_parity(adapted: Adapted, model: Model, derived: int | None = None) -> Check:
    """Compare every output with the source's, on values and shapes that tracing never saw.

    `derived` is the output, if any, that is a derivative.
    """
    manifest, worst = model.manifest, 0.0
    network, width = Network(model, Engine()), np.ptp(manifest.network_range)
    sizes = [(3, 0, 0)] if manifest.tile else [(1, 97, 55), (3, 40, 72)]
    for seed, size in enumerate(sizes, start=1):
        inputs = random_inputs(manifest, input_shape(manifest, *size), seed)
        # Noise far larger than the image is subtracted with a rounding error of its own size.
        loud = np.maximum(1, inputs[-1] / width)[:, None, None, None] if len(inputs) > 1 else 1
        if manifest.vjp:
            inputs.append(np.random.default_rng(seed).standard_normal(inputs[0].shape, np.float32))
        answers = reference(adapted, manifest, inputs)
        if len(inputs[0]) > 1 and not manifest.batch:
            _refuse_mixing(adapted, manifest, inputs, answers[0])
        for index, expected in enumerate(answers):
            value = network(*inputs, output=index)
            if value.shape != expected.shape:
                raise ShapeError(
                    "The ONNX graph's answer has the wrong shape. If the network takes one size "
                    "only, give that size with --tile."
                )
            if index == derived:
                worst = max(worst, slope_error(value, expected, bool(kinks(model))))
            else:
                worst = max(worst, relative_error(value / loud, expected / loud))
    source = adapted.network.name
    if worst > LIMIT:
        raise ShapeError(
            f"The ONNX graph differs from {source} by {worst:.1e} relative, and the limit is "
            f"{LIMIT:.0e}. Use no detach or custom backward, and keep no state between calls."
        )
    return Check(holds=True, by="probe", detail=f"within {worst:.1e} of {source}")
