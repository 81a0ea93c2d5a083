"""Whether a series is known to lack slices. No answer quotes a tag that could name a patient."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from proxedge.files.dicom.series import Series
from proxedge.files.dicom.stacks import gaps
from proxedge.workflows.serving.instances import Instance

_WIDER = 1.5


@dataclass(frozen=True)
class Offered:
    name: str
    number: int | None
    was_refused: bool


def lack_on_record(offered: Sequence[Offered], held: Container[str], is_broken: bool) -> str:
    """What the ledger knows to be missing, if anything."""
    missing = [each for each in offered if each.name not in held]
    if refused := sum(each.was_refused for each in missing):
        return f"{refused} of its objects were refused, and are still missing"
    if missing:
        return f"{len(missing)} of the {len(offered)} objects that were sent are missing"
    return "a transfer of it broke off or lost an object, so slices may be missing" * is_broken


def is_made_good(last: str, brought: Sequence[str], numbers: Mapping[str, int | None]) -> bool:
    """Whether a transfer that ended well shows that the sender got past a break at `last`.

    A break inside the series hides nothing, since a gap would show. One at an end may hide any
    number of slices. `numbers` has each object's instance number, in the order of their arrival.

    >>> numbers = {"a": 1, "b": 2, "c": 3}
    >>> is_made_good("b", ["c"], numbers), is_made_good("c", ["a", "b"], numbers)
    (True, False)
    """
    if last in brought or (number := numbers.get(last)) is None:
        return True
    known = [each for each in numbers.values() if each is not None]
    if min(known) < number < max(known) or min(known) == max(known):
        return True
    was_first = last == next(iter(numbers))
    return was_first and numbers.get(brought[0]) in (number - 1, number + 1)


def lack_in_headers(volumes: Sequence[Series], instances: Sequence[Instance]) -> str:
    """What one series' own tags show to be missing, if anything."""
    held = max(len(set(instances)), sum(len(volume.frames) for volume in volumes))
    if held < (stated := max(each.stated_count for each in instances)):
        return f"it has {held} of the {stated} images that it states, and the rest are missing"
    for volume in volumes:
        if len(volume.files) > 1 and (found := gaps(volume.frames)):
            return f"it has a gap between {found[0]}, where slices are missing"
    numbers = sorted({each.number for each in instances if each.number is not None})
    jumps = [pair for pair in pairwise(numbers) if pair[1] - pair[0] > 1]
    if jumps and not _leaves_no_room(volumes, instances[0].slice_mm):
        return "it has a gap between instances {} and {}, which are missing".format(*jumps[0])
    return ""


def _leaves_no_room(volumes: Sequence[Series], slice_mm: float) -> bool:
    """Whether numbers skip though no slice could lie between, as where a maker counts in tens."""
    if len(volumes) != 1 or len(frames := volumes[0].frames) < 2 or frames[0].corner is None:
        return False
    jumps = np.diff([frame.number for frame in frames])
    steps = np.linalg.norm(np.diff(np.array([frame.corner for frame in frames]), axis=0), axis=1)
    usual = steps[np.abs(jumps) == 1].max(initial=0) or slice_mm
    is_in_order = (jumps > 0).all() or (jumps < 0).all()
    return bool(is_in_order and (steps[np.abs(jumps) > 1] <= _WIDER * usual).all())
