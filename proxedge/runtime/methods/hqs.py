"""Half-quadratic splitting, with the settings of DPIR (Zhang et al., 2021)."""

from typing import ClassVar, Literal

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.methods.base import CgSteps, Learned, Steps, Streams
from proxedge.runtime.methods.data_term import DataTerm, conjugate_gradients, descent, each
from proxedge.runtime.methods.iteration import Run, Watch, iterate, moved
from proxedge.runtime.models.prior import Denoiser, Prior

_LAMBDA, _FIRST_SIGMA = 0.23, 49 / 255


class Hqs(Learned):
    name: Literal["hqs"] = "hqs"
    steps: Steps = 8
    cg_steps: CgSteps = 32
    """DPIR solves its data step exactly, and the first ones are poorly conditioned."""

    usable_kinds: ClassVar[tuple[str, ...]] = ("lpn", "denoiser", "diffusion")

    def _levels(self, prior: Prior, noise: np.ndarray) -> np.ndarray:
        """The denoiser's σ at each step, for each image."""
        if (given := self.levels(prior)) is not None:
            return given
        levels = np.geomspace(np.maximum(_FIRST_SIGMA, noise), noise, self.steps)
        return np.clip(levels, *prior.sigma_range) if prior.manifest.kind == "diffusion" else levels

    def run(
        self, term: DataTerm, prior: Prior, engine: Engine, streams: Streams, callback: Watch
    ) -> list[Run]:
        """v ← argmin h(v) + μ/2‖v − x‖²;  x ← D(v, σ), with μ = λν²/σ² for the data's noise ν."""
        term = term.perturbed(streams) if self.samples else term
        noise = np.maximum(term.noise.ravel(), term.tuning.mismatch * term.peak)
        steps = [
            {
                "sigma": each(sigma, term.start),
                "shift": each(_LAMBDA * self.strength * (noise / sigma) ** 2, term.start),
            }
            for sigma in self._levels(prior, noise)
        ]
        state = {"x": term.start, "target": term.target}
        loop = term.loop(engine, hqs_step, prior, self.cg_steps, **state, **steps[0])
        runs = iterate(loop, steps, term, self.steps, 0, callback)
        for run in runs:  # it runs down its levels, and does not aim to converge
            del run.status["converged"]
            if run.status["stop"] == "step limit":
                run.status["stop"] = "last noise level"
        return runs


def hqs_step(
    operator: Operator,
    prior: Denoiser,
    cg_steps: int,
    *,
    x: Array,
    target: Array,
    sigma: Array,
    shift: Array,
) -> dict[str, Array]:
    fitted = x + conjugate_gradients(operator, shift, descent(operator, target, x), cg_steps)
    return moved(prior(fitted, sigma), x)
