"""Sharing slices and samples between threads or device batches, within a memory budget."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import scipy.fft

from proxedge.calib.threads import in_order
from proxedge.errors import DeviceError
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.memory import OverBudgetError

T = TypeVar("T")

_HOST_MEMORY = 2**29


class Batches:
    """On a device, images go through together. On the host, each thread takes whole images.

    One image to a thread keeps every core busy through the NumPy parts too, with no pools that
    compete. When images are fewer than threads, each image gets several.
    """

    def __init__(self, engine: Engine, bytes_each: int, on_host: int = 1) -> None:
        """`on_host` images may share a batch there, which spares small ones Python's overhead."""
        self.engine = engine
        budget = engine.memory if engine.traced else min(engine.memory, _HOST_MEMORY)
        fits = max(1, budget // bytes_each)
        self.size = min(fits, 64) if engine.traced else min(fits, on_host)
        self.workers = 1 if engine.traced else min(engine.threads, fits // self.size)
        self._engines = {engine.threads: engine}

    @property
    def capacity(self) -> int:
        """How many images are worked on at one time."""
        return self.size * self.workers

    def map(self, work: Callable[[Engine, np.ndarray], list[T]], count: int) -> list[T]:
        """Join `work(engine, indices)` over range(count). A batch that is too big shrinks."""
        while True:
            try:
                return self._map(work, count)
            except OverBudgetError as error:
                self.size = error.fits
                continue
            except MemoryError as error:
                if min(self.capacity, count) == 1:
                    remedy = "Free some, or use a smaller image or model."
                    if (device := self.engine.device) == "tensorrt":
                        remedy += " If TensorRT's log gives another cause, use --device cuda."
                    raise DeviceError(
                        f"One image does not fit in the {device}'s memory. {remedy}"
                    ) from error
            self.size = max(1, self._even_size(count) // 2)
            self.workers = max(1, min(self.workers, count) // 2)
            self.engine.release()

    def _even_size(self, count: int) -> int:
        """The largest batch, when `count` images are shared evenly between the fewest batches."""
        return -(-count // -(-count // self.size))

    def _map(self, work: Callable[[Engine, np.ndarray], list[T]], count: int) -> list[T]:
        batches = np.array_split(np.arange(count), -(-count // self.size))
        workers = min(self.workers, len(batches))
        threads = self.engine.threads // workers
        engine = self._engines.setdefault(threads, replace(self.engine, threads=threads))

        def run(indices: np.ndarray) -> list[T]:
            with scipy.fft.set_workers(threads):
                return work(engine, indices)

        return [result for results in in_order(run, batches, workers) for result in results]
