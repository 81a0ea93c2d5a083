"""Spreading slices over Dask workers, each with one engine.

A slice's result depends on its own data and the seed alone, so it is the same wherever it runs, and
Dask may simply run it again when a worker dies. Only this process touches files.
"""

from __future__ import annotations

import copy
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from proxedge.errors import DeviceError, ProxedgeError
from proxedge.runtime.engine.choosing import choose_engine
from proxedge.runtime.engine.devices import Engine, usable_cpus
from proxedge.runtime.estimates import Estimate, Request
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.reconstruct import Reconstructor
from proxedge.runtime.records import Record
from proxedge.runtime.scan import Block
from proxedge.workflows.batch.failures import Item, T, for_each_file
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.recipes import ProtocolLike
from proxedge.workflows.requirements import require_extra

if TYPE_CHECKING:
    from distributed import Client, Future

Answer = tuple[Record, list[Estimate]]

_PATIENCE_S = 600
_MOST_LOCAL = _MOST_OPEN = 64
_one_at_a_time = threading.Lock()


@lru_cache(maxsize=1)
def _reconstructor(protocol: Protocol, device: str) -> Reconstructor:
    engine = choose_engine(device, protocol.method.arithmetic)
    return Reconstructor(protocol, protocol.geometry(), engine)


def _work(
    protocol: Protocol, device: str, blocks: list[Block], seed: int
) -> Answer | ProxedgeError:
    """A worker's record, and the blocks' results. A refusal is returned, or Dask would log it."""
    try:
        with _one_at_a_time:
            ready = _reconstructor(protocol, device)
            return ready.record, list(ready.estimates(blocks, Request(seed)))
    except ProxedgeError as error:
        return error


def workers(client: Client) -> int:
    return len(client.nthreads())


@dataclass(frozen=True)
class Remote:
    """What a `Reconstructor` is to one process."""

    client: Client
    protocol: Protocol
    device: str

    @cached_property
    def _protocol(self) -> Future:
        # It holds the model, so it is sent once. A task, unlike scattered data, outlives the
        # workers that hold its value.
        return self.client.submit(partial(copy.copy, self.protocol), pure=False)

    def _submit(self, blocks: list[Block], seed: int) -> Future:
        work = partial(_work, device=self.device, blocks=blocks, seed=seed)
        return self.client.submit(work, self._protocol, pure=False)

    def _answer(self, future: Future) -> Answer:
        from distributed import KilledWorker
        from distributed.client import CancelledError

        try:
            while not future.done():
                self.client.wait_for_workers(1, _PATIENCE_S)
                try:
                    future.exception(5)
                except TimeoutError:
                    continue
            answer = future.result()
        except (KilledWorker, CancelledError, OSError) as error:
            raise DeviceError(
                f"The cluster lost its workers or its scheduler ({type(error).__name__}). See "
                "their logs; the same command then goes on where this one stopped."
            ) from error
        if isinstance(answer, ProxedgeError):
            raise answer
        return answer

    @cached_property
    def record(self) -> Record:
        return self._answer(self._submit([], 0))[0]

    def _results(self, future: Future) -> list[Estimate]:
        record, results = self._answer(future)
        if differing := [key for key, value in self.record.items() if record.get(key) != value]:
            raise DeviceError(
                f"The workers differ in their {differing[0]}. Install the same proxedge on each, "
                "and name one --device."
            )
        return results

    def estimates(self, blocks: Iterable[Block], request: Request) -> Iterator[Estimate]:
        """Results in order, with two blocks in flight for each worker."""
        pending: deque[Future] = deque()
        for block in blocks:
            held = replace(block, data=np.asarray(block.data))  # workers need not see the files
            pending.append(self._submit([held], request.seed))
            if len(pending) >= 2 * workers(self.client):
                yield from self._results(pending.popleft())
        while pending:
            yield from self._results(pending.popleft())


class ClusterPipeline(Pipeline):
    """The client's workers do the arithmetic, and `device` is theirs."""

    def __init__(self, client: Client, protocol: ProtocolLike, **options: Any) -> None:
        self._client = client
        super().__init__(protocol, **options)

    def _connect(self, device: str | Engine) -> None:
        self._device = device.device if isinstance(device, Engine) else device

    def _new_reconstructor(self, geometry: Geometry) -> Remote:
        return Remote(self._client, self.protocol.on(geometry), self._device)


def side_by_side(client: Client, inputs: Sequence[Item], work: Callable[[Item], T]) -> list[T]:
    """`for_each_file` with several files open at once, so that single slices fill a cluster too."""
    pool = ThreadPoolExecutor(min(max(2 * workers(client), 4), _MOST_OPEN))
    try:
        started = {item: pool.submit(work, item) for item in inputs}
        return for_each_file(inputs, lambda item: started[item].result())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _workers_threads(threads: int) -> Iterator[None]:
    """Workers inherit this process's variables, and Dask sets more of those as it starts them."""
    before = dict(os.environ)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def connected(cluster: str | int | None) -> Iterator[Client | None]:
    """A client of the scheduler at an address, or of so many new local workers."""
    if cluster is None:
        yield None
        return
    require_extra("cluster", "--cluster", "distributed")
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        target: Any = str(cluster).strip()
        if not target.rpartition(":")[0]:
            if not (target.isdecimal() and 1 <= int(target) <= _MOST_LOCAL):
                raise ProxedgeError(
                    f"--cluster {target} is not a cluster. Give a scheduler's address, as "
                    f"tcp://HOST:PORT, or a number of local workers from 1 to {_MOST_LOCAL}."
                )
            stack.enter_context(_workers_threads(max(1, usable_cpus() // int(target))))
            local = LocalCluster(
                n_workers=int(target),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            target = stack.enter_context(local)
        try:
            client = stack.enter_context(Client(target, set_as_default=False))
        except (OSError, ValueError) as error:
            raise DeviceError(
                f"No Dask scheduler answers at {cluster}. Give its address as tcp://HOST:PORT, or "
                "a number of local workers."
            ) from error
        yield client
