"""A refiner: a network after the method, which corrects its image and gives raw intervals.

One that works in rounds runs with the solver, on its device. Any other runs once, as a result is
finished. The data have the last word on both.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.arrays import stacked
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.estimates import Estimate
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.methods.base import Method
from proxedge.runtime.methods.data_term import DataTerm
from proxedge.runtime.methods.iteration import Run
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.network import Network
from proxedge.runtime.problem import Problem
from proxedge.runtime.rounds import Rounds, check_unknowns, rounds_for
from proxedge.runtime.units import Scale, scale_of

Conditions: TypeAlias = Mapping[str, str | float]
"""What kind of scan it is, by the names under which a refiner lists what it was trained on."""

_MARGIN = 1.25
_WORSE_FIT = 1.1
_SMOOTH_MM, _MOST_SMOOTH, _SOFT_HU = 3.0, 4.0, 300
_MOST_STEP_HU = 10  # as a root mean square; a larger step is mostly noise
_SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)


def conditions(geometry: Geometry, method: Method, noise_level: float) -> Conditions:
    solver = method.name if method.network is None else f"model {method.network.digest()[:12]}"
    found: dict[str, str | float | None] = {
        "scanner": geometry.scanner.kind,
        "solver": solver,
        "strength": getattr(method, "strength", None),
        "pixel_mm": geometry.grid.pixel_mm,
        "sampling": geometry.sampling,
        "arc_deg": geometry.arc_deg,
        "noise_level": noise_level,
    }
    return {name: value for name, value in found.items() if value is not None}


def network_inputs(
    image: np.ndarray, direct: np.ndarray, misfit: np.ndarray, noise_level: float, sampling: float
) -> tuple[np.ndarray, float]:
    """What the network sees, from images on the working scale, and the unit of its answers.

    Differences are divided by their own size, and sizes enter as logarithms, so that every channel
    is of order 1 at any dose.
    """
    removed = direct - image
    streaks, unexplained = (
        max(float(np.sqrt(np.mean(x**2, dtype=float))), 1e-4) for x in (removed, misfit)
    )
    level = max(noise_level, 1e-4)
    unit = 0.25 * math.sqrt(level * streaks) + 0.006
    sizes = [level / 0.02, streaks / 0.03, unexplained / level, sampling / 0.3]
    constants = [np.full_like(image, math.log(size) / 2) for size in sizes]
    fine = [(image - _blurred(image)) / unit / 2, removed / streaks, misfit / unexplained]
    return np.stack([4 * image - 1, *np.clip(fine, -12, 12), *constants], dtype=np.float32), unit


def _blurred(image: np.ndarray) -> np.ndarray:
    wide = np.pad(image, 1, "edge")
    rows = wide[:-2] + 2 * wide[1:-1] + wide[2:]
    return (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16


class Refiner:
    def __init__(self, model: Model, method: Method, engine: Engine) -> None:
        self._network = Network(model, engine)
        self._network.check_probe()
        self._manifest, self._method = model.manifest, method
        self._range = model.manifest.provenance.get("data", {}).get("range", {})
        self.rounds = model.manifest.rounds or 0
        self._on_engines = {engine: Rounds(self._network)} if self.rounds else {}

    @property
    def bytes_per_pixel(self) -> int:
        """What it adds to a solver's memory."""
        return self._network.bytes_per_pixel if self.rounds else 0

    def rounds_on(self, geometry: Geometry) -> int:
        return rounds_for(self.rounds, geometry.sampling)

    def after(
        self,
        runs: list[Run],
        problems: Sequence[Problem],
        term: DataTerm,
        engine: Engine,
        done: Callable[[], None],
    ) -> list[Run]:
        """A batch's runs, each with the refinement that any rounds find. `done` follows each."""
        if not self.rounds:
            return runs
        check_unknowns(problems[0])
        if runs[0].status["stop"] == "direct":
            self._check_views(problems[0].geometry)
        rounds = self._on_engines.setdefault(engine, Rounds(Network(self._network.model, engine)))
        images = stacked([run.image for run in runs])
        direct = stacked([np.asarray(one.working_direct) for one in problems])
        found = rounds(term, images, direct, problems[0].geometry.sampling, done)
        return [replace(run, refinement=own) for run, own in zip(runs, found, strict=True)]

    def _check_views(self, geometry: Geometry) -> None:
        """From streaks that are stronger than any it has met, rounds can overshoot and diverge."""
        least = self._range.get("sampling", [0])[0]
        if geometry.sampling < least:
            more = math.ceil(100 * (least / geometry.sampling - 1))
            raise ProxedgeError(
                f"After `direct`, {self._manifest.name} needs {more}% more views than this scan "
                'has. Set name = "pgd" and a model under [method], and keep the refiner.'
            )

    def refined(
        self, plain: Estimate, problem: Problem, residual: np.ndarray, allowed: float
    ) -> tuple[Estimate, np.ndarray]:
        """The better estimate and its residual, given the solver's.

        Of the correction it takes as much as leaves the data fitted nearly as well as before, or to
        within the `allowed` noise.
        """
        assert plain.unknowns is not None
        if plain.refinement is None:
            correction, down, up = self._answer(plain, problem.geometry)
            change = problem.to_unknowns(correction)
        else:
            change, (down, up) = plain.refinement[0], problem.to_image(plain.refinement[1:])
            correction = problem.to_image(plain.unknowns + change) - plain.image
        slope = _projected(problem, change)
        limit = _WORSE_FIT * max(problem.residual_size(residual), allowed)
        share = next(x for x in _SHARES if problem.residual_size(residual + x * slope) <= limit)
        image, withheld = plain.image + share * correction, (1 - share) * correction
        unknowns, residual = plain.unknowns + share * change, residual + share * slope
        if problem.geometry.grid.units == "HU":
            regained = share * _regained(
                image, problem.misfit(unknowns, residual), problem.geometry
            )
            change = problem.to_unknowns(regained)
            slope = _projected(problem, change)
            image, unknowns, residual = image + regained, unknowns + change, residual + slope
        record = plain.record | {"refined": share}
        if self.rounds:
            record["rounds"] = self.rounds_on(problem.geometry)
        if record["stop"] == "direct" and (share < 1 or problem.geometry.grid.slices):
            record["needs_solver"] = True
        met = conditions(problem.geometry, self._method, plain.record["noise_level"])
        if strange := _outside(self._range, met):
            record["outside_training"] = strange
        better = replace(
            plain,
            image=image,
            lower=image - down + np.minimum(withheld, 0),
            upper=image + up + np.maximum(withheld, 0),
            record=record,
            unknowns=unknowns,
            refinement=None,
        )
        return better, residual

    def _answer(self, plain: Estimate, geometry: Geometry) -> np.ndarray:
        """Without rounds: the correction and both sides, in physical units, slice by slice."""
        if plain.image.ndim == 3:
            slices = plain.each_slice(range(len(plain.image)), is_volume=True)
            each = (self._answer(one, geometry) for one in slices)
            return np.stack(list(each), 1)
        scale = scale_of(plain.image, geometry.grid.units)
        inputs, unit = network_inputs(
            *working_images(plain, scale), plain.record["noise_level"], geometry.sampling
        )
        rows, columns = inputs.shape[-2:]
        margins = [(0, 0), *((0, -side % self._manifest.multiple) for side in (rows, columns))]
        answer = self._network(np.pad(inputs, margins, "edge")[None])[0, :, :rows, :columns]
        answer[1:] = np.exp(np.clip(answer[1:], -6, 6))
        return answer * np.float32(unit * scale.span)


