"""The training losses."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

SIGMA_RANGE = (0.002, 0.5)
"""The noise levels on which a diffusion denoiser is trained, on the working scale."""
_MISSED = 0.08  # about what a calibration at ε = 0.1 lets intervals miss


def proximal_matching(error: Tensor, gamma: float | Tensor) -> Tensor:
    """The mean over a batch of 1 − exp(−‖error‖²/γ²).

    As γ falls to 0 its minimiser goes from the posterior mean to the posterior mode, which is the
    proximal operator of −σ² log p (Fang, Buchanan and Sulam, 2024).
    """
    return -torch.expm1(-error.flatten(1).square().sum(1) / gamma**2).mean()


def lpn_loss(error: Tensor, fraction: float) -> Tensor:
    """L1 for the first half of training, then proximal matching with γ halved twice.

    γ is a multiple of the batch's own root-mean-square error norm, since a γ far below the errors
    gives no gradient. The factor γ² only keeps the gradient's size steady. A patch's rim is left
    out, because the cut puts an edge there that no image has.
    """
    error = error[..., 4:-4, 4:-4]
    if fraction < 0.5:
        return error.abs().mean()
    norm = error.detach().flatten(1).square().sum(1).mean().sqrt().clamp_min(1e-12)
    gamma = norm * 4 ** (2 - 2 * fraction)
    return proximal_matching(error, gamma) * gamma**2 / (2 * norm * error[0].numel() ** 0.5)


def diffusion_loss(network: nn.Module, clean: Tensor, noise: Tensor) -> Tensor:
    """Squared error relative to σ², over noise levels spread evenly in log σ across the batch."""
    offset = torch.special.ndtr(noise[0].flatten()[0])
    position = (torch.arange(len(clean), device=clean.device) + offset) / len(clean)
    low, high = map(math.log, SIGMA_RANGE)
    sigma = (low + (high - low) * position).exp()
    error = network(clean + sigma[:, None, None, None] * noise, sigma) - clean
    # The best error grows more slowly than σ. This weight gives each level a similar share.
    return (error.square().mean((1, 2, 3)) * (1 / sigma**2 + 1 / 0.04**2)).mean()


def refiner_loss(answer: Tensor, wanted: Tensor) -> Tensor:
    """`wanted` has two channels: the solver's error in the answer's unit, and each pixel's weight.

    The correction's error counts pixel by pixel and as means over wider and wider squares, since
    people measure regions. The sides get Winkler's interval score, divided by the root of their
    length so that the few hardest pixels do not drown the rest.
    """
    error, weight = wanted[:, :1] - answer[:, :1], wanted[:, 1:]
    weighted = weight * error
    loss = (weighted.square() + 0.05).sqrt().mean() + 0.03 * weighted.square().clamp_max(100).mean()
    for side in (4, 8, 16):
        loss = (
            loss + 0.07 * side**0.5 * functional.avg_pool2d(weighted, side, side // 2).abs().mean()
        )
    sides = answer[:, 1:].clamp(-6, 6).exp()
    length = sides.sum(1, keepdim=True)
    beyond = (torch.cat([-error, error], 1).detach() - sides).relu().sum(1, keepdim=True)
    score = (length + 2 / _MISSED * beyond) / length.detach().sqrt()
    return loss + 0.04 * (weight.sqrt() * score).mean()


def rounds_loss(errors: Sequence[Tensor], sides: Tensor, weight: Tensor) -> Tensor:
    """From each round's errors, the last one's `sides`, and each pixel's weight.

    Its terms are those of `refiner_loss`, and the earlier rounds count a little too. Each is the
    logarithm of an example's mean, so that easy and hard scans count alike.
    """

    def term(values: Tensor) -> Tensor:
        return (values.reshape(len(weight), -1).mean(1) + 1e-8).log().mean()

    error = errors[-1]
    regions = functional.avg_pool2d(weight * error, min(8, *error.shape[-2:]), 4)
    loss = 0.7 * term(weight * error.square()) + 0.5 * term(weight * error.abs())
    loss = loss + 0.12 * term(regions.abs())
    loss = loss + 0.02 * sum(term(weight * earlier.square()) for earlier in errors[1:-1])
    length = sides.sum(-3)
    beyond = (torch.stack([error, -error], -3).detach() - sides).relu().sum(-3)
    return loss + 0.15 * term(weight * (length + 2 / _MISSED * beyond) / length.detach().sqrt())
