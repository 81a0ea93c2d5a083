"""A long stack as overlapping slabs, for a prior that acts across slices."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.scheduling import on_threads
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.linear.primitives import Diagonal, Linear
from proxedge.runtime.problem import Noise, Problem, own_starts
from proxedge.runtime.scan import Block, Scan
from proxedge.runtime.units import Scale
from proxedge.runtime.volume_limits import MOST_BYTES, bytes_needed, excess

KEPT = 32
MARGIN = 6
"""So many more slices on each side are solved for, and dropped, so that slabs meet with no seam."""
FEWEST = 4


def slabs(blocks: Iterable[Block]) -> Iterator[Block]:
    """Slices' blocks as slabs. No more than one slab's are held at a time."""
    remaining, first = iter(blocks), 0
    window = list(islice(remaining, KEPT + MARGIN + 1))
    if len(window) < FEWEST:
        raise ProxedgeError(
            f"planes = 3 needs at least {FEWEST} adjacent slices, and the scan has {len(window)}. "
            "Leave planes out."
        )
    while window[-1].slices.stop > first + KEPT + MARGIN:
        yield _slab(range(first, first + KEPT), window[:-1])
        window, first = [*window[-2 * MARGIN - 1 :], *islice(remaining, KEPT)], first + KEPT
    yield _slab(range(first, window[-1].slices.stop), window)


def _slab(kept: range, blocks: Sequence[Block]) -> Block:
    names, starts = blocks[0].references, [one.start for one in blocks if one.start is not None]
    return Block(
        kept,
        np.stack([one.data for one in blocks]),
        {name: np.stack([one.references[name] for one in blocks]) for name in names},
        np.stack(starts) if starts else None,
        margin=kept.start - blocks[0].slices.start,
    )


@dataclass(frozen=True, eq=False)
class Slabs(Geometry):
    """Adjacent slices, each with its own data, as one volume.

    A slab has one noise level: its slices' lower quartile. Noisier slices get less weight.
    """

    single: Geometry
    threads: int

    @classmethod
    def of(cls, single: Geometry, threads: int, runs: int) -> "Slabs":
        geometry = cls(single.scanner, single.grid, single.tuning, single, threads)
        shape = geometry.operator.image_shape
        if (needed := bytes_needed(math.prod(shape), math.prod(shape), runs)) > MOST_BYTES:
            raise ProxedgeError(
                f"A slab of {shape[0]} slices of {shape[-2]} x {shape[-1]} {excess(needed)}. Leave "
                "planes out, or use a smaller size or fewer samples."
            )
        return geometry

    def new_operator(self) -> Operator:
        return _Stacked(self.single.operator, np.ones(KEPT + 2 * MARGIN, np.float32), flat=True)

    def operator_for(self, **inputs: Array) -> Operator:
        weights = inputs.pop("slice_weights")
        return _Stacked(self.single.operator_for(**inputs), weights, flat=not inputs)

    @property
    def input_size(self) -> int:
        return (KEPT + 2 * MARGIN) * self.single.input_size

    def problem(self, data: np.ndarray, **references: np.ndarray) -> Problem:
        def part(at: int) -> Problem:
            return self.single.problem(data[at], **{name: x[at] for name, x in references.items()})

        parts = on_threads(part, range(len(data)), self.threads)
        levels = np.array([one.noise.level for one in parts])
        level = float(np.quantile(levels, 0.25))
        shares = np.divide(
            level, levels, out=np.ones_like(levels), where=(levels > level) & (level > 0)
        )

        def coloured(white: np.ndarray) -> np.ndarray:
            each = zip(parts, white, shares.tolist(), strict=True)
            return np.stack([one.noise.coloured(own) / share for one, own, share in each])

        inputs = {name: np.stack([one.inputs[name] for one in parts]) for name in parts[0].inputs}
        ceilings = [one.ceiling for one in parts if one.ceiling is not None]
        return Problem(
            self,
            np.stack([one.inside for one in parts]),
            Noise(level, level, colouring=coloured),
            inputs | {"slice_weights": np.square(shares, dtype=np.float32)},
            np.stack(ceilings) if ceilings else None,
            np.stack([one.gain for one in parts]) if np.ndim(parts[0].gain) else 1.0,
            start=own_starts(parts),
            parts=tuple(parts),
        )

    def to_image(self, unknowns: np.ndarray) -> np.ndarray:
        return self.single.to_image(unknowns)

    def to_unknowns(self, images: np.ndarray) -> np.ndarray:
        return self.single.to_unknowns(images)

    @property
    def scale(self) -> Scale:
        return self.single.scale

    def simulated(self, scan: Scan) -> Scan:
        return self.single.simulated(scan)


class _Stacked(Operator):
    """If its slices share one operator, that takes them as a `flat` batch."""

    def __init__(self, each: Operator, weights: Array, *, flat: bool) -> None:
        self._each, self._weights, self._flat = each, weights, flat
        self.image_shape = (weights.shape[-1], *each.image_shape)
        self.data_shape = (weights.shape[-1], *each.data_shape)
        self._matrix, self.traceable, self.norm = each.forward, each.traceable, each.norm
        self.weight = self._by_slice(each.data_shape) @ each.weight

    def _by_slice(self, shape: Shape) -> Linear:
        return Diagonal(self._weights.reshape(*self._weights.shape, *[1] * len(shape)))

    def _normal(self) -> Linear:
        return self._by_slice(self._each.image_shape) @ self._each.gram

    def _direct(self, data: np.ndarray) -> np.ndarray:
        if not self._flat:
            return self._each.direct(data)
        images = self._each.direct(data.reshape(-1, *self._each.data_shape))
        return images.reshape(len(data), *self.image_shape)
