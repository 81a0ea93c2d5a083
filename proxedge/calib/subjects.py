"""From cases to subjects, in an order that owes nothing to their names or their losses."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from proxedge.calib.cases import Case
from proxedge.calib.regions import counted_slices


@dataclass(frozen=True)
class Subject:
    """Where a subject's cases are. Their arrays are not held, so a sequence can load on demand."""

    indices: tuple[int, ...]
    slices: int
    """How many slices have a pixel in the region."""
    digests: frozenset[int]
    """A 64-bit hash of each true slice that is not blank, by which a subject is known again."""

    def read(self, cases: Sequence[Case]) -> Iterator[Case]:
        return (cases[index] for index in self.indices)


def shuffled_subjects(cases: Sequence[Case], region: str, seed: int) -> list[Subject]:
    """The subjects that have a pixel in the region, sorted by a hash of their data, then shuffled.

    Sorting removes the order in which the cases came. The shuffle makes the split and the order
    that WSR sees random even where subjects tie.
    """
    found = defaultdict(list)
    for index, case in enumerate(cases):
        truth = case.known_truth
        if slices := int(np.count_nonzero(counted_slices(case, region))):
            varied = truth.min(axis=(1, 2)) < truth.max(axis=(1, 2))
            digests = [_digest(truth[at]) for at in np.flatnonzero(varied)]
            content = digests, zlib.crc32(case.upper.data, zlib.crc32(case.lower.data))
            name = index if case.subject is None else str(case.subject)
            found[name].append((content, index, slices))
    ordered = sorted(map(sorted, found.values()), key=lambda parts: [part[0] for part in parts])
    subjects = [
        Subject(
            indices=tuple(index for _, index, _ in parts),
            slices=sum(slices for _, _, slices in parts),
            digests=frozenset(digest for content, _, _ in parts for digest in content[0]),
        )
        for parts in ordered
    ]
    return [subjects[at] for at in np.random.default_rng(seed).permutation(len(subjects))]


def _digest(pixels: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(pixels.data).digest()[:8])
