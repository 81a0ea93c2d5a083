"""Diffusion posterior samplers.

Each is one step from noise level `sigma` down to `next_sigma`. In the formulas D is the denoiser,
ν the data's noise as the image sees it, h the data term, and n fresh white noise.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from proxedge.runtime.arrays import Array, dot
from proxedge.runtime.engine import Engine
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.prior import Denoiser
from proxedge.runtime.problem import (
    Problem,
    conjugate_gradients,
    descent,
    each,
    refuse_divergence,
)

Sampler: TypeAlias = Literal["diffpir"]


def _renoised(clean: Array, kept: Array, noise: Array, next_sigma: Array, fresh: float) -> dict:
    """The next state: a share `fresh` of its noise variance is new, and the rest is `kept`."""
    x = clean + next_sigma * ((1 - fresh) ** 0.5 * kept + fresh**0.5 * noise)
    return {"x": x, "size": dot(x, x)}


def diffpir_step(
    operator: Operator,
    prior: Denoiser,
    cg_steps: int,
    fresh: float,
    *,
    x: Array,
    target: Array,
    noise: Array,
    sigma: Array,
    next_sigma: Array,
    shift: Array,
) -> dict[str, Array]:
    """DiffPIR (Zhu et al., 2023): c = argmin h(c) + shift/2·‖c − D(x)‖², then a DDIM step on c.

    If the clean image given x were Gaussian about D(x) with variance ν²/shift, c would be its mean
    given the data too.
    """
    clean = prior(x, sigma)
    clean = clean + conjugate_gradients(operator, shift, descent(operator, target, clean), cg_steps)
    return _renoised(clean, (x - clean) / sigma, noise, next_sigma, fresh)


def sample(
    problem: Problem,
    prior: Denoiser,
    streams: Sequence[np.random.Generator],
    engine: Engine,
    *,
    sigmas: np.ndarray,
    sampler: Sampler = "diffpir",
    strength: float = 1.0,
    cg_steps: int = 3,
    fresh: float = 1.0,
) -> np.ndarray:
    """One draw for each entry of the batch, from its own stream, down the falling `sigmas`.

    The chain starts from the direct reconstruction plus noise at the first level. `strength`
    weighs the prior against the data.
    """
    start = problem.start

    def draw() -> np.ndarray:
        return np.stack([rng.standard_normal(start.shape[1:], np.float32) for rng in streams])

    def levels(index: int) -> dict[str, np.ndarray]:
        sigma, below = sigmas[index], sigmas[index + 1] if index + 1 < len(sigmas) else 0
        return {
            "sigma": each(sigma, start),
            "next_sigma": each(below, start),
            "shift": each(strength * (problem.noise / sigma) ** 2, start),
        }

    noise = draw()
    state = {"x": start + np.float32(sigmas[0]) * noise, "target": problem.target, "noise": noise}
    fixed = (problem.operator, prior, cg_steps, fresh)
    loop = engine.loop(diffpir_step, *fixed, **state, **levels(0))
    natural_size = dot(state["x"], state["x"]) + start[0].size
    for index in range(len(sigmas)):
        loop.advance(noise=draw(), **levels(index))
        refuse_divergence(loop["size"], natural_size, index)
    return loop["x"]
