"""Probing whether an LPN is a proximal operator. A probe can refute that, and never prove it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from proxedge.errors import ProxedgeError
from proxedge.export.factories import explained
from proxedge.export.parity import LIMIT, input_shape, kinks, random_inputs, slope_error
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.models.manifest import PROX_NEEDS, Check
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.network import Network

_STEP_SIZES = (0.01, 0.1, 1.0)  # of the network's range
_ROUNDING = 1e-3  # of the Jacobian's largest eigenvalue


def _projected(transposed: Callable[[Tensor], Tensor], start: Tensor, steps: int) -> np.ndarray:
    """QᵀJᵀQ for an orthonormal basis Q of a Krylov space, as in Arnoldi's method.

    It is symmetric if J is, and its eigenvalues lie within J's. They reach the ends far sooner
    than random directions would. Two random vectors lead, so that asymmetry cannot hide.
    """
    basis: list[Tensor] = []
    images: list[Tensor] = []
    for step in range(min(steps, start.numel())):
        vector = images[-1] if step > 1 else torch.randn(start.numel(), dtype=torch.float64)
        size = vector.norm()
        for known in 2 * basis:
            vector = vector - (known @ vector) * known
        if vector.norm() <= 1e-6 * size:
            break
        basis.append(vector / vector.norm())
        images.append(transposed(basis[-1].float().view_as(start)).double().flatten())
    return (torch.stack(basis) @ torch.stack(images).T).numpy()


def _linearised(module: nn.Module, image: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """PyTorch's ∇ψ at one image, and the projected Jacobian of f there."""
    x = torch.from_numpy(image).requires_grad_()
    with (
        explained("PyTorch cannot differentiate ψ twice", "Use smooth, ordinary operations."),
        torch.enable_grad(),
    ):
        answer = module(x.clone())
        written, potential = answer if isinstance(answer, tuple) else (None, answer)
        (gradient,) = torch.autograd.grad(potential.sum(), x, create_graph=True)
        f = (gradient if written is None else written) + 0 * x  # J may be 0, and must exist
        matrix = _projected(lambda v: torch.autograd.grad(f, x, v, True)[0], x, steps)
    return gradient.detach().numpy(), matrix


def _tangent_excess(network: Network, points: np.ndarray) -> float:
    """How far ψ falls below a tangent plane, relative to its size. A convex ψ never does."""
    slopes = network(points).reshape(len(points), -1).astype(float)
    heights = network(points, output=1).astype(float)
    flat = points.reshape(len(points), -1).astype(float)
    rises = np.einsum("ik,ijk->ij", slopes, flat[None] - flat[:, None])
    size = np.abs(heights[:, None]) + np.abs(heights) + np.abs(rises) + 1e-30
    return float(((heights[:, None] + rises - heights) / size).max())


def probe_prox(module: nn.Module, model: Model) -> dict[str, Check]:
    """Try the conditions of the convergence theorem. A proved model needs few tries."""
    manifest, network = model.manifest, Network(model, Engine())
    count, steps = (1, 4) if "convex" in manifest.checks else (3, 16)
    images = random_inputs(manifest, input_shape(manifest, count, 32, 40), seed=3)[0]
    torch.manual_seed(0)
    gradients, matrices = zip(*(_linearised(module, x[None], steps) for x in images), strict=True)
    slopes, jumps = network(images), kinks(model)
    mismatch = slope_error(slopes, np.concatenate(gradients), bool(jumps))
    spectrum = np.concatenate([np.linalg.eigvalsh((m + m.T) / 2) for m in matrices])
    lowest, scale = spectrum.min(), max(np.abs(spectrum).max(), 1e-30)
    asymmetry = max(np.abs(m - m.T).max() for m in matrices) / scale

    width = np.float32(np.ptp(manifest.network_range))
    noise = np.random.default_rng(4).standard_normal(images[:1].shape, np.float32)
    moves = [size * width * way for size in _STEP_SIZES[-count:] for way in (noise, -1)]
    excess = _tangent_excess(network, np.concatenate([images, *(images[:1] + m for m in moves)]))
    far = 1000 * np.concatenate([images[:1], width * noise])
    growth = (network(far, output=1) / np.square(far, dtype=float).sum((1, 2, 3)) * 2).max()
    facts = {
        "gradient": (mismatch <= LIMIT, f"f is within {mismatch:.1e} of ∇ψ"),
        "symmetric": (asymmetry <= _ROUNDING, f"J − Jᵀ is {asymmetry:.1e} of J"),
        "semidefinite": (
            lowest >= -_ROUNDING * scale,
            f"the eigenvalues found run from {lowest:.2g} to {spectrum.max():.2g}",
        ),
        "convex": (excess <= LIMIT, f"ψ lies at most {excess:.1e} relative below its tangents"),
        "smooth": (not jumps, f"ψ uses {', '.join(jumps) or 'no operation with a kink'}"),
        "strongly_convex": (lowest > 0, f"the least eigenvalue found is {lowest:.2g}"),
        "slow_growth": (growth < 1, f"far out, ψ is {growth:.4g} of ½‖x‖²"),
    }
    return {
        name: Check(holds=bool(holds), by="probe", detail=why)
        for name, (holds, why) in facts.items()
    }


def refuse_unless_prox(checks: dict[str, Check]) -> None:
    for name, check in checks.items():
        if name in PROX_NEEDS and not check.holds:
            raise ProxedgeError(
                f"This is no proximal operator: it is false that {PROX_NEEDS[name]} "
                f"({check.detail}). Keep ψ convex, with non-negative weights between convex, "
                "rising activations. Or give --kind denoiser, which no theorem covers."
            )
