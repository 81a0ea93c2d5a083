"""Plug-and-play proximal gradient descent."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from proxedge.runtime.engine.arrays import Array, clip
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.loops import Loop
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.methods.base import Streams
from proxedge.runtime.methods.data_term import DataTerm, descent, each
from proxedge.runtime.methods.iteration import Run, Watch, iterate, moved, unwatched
from proxedge.runtime.methods.plug_and_play import NORM_MARGIN, PlugAndPlay, Potential, Schedule
from proxedge.runtime.models.prior import Denoiser, Prior
from proxedge.runtime.models.regulariser import regulariser


class Pgd(PlugAndPlay):
    name: Literal["pgd"] = "pgd"
    step: Annotated[float, Field(ge=1e-4, le=100)] = 0.97
    """In units of 1/‖AᴴWA‖."""

    def run(
        self, term: DataTerm, prior: Prior, engine: Engine, streams: Streams, callback: Watch
    ) -> list[Run]:
        term = term.perturbed(streams) if self.samples else term
        schedule, potential = self.schedule(term, prior, self.step), self.potential(prior)
        return pgd(term, prior, schedule, engine, self.step, potential, callback)

    def unsafe_step(self) -> str | None:
        is_safe = self.step * NORM_MARGIN < 1
        return None if is_safe else f"step = {self.step:g} is not safely below 1"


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
    term: DataTerm,
    prior: Denoiser,
    schedule: Schedule,
    engine: Engine,
    step: float,
    potential: Potential | None = None,
    callback: Watch = unwatched,
) -> list[Run]:
    """x ← f(x − step·∇h(x)), with momentum during the warm-up only.

    For f = prox_R and step < 1, the plain steps never raise h + R/step, and converge to one of
    its stationary points. Given the prior's `potential`, that objective is recorded.
    """
    start = term.start

    def inputs(index: int) -> dict[str, np.ndarray]:
        momentum = schedule.momentum if index < schedule.warm_up else 0
        return (
            schedule.inputs(index, start)
            | term.capped(index, schedule.warm_up)
            | {"momentum": each(momentum, start)}
        )

    def objective(psi: Potential, loop: Loop, now: dict[str, np.ndarray]) -> np.ndarray:
        x, u = loop["x"], loop["argument"]
        return term.value(x) + regulariser(x, u, psi(u, now["sigma"])) / step

    state = {"x": start, "before": start, "target": term.target}
    loop = term.loop(engine, pgd_step, prior, step, **state, **inputs(0))
    steps = map(inputs, range(schedule.steps))
    recorded = partial(objective, potential) if potential else None
    return iterate(loop, steps, term, schedule.warm_up, schedule.tolerance, callback, recorded)
