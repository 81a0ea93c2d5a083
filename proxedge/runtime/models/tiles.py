"""Cutting an image into the tiles that a fixed-size network takes, and joining the answers."""

import itertools
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.sparse import Sparse


@dataclass(frozen=True)
class Tiling:
    cut: Sparse
    """`[..., rows, columns] → [..., tiles, tile rows, tile columns]`, with zeros outside."""
    join: Sparse
    cover: int
    """How many tiles hold each pixel, in a tiling by grids."""


def _cutter(shape: Shape, tile: Shape, corners: list[tuple[int, ...]]) -> Sparse:
    rows, columns = (
        np.array(corners)[:, axis, None, None] + np.indices(tile)[axis] for axis in (0, 1)
    )
    inside = ((rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])).ravel()
    pixels = (rows * shape[1] + columns).ravel()[inside]
    entries = (np.ones(len(pixels), np.float32), (np.flatnonzero(inside), pixels))
    matrix = scipy.sparse.csr_array(entries, shape=(inside.size, shape[0] * shape[1]))
    return Sparse(matrix, shape, (len(corners), *tile))


def shifted_grids(shape: Shape, tile: Shape) -> Tiling:
    """Two whole grids, half a tile apart, and their plain average.

    Every pixel is covered equally often, so CᵀC = cover·I for the cut C. Then Cᵀf(Cx)/cover is the
    gradient of Σψ(Cx)/cover, which is convex and grows as ψ does: the whole is still a prox.
    Dividing by each pixel's own count would lose that.
    """
    shifts = [0] if shape[0] <= tile[0] and shape[1] <= tile[1] else [0, 1]
    corners = [
        corner
        for shift in shifts
        for corner in itertools.product(
            *(range(-shift * (t // 2), n, t) for n, t in zip(shape, tile, strict=True))
        )
    ]
    cut = _cutter(shape, tile, corners)
    join = (cut.matrix.T / len(shifts)).astype(np.float32)
    return Tiling(cut, Sparse(join, cut.target, shape), len(shifts))


def blended(shape: Shape, tile: Shape) -> Tiling:
    """Tiles that overlap by half or more, faded into each other so that no seam shows."""
    starts = [
        np.linspace(0, max(n - t, 0), 1 + max(0, -(-2 * (n - t) // t))).round().astype(int)
        for n, t in zip(shape, tile, strict=True)
    ]
    cut = _cutter(shape, tile, list(itertools.product(*starts)))
    fade = np.outer(*(np.sin(np.pi * (np.arange(t) + 0.5) / t) ** 2 for t in tile))
    weighted = cut.matrix.T * np.broadcast_to(fade, cut.target).reshape(1, -1)
    join = (weighted / weighted.sum(axis=1)[:, None]).astype(np.float32).tocsr()
    return Tiling(cut, Sparse(join, cut.target, shape), 1)
