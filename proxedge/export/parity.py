"""Checking that an exported graph computes what PyTorch does."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from proxedge.errors import ProxedgeError
from proxedge.export.factories import explained
from proxedge.export.gradients.pointwise import KINKED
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
    return batch, manifest.planes[0], rows, columns


def random_inputs(manifest: Manifest, shape: tuple[int, ...], seed: int) -> list[np.ndarray]:
    """Blocks of random brightness under the noise that the model is made for, and its level."""
    rng = np.random.default_rng(seed)
    blocks = rng.uniform(*manifest.network_range, (*shape[:2], *(n // 11 + 1 for n in shape[2:])))
    clean = blocks.repeat(11, 2).repeat(11, 3)[..., : shape[2], : shape[3]]
    low, high = np.log(manifest.sigma_range or [manifest.sigma or 0] * 2)
    sigma = np.exp(low + (high - low) * (np.arange(shape[0]) + rng.random()) / shape[0])
    noisy = clean + sigma[:, None, None, None] * rng.standard_normal(shape)
    return [x.astype(np.float32) for x in ([noisy, sigma] if manifest.sigma_range else [noisy])]


def reference(
    module: nn.Module, manifest: Manifest, inputs: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """PyTorch's value of each output. A diffusion model's third input is a cotangent."""
    image, *others = map(torch.from_numpy, inputs)
    outputs: list[Tensor]
    with (
        explained(
            f"The network fails on images of shape {list(image.shape)}",
            "If it takes one size only, give --tile.",
        ),
        torch.enable_grad(),
    ):
        image.requires_grad_(len(others) != 1)
        answer = module(image.clone(), *others[:1])  # it may write to its input
        outputs = list(answer) if isinstance(answer, tuple) else [answer]
        if manifest.kind != "refiner" and outputs[0].shape != image.shape:
            outputs.insert(0, torch.autograd.grad(outputs[0].sum(), image)[0])
        if others[1:]:
            outputs += torch.autograd.grad(outputs[0], image, others[1])
    if not all(x.isfinite().all() for x in outputs):
        raise ProxedgeError(
            "The network gives values that are not finite, in PyTorch too. Check its weights, and "
            "the range and noise levels that are declared."
        )
    return [
        x.detach().numpy() for x in outputs[: 1 if manifest.kind in ("denoiser", "refiner") else 2]
    ]


def kinks(model: Model) -> list[str]:
    """The operations of the network's own that may make its slope jump. One on weights cannot."""
    graph = model.proto.graph
    reached, found = {graph.input[0].name}, set()
    for node in graph.node:
        if node.name and node.op_type != "Shape" and reached.intersection(node.input):
            reached.update(node.output)
            found.add(node.op_type)
    return sorted(found & KINKED)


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


def check_parity(module: nn.Module, model: Model, derived: int | None = None) -> Check:
    """Compare every output with PyTorch's, on values and shapes that tracing never saw.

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
        for index, expected in enumerate(reference(module, manifest, inputs)):
            value = network(*inputs, output=index)
            if index == derived:
                worst = max(worst, slope_error(value, expected, bool(kinks(model))))
            else:
                worst = max(worst, relative_error(value / loud, expected / loud))
    if worst > LIMIT:
        raise ProxedgeError(
            f"The ONNX graph differs from PyTorch by {worst:.1e} relative, and the limit is "
            f"{LIMIT:.0e}. Keep the images of a batch apart, and use no detach or custom backward. "
            "If the network's code depends on the image's size, give --tile."
        )
    return Check(holds=True, by="probe", detail=f"within {worst:.1e} of PyTorch")
