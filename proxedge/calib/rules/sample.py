"""A bounded, weighted sample of many subjects' pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from proxedge.calib.pixels import Piece
from proxedge.calib.risk.subjects import Subject
from proxedge.calib.rules.rule import View


@dataclass(frozen=True, eq=False)
class Pixels:
    view: View
    truth: np.ndarray
    weights: np.ndarray
    """`[parts, pixels]`. A part's weighted mean estimates its mean over slices, then subjects."""
    subjects: list[int]
    """How many subjects have each part."""


@dataclass
class Sampler:
    """Keeps about `quota` pixels of each subject, or all that it has if they are fewer."""

    quota: int
    seed: int
    _kept: dict[int, tuple[np.ndarray, ...]] = field(default_factory=dict)
    """By the subject's place, so that the order in which threads finish changes nothing."""

    def watch(self, subject: Subject, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Pass a subject's pieces on, and keep some of their pixels."""
        kept, slices = [], np.zeros(1)
        rng = np.random.default_rng([self.seed, subject.place])
        for piece in pieces:
            total, having = len(piece.truth), np.count_nonzero(piece.counts, axis=1)
            wanted = -(-self.quota * int(having.max()) // max(subject.slices, int(having.max()), 1))
            at = np.arange(total)
            if total > wanted:
                at = np.sort(rng.choice(total, wanted, replace=False))
            weights = np.array([piece.weights(part, at) for part in range(len(having))], "f4")
            kept.append(
                (*piece.view.take(at), piece.truth[at], weights * (total / max(len(at), 1)))
            )
            slices = slices + having
            yield piece
        *arrays, weights = _joined(kept)
        weights /= np.maximum(slices, 1).astype(np.float32)[:, None]
        self._kept[subject.place] = (*arrays, weights, slices[:, None] > 0)

    def pixels(self) -> Pixels:
        *view, truth, weights, having = _joined([self._kept[at] for at in sorted(self._kept)])
        weights /= np.maximum(weights.sum(axis=1, keepdims=True, dtype=float), 1e-30)
        return Pixels(View(*view), truth, weights, having.sum(axis=1).tolist())


def _joined(rows: Sequence[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    return [np.concatenate(column, axis=-1) for column in zip(*rows, strict=True)]
