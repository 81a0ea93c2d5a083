"""From a protocol and measurements to images, raw intervals and a record of what ran."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import scipy.fft
from threadpoolctl import ThreadpoolController

from proxedge.calib.threads import in_order
from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.batches import Batches
from proxedge.runtime.engine.choosing import choose_engine
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.overlap import overlapped
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.estimates import Estimate, Request
from proxedge.runtime.methods.base import Iterative
from proxedge.runtime.methods.iteration import Run
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.planes import AcrossPlanes
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.operators.stacked import Stacked
from proxedge.runtime.protocol import Protocol, fingerprint
from proxedge.runtime.records import Record
from proxedge.runtime.refining import Refiner
from proxedge.runtime.residuals import Posed
from proxedge.runtime.scan import Block
from proxedge.runtime.slabs import KEPT, MARGIN, Slab, check_slab_size, slabs
from proxedge.runtime.solving import Solving, Task, direct_estimates, go_on
from proxedge.runtime.units import Scale
from proxedge.version import __version__

T = TypeVar("T")

_UNMODELLED = 0.005  # on the working scale: a residual this small says nothing of the noise
_PREPARED_TOGETHER = 4  # more fall out of the cache, and fewer repeat a fan's geometry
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
        self._in_slabs = self._resolved.in_slabs
        self._stacked: dict[int, Stacked] = {}
        self._priors: dict[tuple[Engine, Shape], Prior] = {}
        self._lock = threading.RLock()
        bytes_each = _STATE_BYTES_PER_PIXEL * math.prod(self.operator.image_shape)
        bytes_each += _STATE_BYTES_PER_INPUT * sum(x.size for x in self.operator.inputs.values())
        shape = self.operator.image_shape
        if self._in_slabs:
            shape = (KEPT + 2 * MARGIN, *shape)
            bytes_each *= shape[0]
            check_slab_size(shape, method.draws)
        if prior := self._prior(self._engine, shape):
            prior.network.check_probe()
            bytes_each += prior.bytes_per_image
        if isinstance(method, Iterative):
            self.operator.norm  # noqa: B018 - found here, before threads would each look for it
            self.operator.gram  # noqa: B018 - likewise
        refiner = method.refining(self._geometry.grid)
        self._refiner = refiner and Refiner(refiner, method, self._engine)
        for_each_thread = method.draws // (2 * self._engine.threads)
        small = _HOST_BATCH_PIXELS // math.prod(shape)
        self._batches = Batches(self._engine, bytes_each, max(1, min(for_each_thread, small)))

    @cached_property
    def _blas(self) -> ThreadpoolController:
        """Its own threads would compete with those that take whole slices."""
        return ThreadpoolController().select(user_api="blas")

    def _prior(self, engine: Engine, shape: Shape) -> Prior | None:
        with self._lock:
            if self._model is not None and (engine, shape) not in self._priors:
                kind = AcrossPlanes if self._method.across_slices else Prior
                self._priors[engine, shape] = kind(self._model, shape, engine)
        return self._priors.get((engine, shape))

    @property
    def record(self) -> Record:
        """What is the same for every slice: the protocol as resolved, and what runs it."""
        manifest = self._model.manifest if self._model else None
        described = self._resolved.described()
        is_traced = self._engine.traced and isinstance(self._method, Iterative)
        uses_onnx = self._method.models or (is_traced and self.operator.traceable)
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
        """Reconstruct each slice's measurements, taking no more at a time than keeps it busy.

        For a cone beam, each entry is a whole scan, and gives all the slices of its volume.
        """
        blocks = (self._geometry.block(index, entry) for index, entry in enumerate(data))
        return self.estimates(slabs(blocks) if self._in_slabs else blocks, Request(seed))

    def estimates(self, blocks: Iterable[Block | Slab], request: Request) -> Iterator[Estimate]:
        """As `slices`, for an acquisition's blocks, or its slabs. This is not public."""
        remaining, is_volume = iter(blocks), self._geometry.grid.slices is not None
        is_alone = is_volume or self._in_slabs

        def next_group() -> list[Any]:
            go_on(request)
            at_once = 1 if is_alone else -(-self._batches.capacity // self._method.draws)
            return list(islice(remaining, at_once))

        groups = iter(next_group, [])
        if self._engine.traced and isinstance(self._method, Iterative) and not is_alone:
            solving = self._solving(request)
            parts = (self._parts(group) for group in groups)
            stages = partial(self._tasks, solving), solving.solved, partial(self._result, solving)
            with self._blas.limit(limits=1):
                yield from overlapped(parts, *stages, self._engine.threads)
            return
        for group in groups:
            with scipy.fft.set_workers(self._engine.threads):
                results = self._estimates(group, request)
            if is_volume:
                volume = replace(results[0], solution=results[0].image)
                results = [volume.part(index) for index in range(len(volume.image))]
            yield from results
            if request.store and is_alone:
                request.store.clear()

    def _estimates(self, group: Sequence[Any], request: Request) -> list[Estimate]:
        if not isinstance(self._method, Iterative):
            return direct_estimates(self.operator, self._on_threads(self._posed, group))
        solving = self._solving(request)
        if isinstance(group[0], Slab):
            return self._slab_estimates(solving, group[0])
        parts = self._on_threads(partial(self._tasks, solving), self._parts(group))
        tasks = [task for part in parts for task in part]
        return self._on_threads(partial(self._result, solving), tasks, solving.solved(tasks))

    def _solving(self, request: Request) -> Solving:
        assert isinstance(self._method, Iterative)
        return Solving(self._method, self._batches, self._prior, request, self._lock)

    def _parts(self, group: Sequence[Block]) -> list[Sequence[Block]]:
        """A group, shared out for threads to prepare."""
        size = min(_PREPARED_TOGETHER, -(-len(group) // self._engine.threads))
        return [group[first : first + size] for first in range(0, len(group), size)]

    def _tasks(self, solving: Solving, blocks: Sequence[Block]) -> list[Task]:
        return solving.tasks([self._posed(block) for block in blocks])

    def _result(self, solving: Solving, task: Task, runs: Sequence[Run]) -> Estimate:
        return self._finished(solving.gathered(task, runs), task.posed, task.scale)

    def _slab_estimates(self, solving: Solving, slab: Slab) -> list[Estimate]:
        posed = self._on_threads(self._posed, slab.blocks)
        (task,) = solving.tasks([self._joined(slab, posed)])
        whole = solving.gathered(task, *solving.solved([task]))
        kept = [index - whole.slice for index in slab.slices]
        return self._on_threads(lambda i: self._finished(whole.part(i), posed[i], task.scale), kept)

    def _on_threads(self, work: Callable[..., T], *items: Sequence[Any]) -> list[T]:
        """One item alone keeps this thread's workers."""
        threads = min(self._engine.threads, len(items[0]))
        with self._blas.limit(limits=1) if threads > 1 else nullcontext():
            return list(in_order(lambda each: work(*each), zip(*items, strict=True), threads))

    def _joined(self, slab: Slab, posed: Sequence[Posed]) -> Posed:
        """The slices of a slab as one problem."""
        if len(posed) not in self._stacked:
            self._stacked[len(posed)] = Stacked(self.operator, len(posed))
        levels = np.array([one.noise.level for one in posed])
        operator = self._stacked[len(posed)].of([one.operator for one in posed], levels)
        data, starts = np.stack([one.data for one in posed]), [x.start for x in slab.blocks]
        start = None if starts[0] is None else np.array(starts)
        block = Block(
            range(slab.blocks[0].slices.start, slab.blocks[-1].slices.stop), data, {}, start
        )
        return Posed(self._geometry, block, operator, data, len(slab.slices))

    def _posed(self, block: Block) -> Posed:
        data = np.asarray(block.data, np.complex64 if np.iscomplexobj(block.data) else np.float32)
        if data.shape != self.operator.data_shape or not np.isfinite(data).all():
            raise ProxedgeError(
                f"A slice's data must be finite and of shape {self.operator.data_shape}, and "
                f"these have shape {data.shape}. Use the protocol that matches the scan."
            )
        own, data = self.operator.for_slice(data, **block.beside)
        return Posed(self._geometry, block, own, data, len(block.slices))

    def _finished(self, estimate: Estimate, posed: Posed, scale: Scale) -> Estimate:
        """With its fit to the data and, after a single run, its misfit and any refiner's part."""
        native, level = self._geometry.scale, max(estimate.record["noise_level"], _UNMODELLED)
        allowed = level * self.operator.norm**0.5 * scale.span / native.span
        residual = posed.residual(estimate.solution)
        status = posed.fit(residual, allowed)
        status["measured"] = posed.measured
        if self._method.draws == 1:
            estimate = replace(estimate, misfit=posed.misfit(estimate.solution, residual))
        if self._refiner:
            estimate, residual = self._refiner.refined(estimate, posed, residual, allowed)
            status["data_residual"] = posed.fit(residual, allowed)["data_residual"]
        return replace(estimate, record=estimate.record | status)
