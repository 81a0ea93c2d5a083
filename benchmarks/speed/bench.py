"""One run of the benchmark: its settings, its pairing of turns, and the rows that it prints."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from benchmarks.scoring import Tables, parallel_ct
from benchmarks.speed.clock import Timed
from benchmarks.speed.peers import Peers
from proxedge.runtime.engine.devices import Engine

HEADER = ("Work", "Peer", "proxedge", "The peer", "Ratio")
_PAUSE_SECONDS = 0.05  # for the other side's threads to stop spinning


class Contender(Protocol):
    def seconds(self) -> float: ...


C = TypeVar("C", bound=Contender)


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: str
    theirs: str
    ratio: str
    note: str = ""

    def cells(self) -> tuple[str, ...]:
        return self.work, self.peer, self.ours, self.theirs, self.ratio


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


@dataclass(frozen=True)
class Pairing:
    """Each round's seconds, on both sides."""

    ours: list[float]
    theirs: list[float]

    def row(self, work: str, peer: str, note: str = "") -> Row:
        """The ratio is the median of the rounds' ratios, and is followed by their range."""
        ratios = [theirs / ours for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        ratio = statistics.median(ratios)
        times = (duration(statistics.median(side)) for side in (self.ours, self.theirs))
        shown = f"{ratio:.3g}× ({min(ratios):.3g} to {max(ratios):.3g})"
        return Row(work, peer, *times, shown, note)


@dataclass(frozen=True)
class Bench:
    engine: Engine
    peers: Peers
    folder: Path
    clock: str
    small: bool
    """Sides are divided by 8, only to see that every row runs."""

    def ct(self, size: int, views: int) -> Tables:
        """A parallel-beam protocol over 358 mm, whose detector spans the image's diagonal."""
        size //= 8 if self.small else 1
        return parallel_ct(size, 358.4 / size, views, 2 * int(size / 2**0.5 + 1))

    def timed(self, work: Callable[[], Any]) -> Timed:
        return Timed(work, self.clock)

    def fastest(self, variants: Sequence[C]) -> C:
        """After one call of each to warm it up."""
        return min(variants, key=lambda variant: min(variant.seconds(), variant.seconds()))

    def paired(
        self,
        ours: Contender,
        theirs: Contender,
        rounds: int = 3,
        scales: tuple[float, float] = (1, 1),
    ) -> Pairing:
        """Take turns, each side going first in every other round, and scale each side's times."""
        ours.seconds()  # sessions are made in the first call
        if self.engine.device != "cpu":
            theirs.seconds()  # and cuDNN chooses its algorithms
        times: tuple[list[float], list[float]] = ([], [])
        for index in range(1 if self.small else rounds):
            for side in (0, 1) if index % 2 else (1, 0):
                time.sleep(_PAUSE_SECONDS)
                times[side].append((ours, theirs)[side].seconds() * scales[side])
        return Pairing(*times)
