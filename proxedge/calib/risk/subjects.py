"""From cases to subjects, in an order that owes nothing to their names or their losses."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from proxedge.calib.cases import FROM_THE_SCAN, Case, by_slice
from proxedge.calib.measures.organs import labels_in
from proxedge.calib.novelty import slice_summaries
from proxedge.calib.regions import REGION, counted_only, rough_region, tissue_masks
from proxedge.calib.risk.copies import refuse_near_copies, sketches
from proxedge.calib.threads import in_order
from proxedge.errors import ProxedgeError

_LEAST_VALUES = 8


@dataclass(frozen=True, eq=False)
class Subject:
    """Where a subject's cases are. Their arrays are not held, so a sequence can load on demand."""

    place: int
    """Its place in the shuffled order."""
    indices: tuple[int, ...]
    parts: frozenset[str]
    """Which of the region and the tissues asked for it has."""
    digests: frozenset[int]
    summaries: np.ndarray
    """A row for each slice that has a pixel in the region."""
    lacks: frozenset[str]
    """The optional arrays that any of its cases is without."""
    labels: frozenset[int]
    with_lesions: tuple[int, ...]
    """Its other cases, into which lesions were put."""

    @property
    def slices(self) -> int:
        return len(self.summaries)

    def read(self, cases: Sequence[Case]) -> Iterator[Case]:
        return (piece for index in self.indices for piece in cases[index].pieces())


@dataclass(frozen=True, order=True)
class _Found:
    content: tuple[list[int], int]
    index: int
    name: str = field(compare=False)
    parts: frozenset[str] = field(compare=False)
    summaries: np.ndarray = field(compare=False)
    lacks: frozenset[str] = field(compare=False)
    sketches: np.ndarray = field(compare=False)
    labels: frozenset[int] = field(compare=False)
    has_lesions: bool = field(compare=False)


def slice_digests(slices: Iterable[np.ndarray]) -> list[int]:
    """A 64-bit hash of each slice, by which a subject is known again under another name.

    Slices of a few grey levels, such as blank ones, are left out: anyone might share those.
    """
    digests = []
    for one in slices:
        pixels = np.ascontiguousarray(one, np.float32).ravel()
        if any(len(np.unique(pixels[::step])) >= _LEAST_VALUES for step in (61, 1)):
            digests.append(int.from_bytes(hashlib.sha256(pixels.data).digest()[:8]))
    return digests


def shuffled_subjects(
    cases: Sequence[Case], region: str, seed: int, tissues: Sequence[str] = (), threads: int = 1
) -> list[Subject]:
    """The subjects that have a pixel that counts, sorted by a hash of their data, then shuffled.

    Sorting removes the order in which the cases came. The shuffle makes the split and the order
    that WSR sees random even where subjects tie.
    """
    found, with_lesions = defaultdict(list), defaultdict(list)
    owners: dict[int, str] = {}
    surveys = in_order(lambda at: _survey(cases, at, region, tissues), range(len(cases)), threads)
    with closing(surveys):
        for entry in (entry for entry in surveys if entry.parts):
            if entry.has_lesions:
                with_lesions[entry.name].append(entry)
                continue
            found[entry.name].append(entry)
            for digest in entry.content[0]:
                refuse_twins(owners.setdefault(digest, entry.name), entry.name)
    refuse_near_copies((name, each.sketches) for name, own in found.items() for each in own)
    ordered = sorted(map(sorted, found.values()), key=lambda own: [each.content for each in own])
    shuffled = (ordered[at] for at in np.random.default_rng(seed).permutation(len(ordered)))
    return [
        Subject(
            place=place,
            indices=tuple(each.index for each in own),
            parts=frozenset(part for each in own for part in each.parts),
            digests=frozenset(digest for each in own for digest in each.content[0]),
            summaries=np.concatenate([each.summaries for each in own]),
            lacks=frozenset(name for each in own for name in each.lacks),
            labels=frozenset(label for each in own for label in each.labels),
            with_lesions=tuple(each.index for each in sorted(with_lesions[own[0].name])),
        )
        for place, own in enumerate(shuffled)
    ]


def refuse_twins(first: str, second: str) -> None:
    """Refuse two subjects that have a slice in common."""
    if first != second:
        raise ProxedgeError(
            f"{first} and {second} share a slice, pixel for pixel, so they are one subject under "
            "two names. Remove one, or give both the same subject."
        )


def _survey(cases: Sequence[Case], index: int, region: str, tissues: Sequence[str]) -> _Found:
    case = cases[index]
    parts: set[str] = set()
    digests, summaries = [], []
    for piece in case.pieces():
        masks = {REGION: rough_region(piece, region), **tissue_masks(piece, region, None, tissues)}
        masks = counted_only(piece, masks)
        parts.update(name for name, mask in masks.items() if mask.any())
        counted = by_slice(masks[REGION]).any(axis=1)
        digests += slice_digests(piece.known_truth[at] for at in np.flatnonzero(counted))
        summaries.append(slice_summaries(piece, masks[REGION]))
    checksum = 0  # it orders the cases whose digests tie
    for array in (case.lower, case.upper, case.known_truth):
        checksum = zlib.crc32(array.data, checksum)
    name = f"case {index}" if case.subject is None else f"'{case.subject}'"
    rows, sketched = np.concatenate(summaries), sketches(case.known_truth, len(cases))
    lacks = frozenset(key for key in FROM_THE_SCAN if getattr(case, key) is None)
    contents = frozenset(labels_in(case)), case.lesions is not None
    return _Found(
        (digests, checksum), index, name, frozenset(parts), rows, lacks, sketched, *contents
    )
