"""From blocks of data to images: prepare, solve and finish, for a slice, a slab or a volume."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from proxedge.runtime.engine.batches import Batches
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.scheduling import in_stages, on_threads, overlapped
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.estimates import Estimate, Request
from proxedge.runtime.finishing import assessed, gathered
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.methods.base import Iterative
from proxedge.runtime.methods.iteration import Run
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.models.triplanar import Triplanar
from proxedge.runtime.problem import Problem
from proxedge.runtime.protocol import Protocol, fingerprint
from proxedge.runtime.records import Record
from proxedge.runtime.refining import Refiner
from proxedge.runtime.scan import Block
from proxedge.runtime.slabs import Slabs
from proxedge.runtime.solving import solved
from proxedge.runtime.working import with_data_terms, with_direct_images
from proxedge.version import __version__

_PREPARED_TOGETHER = 4  # more fall out of the cache, and fewer repeat a fan's geometry
_HOST_BATCH_PIXELS = 4 * 128**2
_STATE_BYTES_PER_PIXEL = 256  # a solver's vectors, and the operator's padded spectra
_STATE_BYTES_PER_INPUT = 32  # each coil's map, image and spectrum


class Reconstructor:
    """Reconstructs any number of blocks of one geometry. Set-up is done once, and kept."""

    def __init__(self, protocol: Protocol, geometry: Geometry, engine: Engine) -> None:
        self._protocol, self._engine = protocol.on(geometry), engine
        self._method = method = self._protocol.method
        self._geometry = method.geometry(geometry)
        if self._protocol.in_slabs:
            self._geometry = Slabs.of(self._geometry, engine.threads, method.draws)
        self._priors: dict[tuple[Engine, Shape], Prior] = {}
        self._lock = threading.Lock()
        refiner = method.refining(geometry.grid)
        self._refiner = Refiner(refiner, method, engine) if refiner else None
        self._batches = self._plan_batches()

    def estimates(self, blocks: Iterable[Block], request: Request) -> Iterator[Estimate]:
        """Each slice's estimate, in order. No more blocks are taken at a time than keep it busy."""
        method, threads = self._method, self._engine.threads

        def prepare(some: Sequence[Block]) -> list[Problem]:
            problems = [self._problem(block, request) for block in some]
            if isinstance(method, Iterative):
                return with_data_terms(problems, method, [block.start for block in some])
            return with_direct_images(problems)

        def solve(problems: list[Problem]) -> list[list[Run]]:
            if isinstance(method, Iterative):
                return solved(problems, method, self._prior, self._refiner, self._batches, request)
            return [[] for _ in problems]

        def finish(problem: Problem, runs: list[Run]) -> list[Estimate]:
            whole = gathered(problem, runs, method, request.keep_samples)
            if problem.parts:
                return on_threads(
                    lambda at: finish_part(problem, whole, at), problem.slices, threads
                )
            whole = self._assessed(whole, problem)
            return whole.each_slice(problem.slices, is_volume=bool(problem.geometry.grid.slices))

        def finish_part(slab: Problem, whole: Estimate, index: int) -> Estimate:
            at = index - slab.slices.start + slab.margin
            part = replace(slab.parts[at], scale=slab.scale)
            return self._assessed(replace(whole.part(at), slice=index), part)

        is_long = self._protocol.joins_slices
        keeps_device_busy = self._engine.traced and isinstance(method, Iterative) and not is_long
        schedule = overlapped if keeps_device_busy else in_stages
        for estimates in schedule(self._groups(blocks, request), prepare, solve, finish, threads):
            yield from estimates
            if request.store and is_long:
                request.store.clear()

    @property
    def record(self) -> Record:
        """What is the same for every slice: the protocol as resolved, and what runs it."""
        method, grid, described = self._method, self._geometry.grid, self._protocol.described()
        manifest = method.network.manifest if method.network else None
        is_traced = self._engine.traced and isinstance(method, Iterative)
        uses_onnx = method.models or (is_traced and self._geometry.operator.traceable)
        record: Record = {
            "version": __version__,
            "units": grid.units,
            "pixel_mm": grid.pixel_mm,
            "orientation": "rows run downwards and columns to the right",
            "fingerprint": fingerprint(described),
            "protocol": described,
            "model": {"name": manifest.name, "kind": manifest.kind} if manifest else None,
            "provider": self._engine.provider if uses_onnx else "NumPy",
            "theorem": method.theorem(),
        }
        if refiner := method.refining(grid):
            record["refiner"] = refiner.manifest.name
            record["theorem"]["reason"] += (
                " The theorem is about the solver alone, not the refiner that follows it."
            )
        return record

    def _assessed(self, estimate: Estimate, problem: Problem) -> Estimate:
        estimate = assessed(estimate, problem, self._method, self._refiner)
        if not problem.corrections:
            return estimate
        return replace(estimate, record=estimate.record | {"corrections": {**problem.corrections}})

    def _problem(self, block: Block, request: Request) -> Problem:
        problem = self._geometry.problem_of(block, request)
        return replace(problem, slices=block.slices, margin=block.margin)

    def _groups(self, blocks: Iterable[Block], request: Request) -> Iterator[list[list[Block]]]:
        """As many blocks as are solved at one time, shared out for threads to prepare."""
        remaining, at_once = iter(blocks), -(-self._batches.capacity // self._method.draws)
        while True:
            request.refuse_if_cancelled()
            group = list(islice(remaining, 1 if self._protocol.joins_slices else at_once))
            if not group:
                return
            size = min(_PREPARED_TOGETHER, -(-len(group) // self._engine.threads))
            yield [group[first : first + size] for first in range(0, len(group), size)]

    def _prior(self, engine: Engine, shape: Shape) -> Prior | None:
        with self._lock:
            if (model := self._method.network) and (engine, shape) not in self._priors:
                kind = Triplanar if self._method.across_slices else Prior
                self._priors[engine, shape] = kind(model, shape, engine)
        return self._priors.get((engine, shape))

    def _plan_batches(self) -> Batches:
        """It also builds now what threads would else each build, and checks the model."""
        operator, engine = self._geometry.operator, self._engine
        pixels = math.prod(operator.image_shape)
        bytes_each = _STATE_BYTES_PER_PIXEL * pixels
        bytes_each += _STATE_BYTES_PER_INPUT * self._geometry.input_size
        if prior := self._prior(engine, operator.image_shape):
            prior.network.check_probe()
            bytes_each += prior.bytes_per_image
        if self._refiner:
            bytes_each += self._refiner.bytes_per_pixel * pixels
        if isinstance(self._method, Iterative):
            _ = operator.norm, operator.gram
        for_each_thread = self._method.draws // (2 * engine.threads)
        return Batches(
            engine, bytes_each, max(1, min(for_each_thread, _HOST_BATCH_PIXELS // pixels))
        )
