"""Sampling from a diffusion model, given the data."""

from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.arrays import dot
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.methods.base import CgSteps, Learned, Samples, Steps, Streams
from proxedge.runtime.methods.data_term import DataTerm, each, refuse_divergence
from proxedge.runtime.methods.iteration import Run, Watch, unwatched
from proxedge.runtime.methods.samplers import Sampler, sampler_step
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.streams import noise_fields


class Diffusion(Learned):
    name: Literal["diffusion"] = "diffusion"
    sampler: Sampler = "edge-aware"
    samples: Samples = 24
    steps: Steps = 12
    cg_steps: CgSteps = 3

    usable_kinds: ClassVar[tuple[str, ...]] = ("diffusion",)

    @model_validator(mode="before")
    @classmethod
    def _sampler_s_defaults(cls, table: Any) -> Any:
        own = {"edge-aware": {"cg_steps": 5}, "dps": {"steps": 100}}
        table = cls._steps_of_sigma(table)  # type: ignore[operator]
        return own.get(str(table.get("sampler", "edge-aware")).lower(), {}) | table

    @model_validator(mode="after")
    def _dps_is_checked(self) -> Self:
        if self.sampler == "dps" and self.precision != "float32":
            raise ValueError(
                f"has DPS in {self.precision}, but DPS needs the model's derivative, which is "
                "checked only in float32. Remove `precision`, or choose another sampler."
            )
        return self

    @model_validator(mode="after")
    def _levels_fall(self) -> Self:
        if self.sigma and (len(self.sigma) < 2 or np.diff(self.sigma).max() >= 0):
            raise ValueError("has a sigma that does not fall. Give [first, last], or each level.")
        return self

    def run(
        self, term: DataTerm, prior: Prior, engine: Engine, streams: Streams, callback: Watch
    ) -> list[Run]:
        tuning, given = term.tuning, self.levels(prior)
        first, last = np.clip([tuning.first_sigma, tuning.last_sigma], *prior.sigma_range)
        return sample(
            replace(term, noise=each(term.level, term.start)),
            prior,
            streams,
            engine,
            sigmas=np.geomspace(first, last, self.steps) if given is None else given,
            sampler=self.sampler,
            strength=self.strength,
            cg_steps=self.cg_steps,
            floor=tuning.floor,
            callback=callback,
        )


def sample(
    term: DataTerm,
    prior: Prior,
    streams: Streams,
    engine: Engine,
    *,
    sigmas: np.ndarray,
    sampler: Sampler,
    strength: float = 1.0,
    cg_steps: int = 3,
    floor: float | None = None,
    callback: Watch = unwatched,
) -> list[Run]:
    """One draw for each entry of the batch, from its own stream, down the falling `sigmas`.

    The chain starts from the problem's start plus noise at the first level. `strength`
    weighs the prior against the data.
    """
    if sampler == "dps" and not prior.manifest.vjp:
        raise ProxedgeError(
            f"DPS needs the vector-Jacobian product, which {prior.manifest.name} lacks. Export it "
            "with --vjp, or choose another sampler."
        )
    start = term.start
    spare_threads = engine.threads if engine.traced else 0
    noises = noise_fields(streams, start.shape[1:], len(sigmas), spare_threads)

    def levels(index: int) -> dict[str, np.ndarray]:
        sigma, below = sigmas[index], sigmas[index + 1] if index + 1 < len(sigmas) else 0
        return {
            "sigma": each(sigma, start),
            "below": each(below, start),
            "shift": each(strength * (term.noise / sigma) ** 2, start),
        }

    noise = next(noises)
    state = {"x": start + np.float32(sigmas[0]) * noise, "target": term.target, "noise": noise}
    loop = term.loop(engine, sampler_step, sampler, prior, cg_steps, floor, **state, **levels(0))
    natural_size = dot(state["x"], state["x"]) + start[0].size
    running = np.ones(len(start), bool)
    stopped: dict[int, Run] = {}
    for index in range(len(sigmas)):
        loop.advance(noise=next(noises, noise), **levels(index))
        refuse_divergence(loop["size"], natural_size, index)
        for entry in np.flatnonzero(callback(index + 1, loop, running)).tolist():
            stopped[entry] = Run(loop["x"][entry], {"stop": "stopped", "steps": index + 1})
            running[entry] = False
        if not running.any():
            break
    return [
        stopped.get(entry) or Run(image, {"stop": "last noise level", "steps": len(sigmas)})
        for entry, image in enumerate(loop["x"])
    ]
