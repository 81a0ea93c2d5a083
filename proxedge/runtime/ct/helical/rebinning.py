"""From the views around a slice to the sinogram that a fan in its plane would have measured.

There are two steps. `in_plane` finds each view's fan in the slice's plane. `folded` then averages
all that measured each line: in any turn, from either side, and from any focal spot.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy.fft

from proxedge.runtime.ct.helical.helix import Gantry, Helix, Rays

Read: TypeAlias = Callable[[range], Sequence[np.ndarray]]
"""The line integrals, `[rows, columns]`, of each of a run of views."""
Variances: TypeAlias = Callable[[np.ndarray, range], np.ndarray]
"""Each ray's variance, given one raw reading for each column of these views."""

_FULL_WEIGHT = 0.4  # of the reach, from where a view's weight falls to 0
_MOST_DEPTHS = 17
_LOWEST_CYCLES = 1.0  # across the fan. Coarser detail shows no depth


@dataclass(frozen=True, eq=False)
class Sweep:
    """One focal spot's fans in a slice's plane, as the source passes it."""

    fans: np.ndarray
    """`[views, columns]`"""
    variances: np.ndarray
    weights: np.ndarray
    """Of each view, which counts for less the farther its source is from the plane."""
    first: float
    step: float
    """The first view's angle, and that from each to the next."""
    rays: Rays


@dataclass(frozen=True, eq=False)
class Measurement:
    """Weighted sums over all that measured some lines from one side."""

    weight: np.ndarray
    total: np.ndarray
    variance: np.ndarray
    """That of `total`."""

    @property
    def mean(self) -> np.ndarray:
        return self.total / np.maximum(self.weight, 1e-20)


def reach_mm(gantry: Gantry, feed_mm: float) -> float:
    """How far from a plane a source may be, for its view to be used.

    It is as far as the detector sees the plane at the axis. At a high pitch it is further, so that
    each line is seen from one side at least, and the outermost row then stands in.
    """
    fan = abs(gantry.rays().angles).max()
    return max(gantry.collimation_mm / 2, feed_mm * (0.29 + fan / (2 * np.pi)))


def layers_mm(gantry: Gantry, slice_mm: float) -> np.ndarray:
    """The heights of the equal layers that make a slice. A view sees only a thin one whole."""
    count = math.ceil(slice_mm / max(gantry.collimation_mm / 4, gantry.row_at_axis_mm) - 0.01)
    return (np.arange(max(count, 1)) - (max(count, 1) - 1) / 2) * slice_mm / max(count, 1)


def margin_mm(gantry: Gantry, feed_mm: float, slice_mm: float) -> float:
    """How far the source must go on, each way, from a slice's middle."""
    return reach_mm(gantry, feed_mm) + float(layers_mm(gantry, slice_mm)[-1])


