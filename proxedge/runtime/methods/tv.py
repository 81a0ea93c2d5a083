"""Total variation, the classical baseline."""

import numpy as np

from proxedge.runtime.engine.arrays import Array, clip, maximum, pad, sqrt
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.methods.problem import Problem, descent, each
from proxedge.runtime.methods.solvers import Solution, iterate, moved
from proxedge.runtime.operators.base import Operator

_STEP = 0.97
_DUAL_STEPS = 5


def _divergence(down: Array, across: Array) -> Array:
    """Minus the adjoint of forward differences. The last row and column of the duals are 0."""
    above = pad(down[..., :-1, :], (1, 0), (0, 0))
    return down - above + across - pad(across[..., :-1], (0, 0), (1, 0))


def tv_step(
    operator: Operator,
    floor: float | None,
    *,
    x: Array,
    before: Array,
    down: Array,
    across: Array,
    target: Array,
    weight: Array,
    momentum: Array,
    ceiling: Array = None,
) -> dict[str, Array]:
    ahead = x + momentum * (x - before)
    argument = ahead + _STEP * descent(operator, target, ahead)

    def primal() -> Array:
        image = argument + weight * _divergence(down, across)
        return clip(image, floor, ceiling)

    for _ in range(_DUAL_STEPS):
        image = primal() / (8 * weight)
        down = down + pad(image[..., 1:, :] - image[..., :-1, :], (0, 1), (0, 0))
        across = across + pad(image[..., 1:] - image[..., :-1], (0, 0), (0, 1))
        length = maximum(sqrt(down * down + across * across), 1)
        down, across = down / length, across / length
    return moved(primal(), x) | {"before": x, "down": down, "across": across}


def tv(
    problem: Problem,
    weight: float | np.ndarray,
    engine: Engine,
    *,
    floor: float | None,
    steps: int,
    tolerance: float,
    momentum: float = 0.9,
) -> Solution:
    """Minimise h(x) + weight·Σ‖∇x‖ over x ≥ floor, by FISTA (Beck and Teboulle, 2009).

    The prox takes a few projected-gradient steps on its dual, from where the last ones ended.
    Momentum is capped, which keeps that inexactness from building up.
    """
    start, zero = problem.start, np.zeros_like(problem.start)
    state = {"x": start, "before": start, "down": zero, "across": zero, "target": problem.target}
    state |= {"weight": each(_STEP * weight, start), "momentum": each(0, start)}
    loop = engine.loop(tv_step, problem.operator, floor, **state, **problem.capped())
    inputs = ({"momentum": each(min(k / (k + 3), momentum), start)} for k in range(steps))
    return iterate(loop, inputs, problem, 0, tolerance)