def _projected(problem: Problem, change: np.ndarray) -> np.ndarray:
    """What a change of the unknowns adds to the residual."""
    return problem.operator.forward(change / np.float32(problem.geometry.scale.span))


def _regained(hu: np.ndarray, misfit: np.ndarray, geometry: Geometry) -> np.ndarray:
    """A network dims faint lesions, which the data still show. The longest safe gradient step on
    the data gives their contrast back. It is smoothed, capped, and kept to soft tissue."""
    from scipy.ndimage import gaussian_filter

    pixels = min(_SMOOTH_MM / (geometry.grid.pixel_mm or _SMOOTH_MM / 2), _MOST_SMOOTH)
    soft = np.clip(2 - np.abs(hu) / _SOFT_HU, 0, 1)
    width = math.sqrt(max(pixels**2 - 0.5, 0))  # a pixel is itself a blur
    step = 2 * soft * gaussian_filter(soft * misfit, width, axes=(-2, -1))
    size = math.sqrt(np.sum(step**2, dtype=float) / max(soft.sum(dtype=float), 1))
    return step * (_MOST_STEP_HU / max(size, _MOST_STEP_HU))


def working_images(plain: Estimate, scale: Scale) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A single run's image, direct image and misfit."""
    image, direct, misfit = (np.asarray(x) for x in (plain.image, plain.direct, plain.misfit))
    return scale.to_working(image), scale.to_working(direct), misfit / np.float32(scale.span)


def range_of(met: list[Conditions]) -> dict[str, list[Any]]:
    """Each name's distinct words, or its least and greatest number."""
    known = {}
    for name in sorted({name for each in met for name in each}):
        values: list[Any] = sorted({each[name] for each in met if name in each})
        known[name] = values if isinstance(values[0], str) else [values[0], values[-1]]
    return known


def _outside(known: Mapping[str, list[Any]], met: Conditions) -> list[str]:
    found = []
    for name, value in met.items():
        if name not in known:
            continue
        if isinstance(value, str):
            if value not in known[name]:
                found.append(f"its {name} is {value}, not {' or '.join(known[name])}")
        elif not known[name][0] / _MARGIN <= value <= known[name][1] * _MARGIN:
            found.append("its {} is {:.3g}, not {:.3g} to {:.3g}".format(name, value, *known[name]))
    return found
