"""Saving a long run now and then, so that a killed one goes on from there."""

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from proxedge.runtime.engine.loops import BoundLoop

_LEAST_WAIT_S = 2.0
_WORK_PER_SAVE = 20  # saving takes at most this small a part of the time
_REPORTS = ("size", "change")


class Store(Protocol):
    def load(self, key: str) -> dict[str, np.ndarray]:
        """Empty if nothing was saved."""

    def save(self, key: str, arrays: dict[str, np.ndarray]) -> None:
        """Saving nothing removes what was there."""

    def clear(self) -> None: ...


@dataclass(frozen=True)
class Place:
    store: Store
    key: str


class SavedLoop:
    """A solver runs through the saved steps again, and is given their reports with no work done.

    So its schedule, its random streams and its record go on as if it had never stopped.
    """

    def __init__(self, loop: BoundLoop, place: Place) -> None:
        self._loop, self._place, self._taken = loop, place, 0
        self._waiting = place.store.load(place.key)
        self._reports: dict[str, list[np.ndarray]] = defaultdict(list)
        for name in self._waiting.keys() & _REPORTS:
            self._reports[name] = list(self._waiting.pop(name))
        self._saved = len(self._reports["size"])
        self._due = time.monotonic() + _LEAST_WAIT_S

    def advance(self, **inputs: np.ndarray) -> None:
        self._taken += 1
        self._waiting |= inputs
        if self._taken <= self._saved:
            return
        self._loop.advance(**self._waiting)
        self._waiting = {}
        for name in self._loop.names.intersection(_REPORTS):
            self._reports[name].append(self._loop[name])
        if (began := time.monotonic()) >= self._due:
            state = {name: self._loop[name] for name in self._loop.state}
            reports = {name: np.stack(values) for name, values in self._reports.items()}
            self._place.store.save(self._place.key, state | reports)
            ended = time.monotonic()
            self._due = ended + max(_LEAST_WAIT_S, _WORK_PER_SAVE * (ended - began))

    def __getitem__(self, name: str) -> np.ndarray:
        if self._taken > self._saved:
            return self._loop[name]
        return self._reports[name][self._taken - 1] if name in _REPORTS else self._waiting[name]
