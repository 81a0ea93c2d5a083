"""From a problem's runs to its estimate, and how well that explains the data."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from proxedge.calib.quantiles import calibrated_quantiles
from proxedge.runtime.engine.arrays import stacked
from proxedge.runtime.estimates import Estimate
from proxedge.runtime.methods.base import Learned, Method
from proxedge.runtime.methods.iteration import Run
from proxedge.runtime.problem import Problem, robust_std, root_mean_square
from proxedge.runtime.records import Status
from proxedge.runtime.refining import Refiner

_TOO_LOW, _TOO_HIGH = 2.0, 0.4
_COARSE_PIXELS = 1.2
_UNMODELLED = 0.005  # on the working scale: a residual this small says nothing of the noise


def gathered(problem: Problem, runs: Sequence[Run], method: Method, keep_samples: bool) -> Estimate:
    """The runs' mean and quantiles. With no runs, it is the direct image."""
    assert problem.direct is not None
    if problem.term is None:
        return Estimate(problem.direct, {"stop": "direct"})
    unknowns = problem.physical(stacked([run.image for run in runs]))
    samples = problem.to_image(unknowns)
    lower = upper = None
    if isinstance(method, Learned) and len(runs) > 1:
        lower, upper = calibrated_quantiles(samples, method.alpha)
    # The record describes the run that is furthest from converging.
    furthest = max(runs, key=lambda x: (x.status["stop"] == "stopped", x.status.get("residual", 0)))
    status: Status = {**furthest.status, "noise_level": float(problem.term.level[0])}
    kept = samples if keep_samples else None
    whole = Estimate(samples.mean(0), status, lower, upper, unknowns.mean(0), problem.direct, kept)
    if (refinement := runs[0].refinement) is None:
        return whole
    return replace(whole, refinement=refinement * np.float32(problem.scale.span))


def assessed(
    estimate: Estimate, problem: Problem, method: Method, refiner: Refiner | None
) -> Estimate:
    """With its fit to the data and, after a single run, its misfit and any refiner's correction."""
    status: Status = {"measured": problem.geometry.measured(problem.data)}
    if estimate.unknowns is None:
        return replace(estimate, record=estimate.record | status)
    level = max(estimate.record["noise_level"], _UNMODELLED)
    allowed = level * problem.operator.norm**0.5 * problem.scale.span / problem.geometry.scale.span
    residual = problem.residual(estimate.unknowns)
    if refiner and refiner.rounds:  # they end a run as a solver does, so theirs is the fit to judge
        estimate, residual = refiner.refined(estimate, problem, residual, allowed)
    status |= _fit(problem, residual, allowed)
    if method.draws == 1:
        assert estimate.unknowns is not None
        estimate = replace(estimate, misfit=problem.misfit(estimate.unknowns, residual))
    if refiner and not refiner.rounds:
        estimate, residual = refiner.refined(estimate, problem, residual, allowed)
        status["data_residual"] = _data_residual(problem, residual)
    if method.noise_kept:
        estimate = _with_noise(estimate, method.noise_kept)
    return replace(estimate, record=estimate.record | status)


def _with_noise(estimate: Estimate, share: float) -> Estimate:
    """Moved towards the direct image, until it has that share of its noise, with its texture.

    What a method leaves of the noise is coarse, so less of the coarse part is put back. That says
    nothing new of the truth, so an interval moves only as far as it must to hold the image.
    """
    from scipy.ndimage import gaussian_filter

    assert estimate.direct is not None
    left = _noise_left(estimate.image, estimate.direct)
    mix = (share - left) / (1 - left) if share > left else 0
    removed = estimate.direct - estimate.image
    coarse = gaussian_filter(removed, _COARSE_PIXELS, axes=(-2, -1))
    image = estimate.image + np.float32(mix) * (removed - np.float32(1 - mix) * coarse)
    if estimate.lower is None or estimate.upper is None:
        return replace(estimate, image=image)
    lower, upper = np.minimum(estimate.lower, image), np.maximum(estimate.upper, image)
    return replace(estimate, image=image, lower=lower, upper=upper)


def _noise_left(image: np.ndarray, direct: np.ndarray) -> float:
    """The median ratio of their steps from pixel to pixel. Air, below the mean, does not count."""
    ours, theirs = (np.stack([np.gradient(x, axis=at) for at in (-2, -1)]) for x in (image, direct))
    counts = (direct > direct.mean()) & (theirs != 0)
    return float(np.clip(np.median(ours[counts] / theirs[counts]), 0, 1)) if counts.any() else 0.0


def _data_residual(problem: Problem, residual: np.ndarray) -> float:
    return root_mean_square(residual * (np.asarray(problem.noise.whitening) != 0))


def _fit(problem: Problem, residual: np.ndarray, allowed: float) -> Status:
    """What the residual says of the assumed noise. `allowed` adds what no operator models."""
    noise = problem.noise
    status: Status = {"noise_std": noise.std, "data_residual": _data_residual(problem, residual)}
    if noise.photons:
        status["photons"] = noise.photons
    unmodelled = max(allowed**2 - noise.level**2, 0) ** 0.5
    is_large = status["data_residual"] > _TOO_LOW * math.hypot(noise.std, unmodelled)
    # A run that was cut short, or a coarse grid, leaves a large residual that is not rough.
    if is_large and _roughness(problem, residual) > _TOO_LOW * noise.level:
        status["noise_assumed"] = "too low"
    # Few data are fitted closely whatever their noise, so their roughness must agree.
    elif problem.residual_size(residual) < _TOO_HIGH * noise.level and (
        _roughness(problem, problem.data) < _TOO_HIGH * noise.level
    ):
        status["noise_assumed"] = "too high"
    return status


def _roughness(problem: Problem, values: np.ndarray) -> float:
    """The level of white noise that would be as rough."""
    if values.shape[-1] < 5:
        return math.inf
    rough = np.diff(values.real, 4, prepend=values.real[..., :4]) / 70**0.5
    return robust_std(rough * problem.noise.whitening)
