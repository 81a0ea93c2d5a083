"""Diffusion posterior samplers.

Each is one step from noise level `sigma` down to `next_sigma`. In the formulas D is the denoiser,
ν the data's noise as the image sees it, h the data term, and `shift` is strength·ν²/σ².
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from proxedge.runtime.engine.arrays import Array, dot, is_positive, maximum, pad, sqrt
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.methods.data_term import (
    conjugate_gradients,
    descent,
)
from proxedge.runtime.models.prior import Prior

Sampler: TypeAlias = Literal["edge-aware", "diffpir", "dds", "dps"]

_DDS_FRESH = 0.85**2
# The edge-aware sampler's constants were chosen for short calibrated intervals on development CT.
_FLAT, _SHARP, _EDGE = 0.15, 1.5, 0.25
_AT_FLOOR, _NEAR_FLOOR = 0.02, 0.05
_OVERSHOOT, _HEAT = 0.75, 1.08


@dataclass(frozen=True)
class _Fixed:
    """What stays the same from step to step, and so is built into a traced graph."""

    operator: Operator
    prior: Prior
    cg_steps: int
    floor: float | None

    def fitted(self, clean: Array, target: Array, shift: Array, spread: Array = None) -> Array:
        """argmin h(c) + shift/2·‖(c − clean)/spread‖²."""
        right = descent(self.operator, target, clean)
        return clean + conjugate_gradients(self.operator, shift, right, self.cg_steps, spread)


def _diffpir(
    fixed: _Fixed, x: Array, target: Array, noise: Array, sigma: Array, below: Array, shift: Array
) -> Array:
    """DiffPIR (Zhu et al., 2023) with ζ = 1: fit D(x) to the data, and add fresh noise.

    If the clean image given x were Gaussian about D(x) with variance σ²/strength, the fit would be
    its mean given the data too.
    """
    return fixed.fitted(fixed.prior(x, sigma), target, shift) + below * noise


def _variance(image: Array, floor: float | None) -> Array:
    """How unsure a denoiser is of each pixel, in units of σ²: little if it is flat, or is air."""
    down, across = image[..., 1:, :] - image[..., :-1, :], image[..., 1:] - image[..., :-1]
    down, across = down * down, across * across
    rows = pad(down, (1, 0), (0, 0)) + pad(down, (0, 1), (0, 0))
    edge = sqrt(rows + pad(across, (0, 0), (1, 0)) + pad(across, (0, 0), (0, 1)))
    variance = _FLAT + _SHARP * edge / (edge + _EDGE)
    if floor is None:
        return variance
    return variance * (1 + _AT_FLOOR - maximum(1 - (image - floor) / _NEAR_FLOOR, 0))


def _edge_aware(
    fixed: _Fixed, x: Array, target: Array, noise: Array, sigma: Array, below: Array, shift: Array
) -> Array:
    """DiffPIR with a variance for each pixel, so that the data correct edges and not flat parts.

    The next denoising undoes much of a correction, so all but the last are enlarged. A little more
    noise than the level's brings the samples' spread nearer to their error.
    """
    clean = fixed.prior(x, sigma)
    clean = clean if fixed.floor is None else maximum(clean, fixed.floor)
    fitted = fixed.fitted(clean, target, shift, sqrt(_variance(clean, fixed.floor)))
    overshoot = _OVERSHOOT * is_positive(below)  # the level below the last is 0
    return fitted + overshoot * (fitted - clean) + _HEAT * below * noise


def _dds(
    fixed: _Fixed, x: Array, target: Array, noise: Array, sigma: Array, below: Array, shift: Array
) -> Array:
    """DDS (Chung, Lee and Ye, 2024): a few CG steps from D(x), then DDIM with η = 0.85.

    The noise that is kept is the denoiser's own estimate, from before the data step.
    """
    clean = fixed.prior(x, sigma)
    mixed = (1 - _DDS_FRESH) ** 0.5 * (x - clean) / sigma + _DDS_FRESH**0.5 * noise
    return fixed.fitted(clean, target, shift) + below * mixed


def _dps(
    fixed: _Fixed, x: Array, target: Array, noise: Array, sigma: Array, below: Array, shift: Array
) -> Array:
    """DPS (Chung et al., 2023): an ancestral step, with the gradient of h(D(x)) in the score.

    The gradient is weighted by 1/(strength·ν² + σ²), since D(x) is itself uncertain by about σ.
    """
    clean = fixed.prior(x, sigma)
    guidance = fixed.prior.pull_back(x, sigma, descent(fixed.operator, target, clean))
    share = 1 - (below / sigma) * (below / sigma)
    return x + share * (clean - x + guidance / (1 + shift)) + below * sqrt(share) * noise


_STEPS = {"edge-aware": _edge_aware, "diffpir": _diffpir, "dds": _dds, "dps": _dps}


def sampler_step(
    operator: Operator,
    sampler: Sampler,
    prior: Prior,
    cg_steps: int,
    floor: float | None,
    **values: Array,
) -> dict[str, Array]:
    x = _STEPS[sampler](_Fixed(operator, prior, cg_steps, floor), **values)
    return {"x": x, "size": dot(x, x)}
