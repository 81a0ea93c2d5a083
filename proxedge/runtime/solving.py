"""Running a method on prepared problems, in batches. Only this stage uses the device."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from proxedge.runtime.engine.batches import Batches
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.loops import Loop
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.estimates import Progress, Request
from proxedge.runtime.methods.base import Iterative
from proxedge.runtime.methods.data_term import DataTerm
from proxedge.runtime.methods.iteration import Run, Watch
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.problem import Problem
from proxedge.runtime.refining import Refiner
from proxedge.runtime.resuming import Place
from proxedge.runtime.streams import stream

Priors = Callable[[Engine, Shape], Prior | None]


def solved(
    problems: Sequence[Problem],
    method: Iterative,
    priors: Priors,
    refiner: Refiner | None,
    batches: Batches,
    request: Request,
) -> list[list[Run]]:
    """Each problem's runs: one, or one for each sample."""
    draws, rounds = method.draws, refiner.rounds_on(problems[0].geometry) if refiner else 0

    def stepped(own: Sequence[Problem]) -> None:
        """After each of a batch's steps and rounds."""
        if request.worked is not None and _is_long(own[0]):
            with request.lock:
                each = len(own[0].slices) / ((method.solver_steps + rounds) * draws)
                request.worked(len(own) * each)
        request.refuse_if_cancelled()

    def batch(engine: Engine, runs: np.ndarray) -> list[Run]:
        own = [problems[run // draws] for run in runs]
        samples, done = (runs % draws).tolist(), partial(stepped, own)
        term = DataTerm.joined([one.term for one in own if one.term])
        watch = partial(_watch, own, samples, method, request, done)
        ended = _run(own, term, samples, method, priors, engine, request, watch)
        return refiner.after(ended, own, term, engine, done) if refiner else ended

    runs = batches.map(batch, len(problems) * draws)
    return [runs[first : first + draws] for first in range(0, len(runs), draws)]


def _run(
    problems: Sequence[Problem],
    term: DataTerm,
    samples: Sequence[int],
    method: Iterative,
    priors: Priors,
    engine: Engine,
    request: Request,
    watch: Watch,
) -> list[Run]:
    """One batch. That of a volume or a slab is saved now and then, and goes on where it was."""
    streams = [
        stream(request.seed, one.data, sample, "sample")
        for one, sample in zip(problems, samples, strict=True)
    ]
    prior = priors(engine, term.operator.image_shape)
    store = request.store
    if store is None or not _is_long(problems[0]) or getattr(method, "objective", False):
        return method.run(term, prior, engine, streams, watch)

    keys = [f"{problems[0].slices.start}-{sample}" for sample in samples]
    if all(saved := [store.load(key) for key in keys]):
        return [Run(arrays["image"], json.loads(arrays["status"].item())) for arrays in saved]
    place = Place(store, f"{keys[0]}-{len(keys)}")
    runs = method.run(replace(term, saved_in=place), prior, engine, streams, watch)
    if method.draws > 1:  # a single run goes straight on to the journal
        for key, run in zip(keys, runs, strict=True):
            store.save(key, {"image": run.image, "status": np.array(json.dumps(run.status))})
        store.save(place.key, {})
    return runs


def _is_long(problem: Problem) -> bool:
    return len(problem.parts or problem.slices) > 1


def _watch(
    problems: Sequence[Problem],
    samples: Sequence[int],
    method: Iterative,
    request: Request,
    done: Callable[[], None],
    step: int,
    loop: Loop,
    running: np.ndarray,
) -> np.ndarray:
    """A solver's `Watch`, which shows each of a batch's runs to the caller."""
    stop = np.zeros_like(running)
    if request.callback is not None:
        images = loop["x"]
        with request.lock:
            for entry in np.flatnonzero(running).tolist():
                one = problems[entry]
                image, first = one.to_image(one.physical(images[entry])), one.slices[0] - one.margin
                seen = Progress(first, samples[entry], step, method.solver_steps, image)
                stop[entry] = bool(request.callback(seen))
    done()
    return stop
