"""What the peers run, in their own environment. Each function sets up, and returns the work.

Images are on the working scale, and sinograms are as `scans.for_deepinv` gives them.
"""

from collections.abc import Callable
from typing import Any

import deepinv
import numpy as np
import torch
from deepinv.optim import FISTA, HQS, L2, PGD, PnP, TVPrior
from onnx.numpy_helper import to_array
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from examples.dncnn import dncnn
from proxedge.export.training.lpn import FrameLPN
from proxedge.export.training.recipes import Recipe
from proxedge.files.native.models import model_path, read_model

Work = Callable[[], Any]
_DNCNN_GAIN = 1.4  # it fails on values far above 1, so a larger gain cannot weaken it


def _laid_out(module: nn.Module, channels_last: bool) -> nn.Module:
    module = module.eval().requires_grad_(False).to(torch.get_default_device())
    return module.to(memory_format=torch.channels_last) if channels_last else module


class _ProxAlone(nn.Module):
    def __init__(self, lpn: nn.Module) -> None:
        super().__init__()
        self.lpn = lpn

    def forward(self, x: Tensor) -> Tensor:
        return self.lpn(x)[0]


def _module(name: str, channels_last: bool = True) -> nn.Module:
    """The module that a bundled model was exported from, with that model's weights."""
    model = read_model(model_path(name))
    with torch.device("cpu"):
        module: nn.Module = Recipe(**model.manifest.provenance["recipe"]).new_network()
        module = module.frozen() if isinstance(module, FrameLPN) else module
    weights = {
        key: torch.tensor(to_array(weight))
        for key in module.state_dict()
        for weight in model.proto.graph.initializer
        if f".{weight.name}".endswith(f".{key}")  # the exporter's wrappers add prefixes
    }
    module.load_state_dict(weights, strict=False)  # the caller compares the answers
    module = _laid_out(module, channels_last)
    if model.manifest.kind != "lpn":
        return module
    prox = torch.fx.symbolic_trace(_ProxAlone(module))
    prox.graph.eliminate_dead_code()  # so that it does not work out ψ too
    prox.recompile()
    return prox


def network(name: str, compiled: bool, channels_last: bool, **inputs: np.ndarray) -> Work:
    module, tensors = _module(name, channels_last), list(map(torch.as_tensor, inputs.values()))
    if compiled:
        torch.compiler.reset()
        mode = {"triton.cudagraphs": tensors[0].is_cuda}
        with torch._inductor.config.patch(freezing=True):  # weights are packed once
            module = torch.compile(module, dynamic=False, options=mode)
            module(*tensors)
    return lambda: module(*tensors)


def operations(name: str, **inputs: np.ndarray) -> int:
    """The floating-point operations in a network's convolutions and matrix products."""
    with FlopCounterMode(display=False) as counter:
        _module(name)(*map(torch.as_tensor, inputs.values()))
    return counter.get_total_flops()


def matrix_product(matrix: np.ndarray) -> Work:
    tensor = torch.as_tensor(matrix)
    return lambda: tensor @ tensor


def astra_pair(image: np.ndarray, views: int, detectors: int, projector: str) -> Work:
    import astra

    angles = np.arange(views) * np.pi / views
    rays = astra.create_proj_geom("parallel", 1.0, detectors, angles)
    operator = astra.OpTomo(
        astra.create_projector(projector, rays, astra.create_vol_geom(image.shape))
    )
    return lambda: operator.BP(operator.FP(image))


class _Scanner:
    """deepinv's tomography operator for a sinogram, with the norm of AᵀA."""

    def __init__(self, sinogram: np.ndarray, size: int, options: dict[str, bool]) -> None:
        self.y = torch.as_tensor(sinogram)
        self.physics = deepinv.physics.Tomography(
            sinogram.shape[-1], size, normalize=False, device=self.y.device, **options
        )
        # A flat image is close to the leading eigenvector, and this bounds its value from above.
        self.norm = float(self.physics.A_adjoint_A(torch.ones(1, 1, size, size)).max())

    def fbp(self) -> Tensor:
        return self.physics.A_dagger(self.y, fbp=True)

    def solved(self, algorithm: nn.Module) -> Tensor:
        start = self.fbp()
        return algorithm(self.y, self.physics, init=(start, start))


