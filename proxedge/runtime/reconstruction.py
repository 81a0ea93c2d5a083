"""From a protocol and measurements to images, raw intervals and a record of what ran."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import scipy.fft

from proxedge.calib.quantiles import calibrated_quantiles
from proxedge.errors import CancelledError, ProxedgeError
from proxedge.runtime.engine.batches import Batches
from proxedge.runtime.engine.devices import Engine, choose_engine
from proxedge.runtime.engine.loops import Loop
from proxedge.runtime.estimates import Estimate, Progress, Request
from proxedge.runtime.methods.base import Iterative, Learned
from proxedge.runtime.methods.iteration import Run
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.operators.base import Noise
from proxedge.runtime.protocol import Protocol, fingerprint
from proxedge.runtime.records import Record
from proxedge.runtime.refining import Refiner
from proxedge.runtime.residuals import Posed
from proxedge.runtime.scan import Block
from proxedge.runtime.streams import stream
from proxedge.runtime.units import Scale
from proxedge.runtime.working import working_problem
from proxedge.version import __version__

_UNMODELLED = 0.005  # on the working scale: a residual this small says nothing of the noise
_HOST_BATCH_PIXELS = 4 * 128**2
_STATE_BYTES_PER_PIXEL = 256  # a solver's vectors, and the operator's padded spectra
_STATE_BYTES_PER_INPUT = 32  # each coil's map, image and spectrum


class Reconstructor:
    """Reconstructs any number of slices of one geometry. Set-up is done once, and kept.

    `protocol` must give the whole geometry, as one that is `resolved` with a scan does. `model` is
    the one that it names, unless it holds the model itself.
    """

    def __init__(
        self, protocol: Protocol, model: Model | None = None, device: str | Engine = "auto"
    ) -> None:
        self.protocol = protocol
        self._geometry = protocol.scanner.geometry(protocol.image)
        self._resolved = protocol.with_model(model).on(self._geometry)
        self._method = method = self._resolved.method
        self._model = method.network
        if not isinstance(device, Engine):
            device = choose_engine(device, method.arithmetic)
        self._engine = device
        self.operator = method.operator(self._geometry)
        self._priors: dict[Engine, Prior] = {}
        self._lock = threading.RLock()
        bytes_each = _STATE_BYTES_PER_PIXEL * math.prod(self.operator.image_shape)
        bytes_each += _STATE_BYTES_PER_INPUT * sum(x.size for x in self.operator.inputs.values())
        if prior := self._prior(self._engine):
            prior.network.check_probe()
            bytes_each += prior.bytes_per_image
        if isinstance(method, Iterative):
            self.operator.norm  # noqa: B018 - found here, before threads would each look for it
        refiner = method.refining(self._geometry.grid)
        self._refiner = refiner and Refiner(refiner, method, self._engine)
        for_each_thread = method.draws // (2 * self._engine.threads)
        small = _HOST_BATCH_PIXELS // math.prod(self.operator.image_shape)
        self._batches = Batches(self._engine, bytes_each, max(1, min(for_each_thread, small)))

    def _prior(self, engine: Engine) -> Prior | None:
        with self._lock:
            if self._model is not None and engine not in self._priors:
                self._priors[engine] = Prior(self._model, self.operator.image_shape, engine)
        return self._priors.get(engine)

    @property
    def record(self) -> Record:
        """What is the same for every slice: the protocol as resolved, and what runs it."""
        manifest = self._model.manifest if self._model else None
        described = self._resolved.described()
        is_traced = self._engine.traced and self.operator.traceable
        uses_onnx = self._method.models or (is_traced and isinstance(self._method, Iterative))
        theorem = self._method.theorem()
        record: Record = {
            "version": __version__,
            "units": self._geometry.grid.units,
            "pixel_mm": self._geometry.grid.pixel_mm,
            "orientation": "rows run downwards and columns to the right",
            "fingerprint": fingerprint(described),
            "protocol": described,
            "model": {"name": manifest.name, "kind": manifest.kind} if manifest else None,
            "provider": self._engine.provider if uses_onnx else "NumPy",
            "theorem": theorem,
        }
        if refiner := self._method.refining(self._geometry.grid):
            record["refiner"] = refiner.manifest.name
            theorem["reason"] += (
                " The theorem is about the solver alone, not the refiner that follows it."
            )
        return record

    def slices(self, data: Iterable[np.ndarray], seed: int = 0) -> Iterator[Estimate]:
        """Reconstruct each slice's measurements, taking no more at a time than keeps it busy."""
        blocks = (self._geometry.block(index, entry) for index, entry in enumerate(data))
        return self.estimates(blocks, Request(seed))

    def estimates(self, blocks: Iterable[Block], request: Request) -> Iterator[Estimate]:
        """As `slices`, for an acquisition's blocks. This is not public."""
        remaining, method = iter(blocks), self._method
        while group := list(islice(remaining, -(-self._batches.capacity // method.draws))):
            _go_on(request)
            with ThreadPoolExecutor(self._engine.threads) as pool:
                posed = list(pool.map(self._posed, group))
            with scipy.fft.set_workers(self._engine.threads):
                if isinstance(method, Iterative):
                    results = self._iterative(method, posed, request)
                else:
                    results = self._direct(posed)
            yield from results

    def _posed(self, block: Block) -> Posed:
        data = np.asarray(block.data, np.complex64 if np.iscomplexobj(block.data) else np.float32)
        if data.shape != self.operator.data_shape or not np.isfinite(data).all():
            raise ProxedgeError(
                f"A slice's data must be finite and of shape {self.operator.data_shape}, and "
                f"these have shape {data.shape}. Use the protocol that matches the scan."
            )
        return Posed(self._geometry, block, *self.operator.for_slice(data, **block.beside))

    def _direct(self, posed: Sequence[Posed]) -> list[Estimate]:
        data = np.stack([one.data for one in posed])
        with np.errstate(over="ignore", invalid="ignore"):
            solutions = self._geometry.scale.to_physical(self.operator.direct(data))
        if not np.isfinite(solutions).all():
            raise ProxedgeError(
                f"The data reach {np.abs(data).max():.3g}, and their image is beyond the range of "
                "float32. Check their units."
            )
        return [
            Estimate(one.operator.shown(solution), None, None, {"stop": "direct"}, solution)
            for one, solution in zip(posed, solutions, strict=True)
        ]

    def _iterative(
        self, method: Iterative, posed: Sequence[Posed], request: Request
    ) -> list[Estimate]:
        each, data = method.draws, np.stack([one.data for one in posed])
        noises = [one.noise() for one in posed]
        levels = np.array([noise.level for noise in noises])
        joined = self.operator.joined([one.operator for one in posed])
        problem, scales = working_problem(self._geometry, self._model, joined, data, levels)
        self.operator.gram  # noqa: B018 - built here, before threads would each build it
        directs = [scale.to_physical(x) for scale, x in zip(scales, problem.start, strict=True)]
        starts = [
            x
            if one.block.start is None
            else scale.to_working(one.operator.unknowns(one.block.start))
            for one, scale, x in zip(posed, scales, problem.start, strict=True)
        ]
        problem = replace(problem, start=np.stack(starts))
        if (top := problem.ceiling) is not None:
            # The ceiling's own edges are known, so the prior judges only what is missing from it.
            problem, directs = problem.shortfall(top), [x.solution for x in self._direct(posed)]

        def physical(index: int, x: np.ndarray) -> np.ndarray:
            return scales[index].to_physical(x if top is None else top[index] - x)

        def progress(run: int, step: int, x: np.ndarray) -> Progress:
            index, sample = divmod(run, each)
            image = posed[index].operator.shown(physical(index, x))
            return Progress(posed[index].block.slices[0], sample, step, method.steps, image)

        def work(engine: Engine, runs: np.ndarray) -> list[Run]:
            streams = [stream(request.seed, data[i // each], i % each, "sample") for i in runs]
            operator = self.operator.joined([posed[i // each].operator for i in runs])
            part = replace(problem.take(runs // each), operator=operator)
            watch = _Watcher(request, runs, progress, self._lock)
            return method.run(part, self._prior(engine), engine, streams, watch)

        solved = self._batches.map(work, len(data) * each)
        results = []
        for index, one in enumerate(posed):
            runs = solved[index * each : (index + 1) * each]
            solutions = physical(index, np.stack([run.image for run in runs]))
            samples, solution = one.operator.shown(solutions), solutions.mean(0)
            lower = upper = None
            if isinstance(method, Learned) and each > 1:
                lower, upper = calibrated_quantiles(samples, method.alpha)
            status = max(runs, key=_unfinished).status
            status["noise_level"] = float(problem.level[index])
            direct = one.operator.shown(directs[index])
            kept = samples if request.keep_samples else None
            results.append(Estimate(samples.mean(0), lower, upper, status, solution, direct, kept))
        with ThreadPoolExecutor(self._engine.threads) as pool:
            return list(pool.map(self._finished, results, posed, noises, scales))

    def _finished(self, estimate: Estimate, posed: Posed, noise: Noise, scale: Scale) -> Estimate:
        """With its fit to the data and, after a single run, its misfit and any refiner's part."""
        native, level = self._geometry.scale, max(estimate.record["noise_level"], _UNMODELLED)
        allowed = level * self.operator.norm**0.5 * scale.span / native.span
        residual = posed.residual(estimate.solution)
        status = posed.fit(residual, noise, allowed)
        if self._method.draws == 1:
            estimate = replace(estimate, misfit=posed.misfit(estimate.solution, residual))
        if self._refiner:
            estimate, residual = self._refiner.refined(estimate, posed, residual, allowed)
            status["data_residual"] = posed.fit(residual, noise, allowed)["data_residual"]
        return replace(estimate, record=estimate.record | status)


def _unfinished(run: Run) -> tuple[bool, float]:
    """Of a slice's runs, its record describes the one that is furthest from converging."""
    return run.status["stop"] == "stopped", run.status.get("residual", 0)


def _go_on(request: Request) -> None:
    if request.cancelled.is_set():
        raise CancelledError("The run was cancelled.")


@dataclass(frozen=True)
class _Watcher:
    """A solver's `Watch`, which shows each of a batch's `runs` to the caller."""

    request: Request
    runs: np.ndarray
    progress: Callable[[int, int, np.ndarray], Progress]
    lock: AbstractContextManager

    def __call__(self, step: int, loop: Loop, running: np.ndarray) -> np.ndarray:
        stop = np.zeros_like(running)
        if (callback := self.request.callback) is not None:
            images = loop["x"]
            with self.lock:
                for entry in np.flatnonzero(running):
                    seen = self.progress(int(self.runs[entry]), step, images[entry])
                    stop[entry] = bool(callback(seen))
        _go_on(self.request)
        return stop
