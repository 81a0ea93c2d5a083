"""Running a method with settings that follow from the data, so that nobody has to tune them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.methods.base import Admm, Diffusion, Method, Pgd, TotalVariation
from proxedge.runtime.methods.problem import Problem, each
from proxedge.runtime.methods.samplers import sample
from proxedge.runtime.methods.solvers import Schedule, Solution, admm, pgd
from proxedge.runtime.methods.tv import tv
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.scanners.base import Scanner
from proxedge.runtime.units import scale_of


def solve(
    problem: Problem,
    scanner: Scanner,
    method: Method,
    prior: Prior | None,
    streams: Sequence[np.random.Generator],
    engine: Engine,
) -> list[tuple[np.ndarray, dict[str, Any]]]:
    """One image for each entry of the batch, with how its run ended."""
    peak = np.array([scale_of(image, "magnitude").span for image in problem.start])
    if problem.ceiling is None:
        return _solve(problem, peak, scanner, method, prior, streams, engine)
    # The ceiling's own edges are known, so the prior judges only what is missing from it.
    solved = _solve(problem.shortfall(), peak, scanner, method, prior, streams, engine)
    return [(top - x, record) for top, (x, record) in zip(problem.ceiling, solved, strict=True)]


def _solve(
    problem: Problem,
    peak: np.ndarray,
    scanner: Scanner,
    method: Method,
    prior: Prior | None,
    streams: Sequence[np.random.Generator],
    engine: Engine,
) -> list[tuple[np.ndarray, dict[str, Any]]]:
    tuning = scanner.tuning
    # No model fits a scan exactly, so even noise-free data are not trusted without limit.
    noise = np.hypot(problem.noise.ravel(), tuning.mismatch * peak)
    if isinstance(method, TotalVariation):
        weight = method.strength * tuning.tv * noise
        return _described(
            tv(
                problem,
                weight,
                engine,
                floor=tuning.floor,
                steps=method.steps,
                tolerance=method.tolerance,
                momentum=max(tuning.momentum, 0.9),
            )
        )
    assert prior is not None
    if isinstance(method, Diffusion):
        lowest, highest = prior.sigma_range
        first, last = np.clip([tuning.first_sigma, tuning.last_sigma], lowest, highest)
        images = sample(
            replace(problem, noise=each(noise, problem.start)),
            prior,
            streams,
            engine,
            sigmas=np.geomspace(first, last, method.steps),
            sampler=method.sampler,
            strength=method.strength,
            cg_steps=method.cg_steps,
            floor=tuning.floor,
        )
        return [(image, {"stop": "last noise level", "steps": method.steps}) for image in images]
    assert isinstance(method, Pgd | Admm)
    if method.samples:
        problem = problem.perturbed(streams, noise)
    step = method.step if isinstance(method, Pgd) else 1 / method.rho
    last = method.strength * tuning.prior * noise * step**0.5
    first = np.maximum(tuning.artefacts * peak, last)
    schedule = Schedule(
        first,
        last,
        method.steps,
        method.warm_up_steps,
        method.tolerance,
        tuning.floor,
        tuning.momentum,
    )
    if method.objective and prior.manifest.kind != "lpn":
        raise ProxedgeError(
            f"{prior.manifest.name} is a plain denoiser, which minimises nothing. Remove "
            "`objective` from the protocol."
        )
    potential = prior.potential if method.objective else None
    if isinstance(method, Pgd):
        solution = pgd(problem, prior, schedule, engine, step=method.step, potential=potential)
    else:
        options: dict[str, Any] = {"rho": method.rho, "cg_steps": method.cg_steps}
        solution = admm(problem, prior, schedule, engine, potential=potential, **options)
    return _described(solution)


def _described(solution: Solution) -> list[tuple[np.ndarray, dict[str, Any]]]:
    described = []
    for index, image in enumerate(solution.image):
        converged = solution.converged[index]
        residuals, objectives = solution.residuals[index], solution.objectives[index]
        record = {
            "stop": "converged" if converged else "step limit",
            "converged": bool(converged),
            "steps": len(residuals),
            "residual": residuals[-1],
            "residuals": [float(f"{value:.3g}") for value in residuals],
        }
        described.append((image, record | ({"objective": objectives} if objectives else {})))
    return described