class _OnePass(L2):
    """Aᵀ(Ax − y). deepinv's own gradient back-projects y again at every step."""

    def grad(self, x: Tensor, y: Tensor, physics: Any, *_: Any, **__: Any) -> Tensor:
        return physics.A_adjoint(physics.A(x) - y)


def lpn_steps(sinogram: np.ndarray, size: int, options: dict[str, bool], steps: int) -> Work:
    """Steps of PnP-PGD with `ct-lpn`. The start is made beforehand, so that they can be scaled."""
    scanner, prox = _Scanner(sinogram, size, options), _module("ct-lpn")
    prior = PnP(lambda x, _: prox(x))
    algorithm = PGD(_OnePass(), prior, stepsize=1 / scanner.norm, max_iter=steps)
    start = scanner.fbp()
    return lambda: algorithm(scanner.y, scanner.physics, init=(start, start))


def tv(
    sinogram: np.ndarray,
    size: int,
    options: dict[str, bool],
    weight: float,
    tau: float,
    steps: int,
    inner: int,
) -> Work:
    """FISTA. Its prox takes `inner` warm-started primal-dual steps, of size `tau`."""
    scanner = _Scanner(sinogram, size, options)

    def solved() -> Tensor:
        settings = {"lambda_reg": weight, "stepsize": 1 / scanner.norm, "max_iter": steps}
        prior = TVPrior(n_it_max=inner)
        prior.TVModel.tau = tau
        algorithm = FISTA(_OnePass(), prior, **settings)
        algorithm.has_cost = algorithm.fixed_point.iterator.has_cost = False  # one projection less
        return scanner.solved(algorithm)

    return solved


def dncnn_pnp(
    sinogram: np.ndarray,
    size: int,
    options: dict[str, bool],
    weights: str,
    last: float,
    trust: float,
    steps: int,
    inner: int,
) -> Work:
    """Half-quadratic splitting as in DPIR (Zhang et al., 2021).

    DnCNN knows one noise level, so a share of its correction is taken, falling from 1 to `last`.
    """
    scanner, module = _Scanner(sinogram, size, options), dncnn()
    with np.load(weights) as arrays:
        module.load_state_dict({name: torch.as_tensor(arrays[name]) for name in arrays})
    scanner.physics.max_iter, scanner.physics.implicit_backward_solver = inner, False
    scanner.physics.tol = 1e-8  # relative to Aᵀy, where the default would stop it at once
    noise, shares = _laid_out(module.model, True), np.geomspace(1, last, steps)
    prior = PnP(lambda x, share: x - noise(_DNCNN_GAIN * x) * (share / _DNCNN_GAIN))
    schedule = {"stepsize": (trust * shares).tolist(), "g_param": shares.tolist()}
    algorithm = HQS(L2(), prior, **schedule, max_iter=steps)
    return lambda: scanner.solved(algorithm)


def diffpir_steps(
    sinogram: np.ndarray,
    size: int,
    options: dict[str, bool],
    samples: int,
    steps: int,
    cg_steps: int,
) -> Work:
    """Steps of proxedge's DiffPIR with `ct-diffusion`, on all samples at once."""
    scanner, denoiser = _Scanner(sinogram, size, options), _module("ct-diffusion")
    target, start = scanner.physics.A_adjoint(scanner.y) / scanner.norm, scanner.fbp()

    def normal(x: Tensor) -> Tensor:
        return scanner.physics.A_adjoint_A(x) / scanner.norm

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2, 3), keepdim=True)

    def step(x: Tensor, sigma: float, below: float) -> Tensor:
        clean, shift = denoiser(x, torch.full([samples], sigma)), (0.005 / sigma) ** 2
        direction = residual = target - normal(clean)
        for _ in range(cg_steps):
            image, energy = normal(direction) + shift * direction, dot(residual, residual)
            length = energy / dot(direction, image)
            clean, residual = clean + length * direction, residual - length * image
            direction = residual + dot(residual, residual) / energy * direction
        return clean + below * torch.randn_like(clean)

    def sampled() -> Tensor:
        sigmas = 0.15 * 0.75 ** np.arange(steps + 1)
        x = start + sigmas[0] * torch.randn(samples, 1, size, size)
        for index in range(steps):
            x = step(x, *sigmas[index : index + 2].tolist())
        return x

    return sampled
