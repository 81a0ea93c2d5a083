"""Timing, which is the same on both sides."""

import statistics
import time
from collections.abc import Callable
from typing import Any

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
_LEAST_SECONDS = 0.2


class Timed:
    """A piece of work in this process. Its set-up is done, and is not timed."""

    def __init__(self, work: Callable[[], Any], clock: str) -> None:
        self.work, self.clock = work, CLOCKS[clock]
        self.result: Any = None

    def seconds(self) -> float:
        """The time of one call. Short work is repeated, and gives the median."""
        times: list[float] = []
        while sum(times) < _LEAST_SECONDS:
            began = self.clock()
            self.result = self.work()
            times.append(self.clock() - began)
        return statistics.median(times)
