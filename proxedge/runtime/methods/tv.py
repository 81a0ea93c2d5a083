"""Total variation, the classical baseline."""

from typing import Literal, Self

import numpy as np

from proxedge.runtime.engine.arrays import Array, clip, maximum, pad, sqrt
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.methods.base import Solver, Steps, Streams, Tolerance
from proxedge.runtime.methods.data_term import DataTerm, descent, each
from proxedge.runtime.methods.iteration import Run, Watch, iterate, moved, unwatched
from proxedge.runtime.tuning import Tuning

_STEP = 0.97
_DUAL_STEPS = 5


class TotalVariation(Solver):
    name: Literal["tv"] = "tv"
    steps: Steps = 100
    tolerance: Tolerance = 2e-5

    def resolved(self, tuning: Tuning) -> Self:
        method, is_open = super().resolved(tuning), tuning.tv_steps and not self.gives("steps")
        return method.replace(steps=tuning.tv_steps) if is_open else method

    def run(
        self, term: DataTerm, prior: None, engine: Engine, streams: Streams, callback: Watch
    ) -> list[Run]:
        tuning = term.tuning
        return tv(
            term,
            self.strength * tuning.tv_strength * term.level,
            engine,
            floor=tuning.floor,
            steps=self.steps,
            tolerance=self.tolerance,
            momentum=max(tuning.momentum, 0.9),
            slice_weight=tuning.slice_weight if self.across_slices else 0,
            callback=callback,
        )


def _divergence(down: Array, across: Array) -> Array:
    """Minus the adjoint of forward differences. The last row and column of the duals are 0."""
    above = pad(down[..., :-1, :], (1, 0), (0, 0))
    return down - above + across - pad(across[..., :-1], (0, 0), (1, 0))


def _by_slice(x: Array) -> Array:
    return x.reshape(*x.shape[:2], -1)


def tv_step(
    operator: Operator,
    floor: float | None,
    slice_weight: float,
    *,
    x: Array,
    before: Array,
    down: Array,
    across: Array,
    target: Array,
    weight: Array,
    momentum: Array,
    ceiling: Array = None,
    through: Array = None,
) -> dict[str, Array]:
    """`down`, `across` and, in three dimensions, `through` are the duals of the differences."""
    ahead = x + momentum * (x - before)
    argument = ahead + _STEP * descent(operator, target, ahead)

    def primal() -> Array:
        divergence = _divergence(down, across)
        if slice_weight:
            below = pad(_by_slice(through)[:, :-1], (1, 0), (0, 0)).reshape(*x.shape)
            divergence = divergence + slice_weight * (through - below)
        return clip(argument + weight * divergence, floor, ceiling)

    for _ in range(_DUAL_STEPS):
        image = primal() / ((8 + 4 * slice_weight**2) * weight)
        down = down + pad(image[..., 1:, :] - image[..., :-1, :], (0, 1), (0, 0))
        across = across + pad(image[..., 1:] - image[..., :-1], (0, 0), (0, 1))
        squares = down * down + across * across
        if slice_weight:
            rise = pad(_by_slice(image)[:, 1:] - _by_slice(image)[:, :-1], (0, 1), (0, 0))
            through = through + slice_weight * rise.reshape(*x.shape)
            squares = squares + through * through
        length = maximum(sqrt(squares), 1)
        down, across = down / length, across / length
        through = through / length if slice_weight else None
    duals = {"down": down, "across": across} | ({"through": through} if slice_weight else {})
    return moved(primal(), x) | {"before": x} | duals


def tv(
    term: DataTerm,
    weight: float | np.ndarray,
    engine: Engine,
    *,
    floor: float | None,
    steps: int,
    tolerance: float,
    momentum: float = 0.9,
    slice_weight: float = 0,
    callback: Watch = unwatched,
) -> list[Run]:
    """Minimise h(x) + weight·Σ‖∇x‖ over x ≥ floor, by FISTA (Beck and Teboulle, 2009).

    The prox takes a few projected-gradient steps on its dual, from where the last ones ended.
    Momentum is capped, which keeps that inexactness from building up. With a `slice_weight`, the
    images' first axis counts slices, and ∇ has that multiple of the differences along it.
    """
    start, zero = term.start, np.zeros_like(term.start)
    state = {"x": start, "before": start, "down": zero, "across": zero, "target": term.target}
    state |= {"weight": each(_STEP * weight, start), "momentum": each(0, start)}
    state |= {"through": zero} if slice_weight else {}
    loop = term.loop(engine, tv_step, floor, slice_weight, **state, **term.capped())
    inputs = ({"momentum": each(min(k / (k + 3), momentum), start)} for k in range(steps))
    return iterate(loop, inputs, term, 0, tolerance, callback)
