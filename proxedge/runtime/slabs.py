"""A long stack as overlapping slabs, for a prior that acts across slices."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from proxedge.errors import ProxedgeError
from proxedge.runtime.scan import Block
from proxedge.runtime.volume_limits import MOST_BYTES, bytes_needed, excess

KEPT = 32
MARGIN = 6
"""So many more slices on each side are solved for, and dropped, so that slabs meet with no seam."""
FEWEST = 4


@dataclass(frozen=True)
class Slab:
    slices: range
    """Those that are kept."""
    blocks: tuple[Block, ...]


def slabs(blocks: Iterable[Block]) -> Iterator[Slab]:
    """No more than one slab's blocks are held at a time."""
    remaining, first = iter(blocks), 0
    window = list(islice(remaining, KEPT + MARGIN + 1))
    if len(window) < FEWEST:
        raise ProxedgeError(
            f"planes = 3 needs at least {FEWEST} adjacent slices, and the scan has {len(window)}. "
            "Leave planes out."
        )
    while window[-1].slices.stop > first + KEPT + MARGIN:
        yield Slab(range(first, first + KEPT), tuple(window[:-1]))
        window, first = [*window[-2 * MARGIN - 1 :], *islice(remaining, KEPT)], first + KEPT
    yield Slab(range(first, window[-1].slices.stop), tuple(window))


def check_slab_size(shape: tuple[int, ...], runs: int) -> None:
    if (needed := bytes_needed(math.prod(shape), math.prod(shape), runs)) > MOST_BYTES:
        raise ProxedgeError(
            f"A slab of {shape[0]} slices of {shape[-2]} x {shape[-1]} {excess(needed)}. Leave "
            "planes out, or use a smaller size or fewer samples."
        )
