"""The pixels in which misses are counted, read a few slices at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from proxedge.calib.cases import Case
from proxedge.calib.regions import part_masks, slice_counts
from proxedge.calib.risk.subjects import Subject
from proxedge.calib.rules.rule import Rule, View


@dataclass(frozen=True, eq=False)
class Piece:
    """The pixels of a few slices that lie in any part. The region is the first part."""

    view: View
    truth: np.ndarray
    slices: np.ndarray
    """Each pixel's slice."""
    inside: np.ndarray
    """`[parts, pixels]`"""
    counts: np.ndarray
    """`[parts, slices]`: how many pixels each has."""

    def weights(self, part: int, at: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each slice that has the part weighs 1."""
        return (1 / np.maximum(self.counts[part], 1))[self.slices[at]] * self.inside[part, at]


@dataclass(frozen=True)
class Source:
    """Cases, and where in them misses are counted."""

    cases: Sequence[Case]
    region: str
    units: str | None
    threads: int = 1
    """How many subjects may be read and worked on at once. It changes no result."""

    def pieces(self, subject: Subject, rule: Rule, tissues: Sequence[str]) -> Iterator[Piece]:
        for case in subject.read(self.cases):
            masks = list(part_masks(case, self.region, self.units, tissues).values())
            anywhere = reduce(np.logical_or, masks)
            at = slice(None) if anywhere.all() else np.flatnonzero(anywhere)
            yield Piece(
                rule.view(case, at),
                case.known_truth.ravel()[at],
                np.repeat(np.arange(len(anywhere)), slice_counts(anywhere)),
                np.stack([mask.ravel()[at] for mask in masks]),
                np.stack([slice_counts(mask) for mask in masks]),
            )
