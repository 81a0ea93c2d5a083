"""Plug-and-play solvers: proximal gradient descent and ADMM.

Both start with a warm-up, in which the prior's strength falls to its final value, and end with
plain steps at fixed settings. The convergence theorem (Fang, Buchanan and Sulam, 2024) holds from
any starting point, so it speaks of those plain steps whatever came before them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from proxedge.runtime.arrays import Array, dot
from proxedge.runtime.engine import Engine
from proxedge.runtime.loops import Loop
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.prior import Denoiser
from proxedge.runtime.problem import (
    Problem,
    conjugate_gradients,
    descent,
    each,
    refuse_divergence,
)

Observer = Callable[[int, Loop], None]
"""Called after each step with its index and its results."""

_MOMENTUM = 0.7
_FIRST_RHO = 0.1


@dataclass(frozen=True)
class Solution:
    """Each array has one entry for each image of the batch."""

    image: np.ndarray
    steps: np.ndarray
    residual: np.ndarray
    """‖x − x_before‖ / ‖x‖ at the last step."""
    converged: np.ndarray


@dataclass(frozen=True)
class Schedule:
    """The prior's noise level falls from `first` to `last` over `warm_up` of the `steps`."""

    first: float | np.ndarray
    last: float | np.ndarray
    steps: int
    warm_up: int
    tolerance: float = 0.0

    def progress(self, step: int) -> float:
        return 1.0 if step >= self.warm_up else step / self.warm_up

    def sigma(self, step: int) -> float | np.ndarray:
        return self.last * (self.first / self.last) ** (1 - self.progress(step))


def iterate(
    loop: Loop,
    inputs: Iterable[dict[str, np.ndarray]],
    problem: Problem,
    warm_up: int,
    tolerance: float,
    observe: Observer | None = None,
) -> Solution:
    """Step until every image has converged. Each is kept as it was when it first did."""
    image, count = np.empty_like(problem.start), len(problem.start)
    steps, residual, done = np.zeros(count, int), np.zeros(count), np.zeros(count, bool)
    natural_size = dot(problem.start, problem.start) + problem.start[0].size
    for step, values in enumerate(inputs):
        loop.advance(**values)
        size = loop["size"]
        refuse_divergence(size, natural_size, step)
        if observe:
            observe(step, loop)
        change = np.sqrt(loop["change"] / np.maximum(size, 1e-30)).ravel()
        steps[~done], residual[~done] = step + 1, change[~done]
        arrived = ~done & (change < tolerance) & (step >= warm_up)
        if arrived.any():
            image[arrived] = loop["x"][arrived]
            done |= arrived
        if done.all():
            break
    image[~done] = loop["x"][~done]
    return Solution(image, steps, residual, done)


def moved(new: Array, x: Array) -> dict[str, Array]:
    """The next image, with the two scalars that `iterate` reads."""
    change = new - x
    return {"x": new, "change": dot(change, change), "size": dot(new, new)}


def pgd_step(
    operator: Operator,
    prior: Denoiser,
    step: float,
    *,
    x: Array,
    before: Array,
    target: Array,
    sigma: Array,
    momentum: Array,
) -> dict[str, Array]:
    ahead = x + momentum * (x - before)
    argument = ahead + step * descent(operator, target, ahead)
    return moved(prior(argument, sigma), x) | {"before": x, "argument": argument}


def pgd(
    problem: Problem,
    prior: Denoiser,
    schedule: Schedule,
    engine: Engine,
    *,
    step: float,
    observe: Observer | None = None,
) -> Solution:
    """x ← f(x − step·∇h(x)), with momentum during the warm-up only.

    For f = prox_R and step < 1, the plain steps never raise h + R/step, and converge to one of
    its stationary points.
    """
    start = problem.start

    def inputs(index: int) -> dict[str, np.ndarray]:
        momentum = _MOMENTUM if index < schedule.warm_up else 0
        return {"sigma": each(schedule.sigma(index), start), "momentum": each(momentum, start)}

    state = {"x": start, "before": start, "target": problem.target}
    loop = engine.loop(pgd_step, problem.operator, prior, step, **state, **inputs(0))
    steps = map(inputs, range(schedule.steps))
    return iterate(loop, steps, problem, schedule.warm_up, schedule.tolerance, observe)


def admm_step(
    operator: Operator,
    prior: Denoiser,
    cg_steps: int,
    *,
    x: Array,
    fit: Array,
    dual: Array,
    target: Array,
    sigma: Array,
    rho: Array,
) -> dict[str, Array]:
    """`x` is the prior's variable, `fit` the data's, and `dual` is not scaled by rho."""
    right = descent(operator, target, fit) + rho * (x - fit) - dual
    fit = fit + conjugate_gradients(operator, rho, right, cg_steps)
    dual = dual + rho * (fit - x)
    argument = fit + dual / rho
    return moved(prior(argument, sigma), x) | {"fit": fit, "dual": dual, "argument": argument}


def admm(
    problem: Problem,
    prior: Denoiser,
    schedule: Schedule,
    engine: Engine,
    *,
    rho: float,
    cg_steps: int,
    observe: Observer | None = None,
) -> Solution:
    """v ← argmin h(v) + ρ/2‖v − x + u‖²;  u ← u + v − x;  x ← f(v + u).

    For f = prox_R and ρ > 1, the plain steps never raise the augmented Lagrangian of h + ρR, and
    converge to one of its stationary points. The first step is solved by warm-started conjugate
    gradients, and is well conditioned there. During the warm-up ρ rises from a tenth of its value.
    """
    start = problem.start

    def inputs(index: int) -> dict[str, np.ndarray]:
        now = rho * _FIRST_RHO ** (1 - schedule.progress(index) ** 3)
        return {"sigma": each(schedule.sigma(index), start), "rho": each(now, start)}

    state = {"x": start, "fit": start, "dual": np.zeros_like(start), "target": problem.target}
    loop = engine.loop(admm_step, problem.operator, prior, cg_steps, **state, **inputs(0))
    steps = map(inputs, range(schedule.steps))
    return iterate(loop, steps, problem, schedule.warm_up, schedule.tolerance, observe)