class Rebinner:
    """Makes slices of one thickness."""

    def __init__(
        self,
        helix: Helix,
        gantry: Gantry,
        slice_mm: float,
        read: Read,
        variances: Variances,
    ) -> None:
        self._helix, self._gantry, self._read, self._variances = helix, gantry, read, variances
        self._layers_mm = layers_mm(gantry, slice_mm)
        self._layer_mm = max(slice_mm / len(self._layers_mm), gantry.row_at_axis_mm)
        self._reach_mm = reach_mm(gantry, helix.feed_mm)
        self._row_filter = _row_filter(gantry.rows, self._layer_mm / gantry.row_at_axis_mm)
        # Neighbouring layers share rows, so together they are as noisy as one thick one.
        widths = (max(mm / gantry.row_at_axis_mm, 1) for mm in (slice_mm, self._layer_mm))
        whole, layer = (_noise_kept(_row_filter(2 * int(x) + 5, x))[int(x) + 2] for x in widths)
        self._layers_noise = float(whole / layer)

    def sinogram(self, z_mm: float, angles_deg: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """The fan's `[views, columns]` at these angles, and each ray's variance."""
        layers = [folded(*self.both_sides(z_mm + z, angles_deg)) for z in self._layers_mm]
        sinogram, variances = np.array(layers, np.float32).mean(0)
        return sinogram, variances * self._layers_noise

    def both_sides(
        self, z_mm: float, angles_deg: Sequence[float]
    ) -> tuple[Measurement, Measurement]:
        """The fan's lines as measured along its own rays, and along the opposite ones."""
        rays, sweeps = self._gantry.rays(), list(self.sweeps(z_mm))
        normals = np.radians(angles_deg)[:, None] - rays.angles
        normals = np.pi - normals if self._helix.mirrored else normals
        return (
            measured(sweeps, normals, rays.offsets_mm),
            measured(sweeps, normals + np.pi, -rays.offsets_mm),
        )

    def sweeps(self, z_mm: float) -> Iterator[Sweep]:
        helix, spots = self._helix, self._helix.spots
        near = helix.within(z_mm, self._reach_mm)
        raw = self._read(near)
        for at, view in enumerate(near[: len(spots)]):
            views, (turn_deg, outward_mm, up_mm) = near[at :: len(spots)], spots[view % len(spots)]
            rays, below_mm = (
                self._gantry.rays(turn_deg, outward_mm),
                z_mm - helix.source_z_mm[views],
            )
            fans, variances = self._fans(raw[at :: len(spots)], views, rays, below_mm, up_mm)
            fading = (1 - abs(below_mm) / self._reach_mm) / (1 - _FULL_WEIGHT)
            weights = np.sin(np.pi / 2 * fading.clip(0, 1)) ** 2
            first = helix.angles[0] + view * helix.step
            yield Sweep(fans, variances, weights, first, len(spots) * helix.step, rays)

    def _fans(
        self,
        raw: Sequence[np.ndarray],
        views: range,
        rays: Rays,
        below_mm: np.ndarray,
        up_mm: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The source lies `below_mm` under the plane, and the focal spot `up_mm` above that."""
        gantry, shares = self._gantry, self._row_filter
        level = np.cos(np.arctan((gantry.heights_mm[:, None] - up_mm) / rays.lengths_mm))
        layers, level = np.empty((len(raw), *level.shape), np.float32), level.astype(np.float32)
        for view, own in zip(raw, layers, strict=True):
            own[...] = shares @ (view * level)
        rise = np.outer(below_mm - up_mm, rays.lengths_mm / rays.middles_mm / gantry.row_mm)
        rise, start = rise.astype(np.float32), float(gantry.centre_row + up_mm / gantry.row_mm)

        def rows_at(depth: float) -> np.ndarray:
            return np.clip(start + rise * np.float32(1 - depth), 0, gantry.rows - 1)

        depths, angle_a_column = self._depths(rays), np.ptp(rays.angles) / (gantry.columns - 1)
        columns_a_view = views.step * self._helix.step / angle_a_column
        fans = in_plane(lambda depth: _between(layers, rows_at(depth)), depths, columns_a_view)

        nearest = np.rint(rows_at(0)).astype(np.intp)
        columns = np.arange(gantry.columns)
        readings = np.array([view[rows, columns] for view, rows in zip(raw, nearest, strict=True)])
        return fans, self._variances(readings, views) * _noise_kept(shares)[nearest]

    def _depths(self, rays: Rays) -> np.ndarray:
        """So many that, from one to the next, rays meet the plane under a layer apart."""
        radius = min(abs(rays.offsets_mm).max() / self._gantry.source_to_axis_mm, 0.45)
        nearest, farthest = -radius / (1 - radius), radius / (1 + radius)
        step = max(self._layer_mm / self._reach_mm, (farthest - nearest) / (_MOST_DEPTHS - 1))
        step = min(step, farthest)
        return step * np.arange(round(nearest / step), round(farthest / step) + 1)


def _row_filter(rows: int, width: float) -> np.ndarray:
    """`[rows, rows]`: each row's share in a layer about each, which is so many rows thick."""
    overlaps = np.clip((width + 1) / 2 - abs(np.arange(rows) - np.arange(rows)[:, None]), 0, 1)
    return (overlaps / overlaps.sum(1, keepdims=True)).astype(np.float32)


def _noise_kept(shares: np.ndarray) -> np.ndarray:
    """The share of a row's variance that is left, on average, between each layer and the next."""
    following = np.concatenate([shares[1:], shares[-1:]])
    return (shares * (2 * shares + following)).sum(1) / 3


def in_plane(
    crossing: Callable[[float], np.ndarray], depths: np.ndarray, columns_a_view: float
) -> np.ndarray:
    """A sinogram `[views, columns]` in a plane, from sloping rays that cross it.

    A ray meets the plane at one point alone, and is right only for what lies there. A point that
    is L from the source, and τ beyond the ray's middle, has the depth u = τ/L. Its trace in the
    sinogram has the slope dγ/dt = u, so in the sinogram's spectrum it lies on the line k = −uω (the
    frequency-distance relation). So each wedge of the spectrum is taken from the rays that cross
    the plane at its own depth, which `crossing` gives. `depths` are evenly spaced, and include 0.
    `columns_a_view` is the angle between views over that between columns.
    """
    middle = crossing(0)
    views, columns = middle.shape
    shape = [scipy.fft.next_fast_len(side + side // 4, real=True) for side in middle.shape]
    k, omega = scipy.fft.fftfreq(shape[0])[:, None], scipy.fft.rfftfreq(shape[1])
    own = -k / columns_a_view * omega / (omega**2 + (_LOWEST_CYCLES / columns) ** 2)
    own = own.clip(depths[0], depths[-1]).astype(np.float32)
    change = np.zeros(own.shape, np.complex64)
    for depth in depths[depths != 0].tolist():
        share = np.maximum(1 - abs(own - depth) / float(depths[1] - depths[0]), 0)
        change += share * scipy.fft.rfft2(crossing(depth) - middle, shape)
    return middle + scipy.fft.irfft2(change, shape)[:views, :columns]


def _between(layers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`layers[views, rows, columns]` at the fractional `rows[views, columns]`."""
    views, count, columns = layers.shape
    lower = np.minimum(np.floor(rows), max(count - 2, 0))
    at = (lower.astype(np.intp) + count * np.arange(views)[:, None]) * columns + np.arange(columns)
    low = layers.take(at)
    return low + (rows - lower) * (layers.take(at + columns * (count > 1)) - low)


def measured(sweeps: Sequence[Sweep], normals: np.ndarray, offsets_mm: np.ndarray) -> Measurement:
    """The lines x cos θ + y sin θ = s, for θ = `normals[views, columns]` and s = `offsets_mm`.

    Splines keep the detail and the noise that linear interpolation would smooth away.
    """
    from scipy.ndimage import map_coordinates, spline_filter

    weight, total, variance = np.zeros((3, *normals.shape), np.float32)
    for sweep in sweeps:
        rays, views = sweep.rays, np.arange(len(sweep.fans))
        columns = np.interp(offsets_mm, rays.offsets_mm, np.arange(len(rays.angles)))
        # A line that passes the detector by counts only where nothing else measured it.
        missed = abs(offsets_mm - offsets_mm.clip(*rays.offsets_mm[[0, -1]]))
        trust = np.maximum(1 - missed / np.diff(rays.offsets_mm).min(), 1e-4)
        angles = normals + np.interp(offsets_mm, rays.offsets_mm, rays.angles)
        a_turn = 2 * np.pi / abs(sweep.step)
        earliest = (angles - sweep.first) / sweep.step % a_turn
        spline = spline_filter(sweep.fans, output=np.float32, mode="mirror")
        for turn in range(math.ceil(len(views) / a_turn)):
            at = earliest + turn * a_turn
            seen = np.nonzero(at <= views[-1])
            places = np.array([at[seen], columns[seen[1]]])
            own = np.interp(places[0], views, sweep.weights) * trust[seen[1]]
            weight[seen] += own
            total[seen] += own * map_coordinates(spline, places, mode="mirror", prefilter=False)
            variance[seen] += own**2 * sweep.variances[*np.rint(places).astype(np.intp)]
    return Measurement(weight, total, variance)


def folded(own: Measurement, opposite: Measurement) -> tuple[np.ndarray, np.ndarray]:
    """A whole turn's sinogram, and its variances.

    A turn has each line twice, and the mean of the two is the weighted mean of all that measured
    it. Each takes as little from the opposite side as that allows, since a detector that is offset
    by a quarter of a cell has other rays there. The two may share noise, so each is given twice the
    variance of their mean: two independent rays of that variance would tell as much.
    """
    weight = np.maximum(own.weight + opposite.weight, 1e-15)
    share = np.minimum(2 * own.weight / weight, 1)
    sinogram = share * own.mean + (1 - share) * opposite.mean
    return sinogram, 2 * (own.variance + opposite.variance) / weight**2
