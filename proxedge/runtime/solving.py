"""Running a method on posed problems, and gathering each one's runs into an estimate."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from proxedge.calib.quantiles import calibrated_quantiles
from proxedge.errors import CancelledError, ProxedgeError
from proxedge.runtime.engine.arrays import stacked
from proxedge.runtime.engine.batches import Batches
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.loops import Loop
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.estimates import Estimate, Progress, Request
from proxedge.runtime.methods.base import Iterative, Learned
from proxedge.runtime.methods.iteration import Run
from proxedge.runtime.methods.problem import Problem
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.residuals import Posed
from proxedge.runtime.resuming import Place, Store
from proxedge.runtime.streams import stream
from proxedge.runtime.units import Scale
from proxedge.runtime.working import working_problem


def direct_estimates(operator: Operator, posed: Sequence[Posed]) -> list[Estimate]:
    data, scale = stacked([one.data for one in posed]), posed[0].geometry.scale
    with np.errstate(over="ignore", invalid="ignore"):
        solutions = scale.to_physical(operator.direct(data))
    if not np.isfinite(solutions).all():
        raise ProxedgeError(
            f"The data reach {np.abs(data).max():.3g}, and their image is beyond the range of "
            "float32. Check their units."
        )
    return [
        Estimate(
            one.operator.shown(x),
            None,
            None,
            {"stop": "direct", "measured": one.measured},
            x,
            slice=one.first,
        )
        for one, x in zip(posed, solutions, strict=True)
    ]


@dataclass(frozen=True)
class Task:
    """A posed block, ready for a solver."""

    posed: Posed
    problem: Problem
    scale: Scale
    direct: np.ndarray
    top: np.ndarray | None
    """If there is one, the problem's unknowns are what the image lacks of it."""

    def physical(self, x: np.ndarray) -> np.ndarray:
        """Unknowns on the working scale, in physical units."""
        return self.scale.to_physical(x if self.top is None else self.top - x)


@dataclass(frozen=True)
class Solving:
    """Only `solved` uses a device."""

    method: Iterative
    batches: Batches
    prior: Callable[[Engine, Shape], Prior | None]
    request: Request
    lock: AbstractContextManager

    def tasks(self, posed: Sequence[Posed]) -> list[Task]:
        method, operator = self.method, posed[0].operator.joined([one.operator for one in posed])
        data, levels = stacked([one.data for one in posed]), [one.noise.level for one in posed]
        problem, scales = working_problem(
            posed[0].geometry, method.network, operator, data, np.array(levels)
        )
        directs = [
            one.operator.shown(scale.to_physical(x)).copy()
            for one, scale, x in zip(posed, scales, problem.start, strict=True)
        ]
        starts = [
            x
            if (given := one.block.start) is None
            else scale.to_working(one.operator.unknowns(given))
            for one, scale, x in zip(posed, scales, method.first_images(problem), strict=True)
        ]
        problem = replace(problem, start=stacked(starts))
        if (top := problem.ceiling) is not None:
            # The ceiling's own edges are known, so the prior judges only what is missing from it.
            problem = problem.shortfall(top)
            directs = [estimate.image for estimate in direct_estimates(operator, posed)]
        tops = [None] * len(posed) if top is None else top
        return [
            Task(one, problem.part(index, one.operator), scales[index], directs[index], tops[index])
            for index, one in enumerate(posed)
        ]

    def solved(self, tasks: Sequence[Task]) -> list[list[Run]]:
        """Each task's runs."""
        each = self.method.draws
        runs = self.batches.map(partial(self._runs, tasks), len(tasks) * each)
        return [runs[first : first + each] for first in range(0, len(runs), each)]

    def gathered(self, task: Task, runs: Sequence[Run]) -> Estimate:
        solutions = task.physical(stacked([run.image for run in runs]))
        samples = task.posed.operator.shown(solutions)
        lower = upper = None
        if isinstance(self.method, Learned) and len(runs) > 1:
            lower, upper = calibrated_quantiles(samples, self.method.alpha)
        status = max(runs, key=_unfinished).status
        status["noise_level"] = float(task.problem.level[0])
        estimate = Estimate(samples.mean(0), lower, upper, status, solutions.mean(0))
        kept = samples if self.request.keep_samples else None
        return replace(estimate, direct=task.direct, samples=kept, slice=task.posed.first)

    def _runs(self, tasks: Sequence[Task], engine: Engine, runs: np.ndarray) -> list[Run]:
        method, request, each = self.method, self.request, self.method.draws
        own = [tasks[run // each] for run in runs]
        streams = [
            stream(request.seed, task.posed.data, run % each, "sample")
            for task, run in zip(own, runs, strict=True)
        ]
        part, watch = Problem.joined([x.problem for x in own]), partial(self._watch, own, runs)
        prior = self.prior(engine, part.operator.image_shape)
        is_long = len(own[0].posed.block.slices) > 1 and not getattr(method, "objective", False)
        if request.store is None or not is_long:
            return method.run(part, prior, engine, streams, watch)

        keys = [f"{own[0].posed.first}-{run}" for run in runs]
        if len(finished := _finished_runs(request.store, keys)) == len(keys):
            return finished
        place = Place(request.store, f"{keys[0]}-{len(keys)}")
        finished = method.run(replace(part, saved_in=place), prior, engine, streams, watch)
        if each > 1:  # a single run goes straight on to the journal
            for key, run in zip(keys, finished, strict=True):
                request.store.save(
                    key, {"image": run.image, "status": np.array(json.dumps(run.status))}
                )
            request.store.save(place.key, {})
        return finished

    def _watch(
        self,
        tasks: Sequence[Task],
        runs: np.ndarray,
        step: int,
        loop: Loop,
        running: np.ndarray,
    ) -> np.ndarray:
        """A solver's `Watch`, which shows each of a batch's `runs` to the caller."""
        method, request, stop = self.method, self.request, np.zeros_like(running)
        posed = [task.posed for task in tasks]
        if request.callback is not None:
            images = loop["x"]
            with self.lock:
                for entry in np.flatnonzero(running).tolist():
                    sample = int(runs[entry]) % method.draws
                    image = posed[entry].operator.shown(tasks[entry].physical(images[entry]))
                    seen = Progress(posed[entry].first, sample, step, method.steps, image)
                    stop[entry] = bool(request.callback(seen))
        if request.worked is not None and len(posed[0].block.slices) > 1:
            with self.lock:
                request.worked(posed[0].kept * len(runs) / (method.steps * method.draws))
        go_on(request)
        return stop


def _finished_runs(store: Store, keys: Sequence[str]) -> list[Run]:
    saved = filter(None, map(store.load, keys))
    return [Run(arrays["image"], json.loads(arrays["status"].item())) for arrays in saved]


def _unfinished(run: Run) -> tuple[bool, float]:
    """Of a slice's runs, its record describes the one that is furthest from converging."""
    return run.status["stop"] == "stopped", run.status.get("residual", 0)


def go_on(request: Request) -> None:
    if request.cancelled.is_set():
        raise CancelledError("The run was cancelled.")
