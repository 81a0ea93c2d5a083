"""Rules that sort a result's pixels into groups, from what a new scan has and never its truth."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from proxedge.calib.cases import Case


class GroupRule(Protocol):
    @property
    def count(self) -> int:
        """The number of groups."""

    def assign(self, case: Case, where: np.ndarray) -> np.ndarray:
        """The group of each pixel of the mask `where`."""

    def settings(self) -> dict[str, Any]:
        """JSON from which `rule_from` rebuilds the rule. Its `kind` never changes meaning."""


@dataclass(frozen=True)
class OneGroup:
    count: int = 1

    def assign(self, case: Case, where: np.ndarray) -> np.ndarray:
        return np.zeros(np.count_nonzero(where), np.intp)

    def settings(self) -> dict[str, Any]:
        return {"kind": "one"}


@dataclass(frozen=True)
class DifficultyGroups:
    """Bands of a weighted sum of a pixel's `features`, which predicts the widening it needs."""

    weights: tuple[float, ...]
    thresholds: tuple[float, ...]

    @classmethod
    def fit(cls, table: np.ndarray, scores: np.ndarray, count: int) -> Self:
        """Regress the scores' upper expectile on `table[features, pixels]`, then cut at quantiles.

        Asymmetric least squares weighs a score above the fit nine times as much as one below.
        The cuts are at levels 1 − (1 − k/K)², closer together in the long tail of hard pixels.
        Pixels that tie share a group, so there may be fewer groups than `count`.
        """
        centred = table - table.mean(axis=1, keepdims=True, dtype=np.float64)
        spread = centred.std(axis=1)
        spread[spread == 0] = 1
        design = np.vstack([centred / spread[:, None], np.ones(len(scores))])
        ridge = 1e-4 * len(scores) * np.eye(len(design))
        weighted = design
        for _ in range(5):
            fitted = np.linalg.solve(weighted @ design.T + ridge, weighted @ scores)
            weighted = design * np.where(scores > fitted @ design, 9.0, 1.0)
        weights = tuple((fitted[:-1] / spread).tolist())
        ordered = np.sort(_difficulty(table, weights))
        count = min(count, len(ordered))
        levels = 1 - (1 - np.arange(1, count) / count) ** 2
        ranks = np.arange(count - 1) + (levels * (len(ordered) - count)).astype(int)
        cuts = np.unique(ordered[ranks])
        return cls(weights, tuple(cuts[cuts < ordered[-1]].tolist()))

    @property
    def count(self) -> int:
        return len(self.thresholds) + 1

    def bands(self, table: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.thresholds, _difficulty(table, self.weights))

    def assign(self, case: Case, where: np.ndarray) -> np.ndarray:
        return self.bands(features(case, where))

    def settings(self) -> dict[str, Any]:
        return {
            "kind": "difficulty",
            "weights": dict(zip(FEATURES, self.weights, strict=True)),
            "thresholds": list(self.thresholds),
        }


FEATURES = ("width", "nearby_width", "edge", "curvature", "intensity")


def features(case: Case, where: np.ndarray) -> np.ndarray:
    """`FEATURES` by the pixels of `where`, each from the pixel and its four neighbours."""
    width, *widths = _with_neighbours(case.upper - case.lower, where)
    value, up, down, left, right = _with_neighbours(case.reconstruction, where)
    edge = np.abs(down - up) + np.abs(right - left)
    curvature = np.abs(up + down + left + right - 4 * value)
    return np.array([width, sum(widths) / 4, edge, curvature, value])


def _with_neighbours(image: np.ndarray, where: np.ndarray) -> list[np.ndarray]:
    wide = np.concatenate([image[:, :, :1], image, image[:, :, -1:]], axis=2)
    tall = np.concatenate([image[:, :1], image, image[:, -1:]], axis=1)
    views = image, tall[:, :-2], tall[:, 2:], wide[:, :, :-2], wide[:, :, 2:]
    return [view[where] for view in views]


def _difficulty(table: np.ndarray, weights: tuple[float, ...]) -> np.ndarray:
    """Summed term by term: BLAS could round by batch size, and move a pixel to another group."""
    total = np.zeros(table.shape[1])
    for row, weight in zip(table, weights, strict=True):
        total += np.float64(weight) * row
    return total


def rule_from(settings: dict[str, Any]) -> GroupRule:
    if settings["kind"] == "one":
        return OneGroup()
    if settings["kind"] == "difficulty":
        weights = tuple(float(settings["weights"][name]) for name in FEATURES)
        return DifficultyGroups(weights, tuple(map(float, settings["thresholds"])))
    raise ValueError(f"unknown rule for groups '{settings['kind']}'")
