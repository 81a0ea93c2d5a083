"""A volume's line integrals along a helix's rays, for simulation. No step is the rebinning's."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from proxedge.runtime.ct.helical.helix import Gantry

_MOST_PIECES = 32


@dataclass(frozen=True)
class Volume:
    """Attenuation per mm, centred on the axis. Past its ends, its last slices go on."""

    slice_at: Callable[[int], np.ndarray]
    slices: int
    pixel_mm: float
    slice_mm: float
    centre_mm: float

    def place(self, z_mm: np.ndarray) -> np.ndarray:
        """In slices from its lower face."""
        return (z_mm - self.centre_mm) / self.slice_mm + self.slices / 2


def project(volume: Volume, gantry: Gantry, angles: np.ndarray, z_mm: np.ndarray) -> np.ndarray:
    """`[views, rows, columns]` for a source at these angles and heights.

    All of a column's rays lie over one line in the plane, which is cut into pieces so short that
    no ray rises by more than a row along one. Each piece is integrated in every slice at once
    (Joseph, 1982), and a ray takes from it the mean over the heights that its row covers there.
    """
    rays, size = gantry.rays(), volume.slice_at(0).shape
    edges = (np.arange(gantry.rows + 1) - 0.5 - gantry.centre_row) * gantry.row_mm
    slopes = edges[:, None] / rays.lengths_mm
    steepest, radius = abs(slopes).max(), volume.pixel_mm * math.hypot(*size) / 2
    rise_mm = steepest * (gantry.source_to_axis_mm + radius)
    pieces = min(math.ceil(steepest * 2 * radius / gantry.row_at_axis_mm) + 3, _MOST_PIECES)
    stretch = np.hypot(1, (slopes[1:] + slopes[:-1]) / 2)
    side = pieces * math.ceil(max(size) / pieces)

    views = np.empty((len(angles), gantry.rows, gantry.columns), np.float32)
    for some in np.array_split(np.arange(len(angles)), math.ceil(np.ptp(z_mm) / rise_mm + 1e-9)):
        if not len(some):
            continue
        low, high = volume.place(np.array([z_mm[some].min() - rise_mm, z_mm[some].max() + rise_mm]))
        first = math.floor(low)
        sums = _running_sums(volume, range(first, math.ceil(high) + 1))
        for view in some:
            matrix, depths = _pieces(angles[view], gantry, size, volume.pixel_mm, side, pieces)
            below = (matrix @ sums).reshape(gantry.columns, pieces, -1)
            distances = np.maximum(rays.middles_mm[:, None] + depths, volume.pixel_mm)
            places = volume.place(z_mm[view] + slopes[..., None] * distances) - first
            views[view] = _means(below, places).sum(-1) * stretch
    return views


def _running_sums(volume: Volume, slices: range) -> np.ndarray:
    """`[pixels, slices + 1]`, with a border of air."""
    held = [np.pad(volume.slice_at(at), 1) for at in np.clip(slices, 0, volume.slices - 1).tolist()]
    sums = np.stack([np.zeros_like(held[0]), *held], -1)
    return sums.cumsum(-1, out=sums).reshape(-1, len(held) + 1)


def _means(below: np.ndarray, places: np.ndarray) -> np.ndarray:
    """From each edge of `places[edges, ...]` to the next, given running sums `[..., slices]`."""
    lower = np.clip(places.astype(np.intp), 0, below.shape[-1] - 2)
    at = lower + below.shape[-1] * np.arange(lower[0].size).reshape(lower.shape[1:])
    low = below.take(at)
    return np.diff(low + (places - lower) * (below.take(at + 1) - low), axis=0) / np.diff(
        places, axis=0
    )


def _pieces(
    angle: float, gantry: Gantry, size: tuple[int, ...], pixel_mm: float, side: int, pieces: int
) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """The integrals along each column's pieces, and how far past the line's middle each lies.

    A line takes `side` steps of a pixel, along the axis that it is nearer to. They fall by turns
    a quarter of a cell to its left and to its right, for the cell's width.
    """
    rays, (rows, columns) = gantry.rays(), size
    cos, sin = np.cos(angle - rays.angles)[:, None], np.sin(angle - rays.angles)[:, None]
    is_upright = abs(cos) >= abs(sin)
    along, across = np.where(is_upright, cos, -sin), np.where(is_upright, -sin, cos)
    count, width = np.where(is_upright, rows, columns), np.where(is_upright, columns, rows)
    offsets, quarter = rays.offsets_mm[:, None] / pixel_mm, np.gradient(rays.offsets_mm) / 4

    def single(values: np.ndarray) -> np.ndarray:
        return values.astype(np.float32)

    # In pixels from the middle, a step at v down the rows or along the columns lies at w across.
    steps = np.arange(side, dtype=np.int32)
    v = single(steps) - single((count - 1) / 2)
    aside = single(quarter[:, None] / pixel_mm) * single(1 - 2 * (steps % 2))
    w = (single(offsets) + aside - v * single(across)) / single(along) + single((width + 1) / 2)
    w = np.clip(w, 0, single(width + 1 - 1e-3))
    lower = w.astype(np.int32)
    strides = np.where(is_upright, [columns + 2, 1], [1, columns + 2]).astype(np.int32)
    indices = np.empty((*w.shape, 2), np.int32)
    indices[..., 0] = np.minimum(steps + 1, (count + 1).astype(np.int32)) * strides[:, :1]
    indices[..., 0] += lower * strides[:, 1:]
    indices[..., 1] = indices[..., 0] + strides[:, 1:]
    weights, length = np.empty(indices.shape, np.float32), single(pixel_mm / abs(along))
    weights[..., 1] = (w - single(lower)) * length
    weights[..., 0] = length - weights[..., 1]
    starts = np.arange(gantry.columns * pieces + 1, dtype=np.int32) * (2 * side // pieces)
    shape = (gantry.columns * pieces, (rows + 2) * (columns + 2))
    matrix = scipy.sparse.csr_array((weights.ravel(), indices.ravel(), starts), shape=shape)

    v = (np.arange(pieces) + 0.5) * side / pieces - count / 2
    w = (offsets - v * across) / along
    x, y = np.where(is_upright, w, v), -np.where(is_upright, v, w)
    return matrix, pixel_mm * (y * cos - x * sin)
