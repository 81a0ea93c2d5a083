"""Plug-and-play solvers: proximal gradient descent and ADMM.

Both start with a warm-up, in which the prior's strength falls to its final value and values are
held above a floor, and end with plain steps at fixed settings. The convergence theorem (Fang,
Buchanan and Sulam, 2024) holds from any starting point, so it speaks of those plain steps whatever
came before them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from proxedge.runtime.engine.arrays import Array, clip, dot
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.loops import Loop
from proxedge.runtime.methods.problem import (
    Problem,
    conjugate_gradients,
    descent,
    each,
    inner,
    refuse_divergence,
)
from proxedge.runtime.models.prior import Denoiser
from proxedge.runtime.models.regulariser import regulariser
from proxedge.runtime.operators.base import Operator

Potential = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""`(images, sigma) → Ψ` for each image, where the prior is ∇Ψ."""

Objective = Callable[[Loop, dict[str, np.ndarray]], np.ndarray]
"""Each image's objective, from a step's results and its inputs."""

_FIRST_RHO = 0.5
_NO_FLOOR = -1e30


@dataclass(frozen=True)
class Solution:
    """Each array has one entry for each image of the batch."""

    image: np.ndarray
    converged: np.ndarray
    residuals: list[list[float]]
    """‖x − x_before‖ / ‖x‖ at each step."""
    objectives: list[list[float]]
    """The objective at each step, if it was asked for."""


@dataclass(frozen=True)
class Schedule:
    """The prior's noise level falls from `first` to `last` over `warm_up` of the `steps`."""

    first: float | np.ndarray
    last: float | np.ndarray
    steps: int
    warm_up: int
    tolerance: float = 0.0
    floor: float | None = None
    momentum: float = 0.7

    def progress(self, step: int) -> float:
        return 1.0 if step >= self.warm_up else step / self.warm_up

    def sigma(self, step: int) -> float | np.ndarray:
        return self.last * (self.first / self.last) ** (1 - self.progress(step))

    def inputs(self, step: int, like: np.ndarray) -> dict[str, np.ndarray]:
        floor = _NO_FLOOR if self.floor is None or step >= self.warm_up else self.floor
        return {"sigma": each(self.sigma(step), like), "floor": each(floor, like)}


def iterate(
    loop: Loop,
    inputs: Iterable[dict[str, np.ndarray]],
    problem: Problem,
    warm_up: int,
    tolerance: float,
    objective: Objective | None = None,
) -> Solution:
    """Step until every image has converged. Each is kept as it was when it first did."""
    image, count = np.empty_like(problem.start), len(problem.start)
    done = np.zeros(count, bool)
    solution = Solution(image, done, [[] for _ in done], [[] for _ in done])
    natural_size = dot(problem.start, problem.start) + problem.start[0].size
    for step, values in enumerate(inputs):
        loop.advance(**values)
        size = loop["size"]
        refuse_divergence(size, natural_size, step)
        change = np.sqrt(loop["change"] / np.maximum(size, 1e-30)).ravel()
        value = objective(loop, values) if objective else None
        for index in np.flatnonzero(~done):
            solution.residuals[index].append(float(change[index]))
            if value is not None:
                solution.objectives[index].append(float(value[index]))
        arrived = ~done & (change < tolerance) & (step >= warm_up)
        if arrived.any():
            image[arrived] = loop["x"][arrived]
            done |= arrived
        if done.all():
            break
    image[~done] = loop["x"][~done]
    return solution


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
    floor: Array,
    momentum: Array,
    ceiling: Array = None,
) -> dict[str, Array]:
    ahead = clip(x + momentum * (x - before), floor, ceiling)
    argument = ahead + step * descent(operator, target, ahead)
    return moved(prior(argument, sigma), x) | {"before": x, "argument": argument}


def pgd(
    problem: Problem,
    prior: Denoiser,
    schedule: Schedule,
    engine: Engine,
    *,
    step: float,
    potential: Potential | None = None,
) -> Solution:
    """x ← f(x − step·∇h(x)), with momentum during the warm-up only.

    For f = prox_R and step < 1, the plain steps never raise h + R/step, and converge to one of
    its stationary points. Given the prior's `potential`, that objective is recorded.
    """
    start = problem.start

    def inputs(index: int) -> dict[str, np.ndarray]:
        momentum = schedule.momentum if index < schedule.warm_up else 0
        return (
            schedule.inputs(index, start)
            | problem.capped(index, schedule.warm_up)
            | {"momentum": each(momentum, start)}
        )

    def objective(loop: Loop, now: dict[str, np.ndarray]) -> np.ndarray:
        assert potential is not None
        x, u = loop["x"], loop["argument"]
        return problem.value(x) + regulariser(x, u, potential(u, now["sigma"])) / step

    state = {"x": start, "before": start, "target": problem.target}
    loop = engine.loop(pgd_step, problem.operator, prior, step, **state, **inputs(0))
    steps = map(inputs, range(schedule.steps))
    recorded = objective if potential else None
    return iterate(loop, steps, problem, schedule.warm_up, schedule.tolerance, recorded)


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
    floor: Array,
    rho: Array,
    ceiling: Array = None,
) -> dict[str, Array]:
    """`x` is the prior's variable, `fit` the data's, and `dual` is not scaled by rho."""
    held = clip(x, floor, ceiling)
    right = descent(operator, target, fit) + rho * (held - fit) - dual
    fit = fit + conjugate_gradients(operator, rho, right, cg_steps)
    dual = dual + rho * (fit - held)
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
    potential: Potential | None = None,
) -> Solution:
    """v ← argmin h(v) + ρ/2‖v − x + u‖²;  u ← u + v − x;  x ← f(v + u).

    For f = prox_R and ρ > 1, the plain steps never raise the augmented Lagrangian of h + ρR, and
    converge to one of its stationary points. The first step is solved by warm-started conjugate
    gradients, and is well conditioned there. During the warm-up ρ rises from half its value.
    Given the prior's `potential`, the augmented Lagrangian is recorded.
    """
    start = problem.start

    def inputs(index: int) -> dict[str, np.ndarray]:
        now = rho * _FIRST_RHO ** (1 - schedule.progress(index) ** 3)
        return (
            schedule.inputs(index, start)
            | problem.capped(index, schedule.warm_up)
            | {"rho": each(now, start)}
        )

    def lagrangian(loop: Loop, now: dict[str, np.ndarray]) -> np.ndarray:
        assert potential is not None
        x, fit, u = loop["x"], loop["fit"], loop["argument"]
        penalty = inner(fit - x, loop["dual"] + now["rho"] / 2 * (fit - x))
        prior_term = now["rho"].ravel() * regulariser(x, u, potential(u, now["sigma"]))
        return problem.value(fit) + prior_term + penalty

    state = {"x": start, "fit": start, "dual": np.zeros_like(start), "target": problem.target}
    loop = engine.loop(admm_step, problem.operator, prior, cg_steps, **state, **inputs(0))
    steps = map(inputs, range(schedule.steps))
    recorded = lagrangian if potential else None
    return iterate(loop, steps, problem, schedule.warm_up, schedule.tolerance, recorded)
