"""Which of each subject's slices a calibration takes.

A subject's loss is a mean over its slices, so that of an even draw has the same expectation. So has
a tissue's, over the drawn slices that have it. Where none has, one more slice is drawn from those
that do, and counts for that tissue alone. Else subjects with little of a tissue would hardly count,
and it is in them that it is missed most.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np

from proxedge.calib import Case
from proxedge.calib.plan import Plan
from proxedge.calib.regions import tissue_masks
from proxedge.errors import ProxedgeError
from proxedge.runtime.protocol import Protocol
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.site.archive import Archive, Entry
from proxedge.workflows.site.scans import scan_of

USUAL_SLICES = 4


def chosen_slices(
    archive: Archive, slices: int | None, plan: Plan, protocol: Protocol, region: str | None
) -> Archive:
    """0 is all of them. So is the default where organs can be certified, which must be whole."""
    if slices is not None and slices < 0:
        raise ProxedgeError(f"slices is {slices}. Give how many of each subject, or 0 for all.")
    if protocol.joins_slices:
        if slices:
            raise ProxedgeError(
                "With this protocol a slice depends on its neighbours, so it is calibrated on "
                "whole volumes. Leave --slices out."
            )
        return archive
    archive = replace(archive, entries=[replace(x, sought=plan.tissues) for x in archive.entries])
    labelled = len({entry.subject for entry in archive.entries if entry.labelled})
    if slices == 0 or (slices is None and plan.organs and labelled > plan.least_for_organ):
        return archive
    few = with_few_slices(archive, slices or USUAL_SLICES, plan.seed)
    if not plan.tissues:
        return few
    whole, drawn = by_subject(archive.entries), by_subject(few.entries)
    more: list[Entry] = []
    for subject in progress(list(whole), "Finding tissues", "subjects"):
        more += _for_missed_tissues(whole[subject], drawn[subject], protocol, plan, region)
    return replace(few, entries=few.entries + more)


def with_few_slices(archive: Archive, count: int, seed: int) -> Archive:
    """So many of each subject's slices, drawn evenly at random from all its series."""
    entries = []
    for subject, own in by_subject(archive.entries).items():
        places = [(which, at) for which, entry in enumerate(own) for at in range(len(entry.slices))]
        drawn = sorted(places[at] for at in rng_for(seed, subject).permutation(len(places))[:count])
        for which, entry in enumerate(own):
            if kept := [at for of, at in drawn if of == which]:
                entries.append(_only(entry, kept))
    return replace(archive, entries=entries)


def tissues_in(truth: np.ndarray, labels: np.ndarray | None, region: str, plan: Plan) -> set[str]:
    masks = tissue_masks(Case(truth, truth, truth, labels=labels), region, None, plan.tissues)
    return {name for name, mask in masks.items() if mask.any()}


def by_subject(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    found = defaultdict(list)
    for entry in entries:
        if entry.only_tissue is None:
            found[entry.subject].append(entry)
    return found


def rng_for(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng([seed, int.from_bytes(hashlib.sha256(name.encode()).digest())])


def _only(entry: Entry, kept: Sequence[int]) -> Entry:
    truths = tuple(entry.truth_slices[at] for at in kept) if entry.truth else ()
    return replace(entry, slices=tuple(entry.slices[at] for at in kept), truth_slices=truths)


def _for_missed_tissues(
    whole: list[Entry], drawn: list[Entry], protocol: Protocol, plan: Plan, region: str | None
) -> Iterator[Entry]:
    def slices_of(entries: list[Entry]) -> Iterator[tuple[Entry, int, set[str]]]:
        """Each slice's tissues, as they will be on the protocol's grid."""
        for entry in entries:
            scan = scan_of(entry, protocol, plan.seed)
            images = zip(scan.truth or (), scan.labels or repeat(None), strict=False)
            for at, (truth, labels) in enumerate(images):
                marked = None if labels is None else labels[None]
                yield entry, at, tissues_in(truth[None], marked, where, plan)

    where = "all" if str(region).lower() == "all" else "body"
    missed = set(plan.tissues).difference(*(found for _, _, found in slices_of(drawn)))
    every = list(slices_of(whole)) if missed else []
    for tissue in sorted(missed):
        if having := [(entry, at) for entry, at, found in every if tissue in found]:
            entry, at = having[
                rng_for(plan.seed, f"{whole[0].subject} {tissue}").integers(len(having))
            ]
            yield replace(_only(entry, [at]), only_tissue=tissue)
