"""Plug-and-play ADMM."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from proxedge.runtime.engine.arrays import Array, clip
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.loops import Loop
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.methods.base import CgSteps, Streams
from proxedge.runtime.methods.data_term import DataTerm, conjugate_gradients, descent, each, inner
from proxedge.runtime.methods.iteration import Run, Watch, iterate, moved, unwatched
from proxedge.runtime.methods.plug_and_play import NORM_MARGIN, PlugAndPlay, Potential, Schedule
from proxedge.runtime.models.prior import Denoiser, Prior
from proxedge.runtime.models.regulariser import regulariser
from proxedge.runtime.records import Theorem

_FIRST_RHO = 0.5


class Admm(PlugAndPlay):
    name: Literal["admm"] = "admm"
    rho: Annotated[float, Field(ge=1e-4, le=1e4)] = 1.03
    """In units of ‖AᴴWA‖."""
    cg_steps: CgSteps = 3

    def run(
        self, term: DataTerm, prior: Prior, engine: Engine, streams: Streams, callback: Watch
    ) -> list[Run]:
        term = term.perturbed(streams) if self.samples else term
        schedule, potential = self.schedule(term, prior, 1 / self.rho), self.potential(prior)
        return admm(term, prior, schedule, engine, self.rho, self.cg_steps, potential, callback)

    def unsafe_step(self) -> str | None:
        if self.rho <= NORM_MARGIN:
            return f"rho = {self.rho:g} is not safely above 1"
        return "fewer than 3 cg_steps leave the data step unsolved" if self.cg_steps < 3 else None

    def theorem(self) -> Theorem:
        theorem = super().theorem()
        if theorem["covered"]:
            # The data step's condition number is below 2, so three steps leave 2·(3 − 2√2)³.
            theorem["reason"] += (
                " The theorem takes the data step as exact; here conjugate gradients leave at most "
                "about 1% of its error each time."
            )
        return theorem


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
    term: DataTerm,
    prior: Denoiser,
    schedule: Schedule,
    engine: Engine,
    rho: float,
    cg_steps: int,
    potential: Potential | None = None,
    callback: Watch = unwatched,
) -> list[Run]:
    """v ← argmin h(v) + ρ/2‖v − x + u‖²;  u ← u + v − x;  x ← f(v + u).

    For f = prox_R and ρ > 1, the plain steps never raise the augmented Lagrangian of h + ρR, and
    converge to one of its stationary points. The first step is solved by warm-started conjugate
    gradients, and is well conditioned there. During the warm-up ρ rises from half its value.
    Given the prior's `potential`, the augmented Lagrangian is recorded.
    """
    start = term.start

    def inputs(index: int) -> dict[str, np.ndarray]:
        now = rho * _FIRST_RHO ** (1 - schedule.progress(index) ** 3)
        return (
            schedule.inputs(index, start)
            | term.capped(index, schedule.warm_up)
            | {"rho": each(now, start)}
        )

    def lagrangian(psi: Potential, loop: Loop, now: dict[str, np.ndarray]) -> np.ndarray:
        x, fit, u = loop["x"], loop["fit"], loop["argument"]
        penalty = inner(fit - x, loop["dual"] + now["rho"] / 2 * (fit - x))
        prior_term = now["rho"].ravel() * regulariser(x, u, psi(u, now["sigma"]))
        return term.value(fit) + prior_term + penalty

    state = {"x": start, "fit": start, "dual": np.zeros_like(start), "target": term.target}
    loop = term.loop(engine, admm_step, prior, cg_steps, **state, **inputs(0))
    steps = map(inputs, range(schedule.steps))
    recorded = partial(lagrangian, potential) if potential else None
    return iterate(loop, steps, term, schedule.warm_up, schedule.tolerance, callback, recorded)
