"""Filtered back-projection for a cone beam (Feldkamp, Davis and Kress, 1984).

Each filtered view is first read at every slice's height, for a ladder of magnifications. A pixel's
whole column along z is then a bilinear mix of four such readings, so that back-projection is one
sparse product. Beyond the first and last rows, the object is taken to go on as it is there.

Slices share nothing but the ladder, and views nothing but their sum. So a volume is made slab by
slab, each from its own rows, with a chunk of views in memory at a time.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy.fft
from scipy.sparse import csr_array

from proxedge.calib.threads import in_order
from proxedge.runtime.ct.projectors.cone_rays import transposed
from proxedge.runtime.ct.projectors.orbit import Orbit, Panel, Voxels
from proxedge.runtime.ct.projectors.ramp import Filter, ramp, ray_shares, window
from proxedge.runtime.stack import Stack

_SLAB_SLICES, _LEAST_VOXELS, _MOST_VOXELS = 32, 2**21, 2**26
_HELD_RAYS = 2**23
_CHUNK_VALUES, _MOST_CHUNK_VALUES = 2**23, 2**26  # of readings. The latter is for many threads.
_BAND_PIXELS = 2**12


@dataclass(frozen=True)
class Slab:
    """Some slices of a volume, and where they lie on the detector."""

    orbit: Orbit
    voxels: Voxels
    slices: range

    @classmethod
    def all_of(cls, orbit: Orbit, voxels: Voxels) -> list["Slab"]:
        count, size = voxels.sides[0], _slab_height(math.prod(voxels.sides[1:]))
        return [cls(orbit, voxels, range(count)[at : at + size]) for at in range(0, count, size)]

    @cached_property
    def zooms(self) -> np.ndarray:
        """From one rung of the ladder to the next, no slice of the volume moves by over a row."""
        orbit, voxels = self.orbit, self.voxels
        most, least = orbit.source_to_axis_mm / orbit.depths(voxels.corner_mm)
        highest = np.abs(voxels.heights[[0, -1]] - orbit.rise_range).max()
        return np.linspace(
            least, most, max(math.ceil((most - least) * highest / orbit.pitch_mm), 1) + 1
        )

    @property
    def width(self) -> float:
        """A slice's height in rows, or else one row."""
        return max(self.voxels.slice_mm / self.orbit.pitch_mm, 1)

    def offsets(self, rise_mm: float) -> np.ndarray:
        """How many rows from the central one each (magnification, z) is read."""
        heights = self.voxels.heights[self.slices.start : self.slices.stop]
        return self.zooms[:, None] / self.orbit.pitch_mm * (heights - rise_mm)

    @cached_property
    def upright(self) -> Panel:
        """The rows that it needs, of the detector without its tilt."""
        whole = self.orbit.panel.upright
        places = whole.centre_row + np.array([self.offsets(mm) for mm in self.orbit.rise_range])
        return whole.only(_around(places, math.ceil(self.width), whole.rows))

    @cached_property
    def rows(self) -> range:
        """Those of the detector itself."""
        panel, upright = self.orbit.panel, self.upright
        corners = np.array([[0], [upright.rows - 1]]), np.array([0, upright.columns - 1])
        places, _ = panel.places(*upright.offsets(*corners))
        if panel.tilt_deg:
            return _around(places, 3, panel.rows)
        return range(round(places.min()), round(places.max()) + 1)


def _slab_height(pixels: int) -> int:
    """Each slab builds its tables anew, so a taller one is faster, and takes more memory."""
    return max(min(max(_SLAB_SLICES, _LEAST_VOXELS // pixels), _MOST_VOXELS // pixels), 1)


def _around(places: np.ndarray, reach: int, count: int) -> range:
    """The rows within reach of these places, or else the nearest."""
    first, last = np.floor([places.min() + 1 - reach, places.max() + reach]).clip(0, count - 1)
    return range(int(first), int(last) + 1)


class Fdk:
    def __init__(self, slab: Slab, gain: float, filter: Filter) -> None:
        orbit, voxels, panel = slab.orbit, slab.voxels, slab.orbit.panel.only(slab.rows)
        self.slab, self.orbit, self.voxels = slab, orbit, voxels
        self.angles, self.upright, self.zooms = (
            np.radians(orbit.angles_deg),
            slab.upright,
            slab.zooms,
        )
        self.straightened = self.upright.read_from(panel) if panel.tilt_deg else None
        v, u = (orbit.cell * offsets for offsets in self.upright.cells)
        self.cosines = (1 / np.sqrt(1 + u**2 + v**2)).astype(np.float32)
        shares = ray_shares(self.angles, np.arctan(u[0]), self.upright.axis)
        self.shares = (shares / (orbit.pitch_mm * gain)).astype(np.float32)

        # Filtered views go on past the detector's ends, out to the image's corners.
        reach = math.tan(math.asin(voxels.corner_mm / orbit.source_to_axis_mm)) / orbit.cell
        axis = self.upright.axis
        self.columns = np.arange(math.floor(axis - reach), math.ceil(axis + reach) + 2)
        longest = reach + max(axis, self.upright.columns - axis)
        self.period = scipy.fft.next_fast_len(2 * math.ceil(longest) + 4, real=True)
        frequency = scipy.fft.rfftfreq(self.period) * max(voxels.pixel_mm / orbit.pitch_mm, 1)
        taper = window(filter, frequency) * (frequency <= 0.5)
        self.response = (ramp(self.period) * taper).astype(np.float32)
        self.from_rows = self._from_rows(0)

    def _from_rows(self, rise_mm: float) -> csr_array:
        """From the rows to (magnification, z), widened to a slice's height."""
        rows, width = self.upright.rows, self.slab.width
        places = self.upright.centre_row + self.slab.offsets(rise_mm)[..., None]
        reach = math.ceil(width)
        taps = np.floor(places).astype(np.int32) + np.arange(1 - reach, reach + 1, dtype=np.int32)
        weights = np.clip((width + 1) / 2 - np.abs(taps - places), 0, 1)
        weights /= weights.sum(2, keepdims=True)
        starts = np.arange(0, taps.size + 1, 2 * reach, dtype=np.int32)
        entries = (weights.ravel().astype(np.float32), taps.clip(0, rows - 1).ravel(), starts)
        table = csr_array(entries, shape=(len(starts) - 1, rows))
        table.eliminate_zeros()
        return table

    def __call__(self, data: Stack, volume: np.ndarray, worked: Callable[[float], object]) -> None:
        """Write the image of the slab's `data[rows, views, columns]` into `volume`.

        `worked` is told, now and then, what share of all the work was done since the last time.
        """
        (slices, rows, columns), threads = volume.shape, scipy.fft.get_workers()
        ladder = (len(self.zooms), len(self.columns), slices)
        size = max(_CHUNK_VALUES // math.prod(ladder), 1)
        size = max(size, min(threads, _MOST_CHUNK_VALUES // math.prod(ladder)))
        step = max(_BAND_PIXELS // columns, 1)
        bands = [slice(first, first + step) for first in range(0, rows, step)]
        total = np.zeros((rows, columns, slices), np.float32)
        readings = np.empty((min(size, len(self.angles)), *ladder), np.float32)

        def read(views: range, pictures: np.ndarray, at: int) -> None:
            view, rises = views[at], self.orbit.rises_mm
            from_rows = self._from_rows(rises[view]) if rises else self.from_rows
            values = from_rows @ self._filtered(pictures[:, at], view)
            readings[at] = values.reshape(ladder[0], slices, -1).swapaxes(1, 2)

        def add(views: range, band: slice) -> None:
            part = self._mixing(views, band) @ readings[: len(views)].reshape(-1, slices)
            total[band] += part.reshape(-1, columns, slices)

        for views, pictures in _chunks(data, size):
            list(in_order(partial(read, views, pictures), range(len(views)), threads))
            list(in_order(partial(add, views), bands, threads))
            worked(len(views) / len(self.angles))
        transposed(total.reshape(-1, slices), volume.reshape(slices, -1))

    def _filtered(self, picture: np.ndarray, view: int) -> np.ndarray:
        picture = self.straightened(picture) if self.straightened else picture
        spectrum = scipy.fft.rfft(picture * self.cosines * self.shares[view], self.period)
        return scipy.fft.irfft(spectrum * self.response, self.period).take(
            self.columns, 1, mode="wrap"
        )

    def _mixing(self, views: range, band: slice) -> csr_array:
        """From (view, magnification, column) to the pixels of a band of the image's rows."""
        _, rows, columns = self.voxels.sides
        size = self.voxels.pixel_mm / self.orbit.source_to_axis_mm
        x = size * (np.arange(columns, dtype=np.float32)[:, None] - (columns - 1) / 2)
        y = size * ((rows - 1) / 2 - np.arange(rows, dtype=np.float32)[band, None, None])
        cos, sin = (f(self.angles[views]).astype(np.float32) for f in (np.cos, np.sin))
        zoom = np.reciprocal((1 - x * sin) + y * cos)
        right = x * (cos / self.orbit.cell) + y * (sin / self.orbit.cell)
        right *= zoom
        right += float(self.upright.axis - self.columns[0])
        upper = zoom - float(self.zooms[0])
        upper /= float(self.zooms[1] - self.zooms[0])
        left, below = np.floor(right), np.floor(upper).clip(0, len(self.zooms) - 2)
        # These arrays are most of the work, so they are changed in place.
        lower = np.square(zoom, out=zoom)
        right -= left
        upper -= below
        upper *= lower
        lower -= upper
        width, rungs = len(self.columns), len(self.zooms) * np.arange(len(views), dtype=np.int32)
        first = (rungs + below.astype(np.int32)) * width + left.astype(np.int32)
        weights, places = (np.empty((*zoom.shape, 4), kind) for kind in (np.float32, np.int32))
        for at, share in ((0, lower), (2, upper)):
            np.multiply(share, right, out=weights[..., at + 1])
            np.subtract(share, weights[..., at + 1], out=weights[..., at])
        for at, step in enumerate((0, 1, width, width + 1)):
            np.add(first, step, out=places[..., at])
        starts = np.arange(0, places.size + 1, 4 * len(views), dtype=np.int32)
        shape = (len(starts) - 1, len(views) * len(self.zooms) * width)
        return csr_array((weights.ravel(), places.ravel(), starts), shape=shape)


def _chunks(data: Stack, size: int) -> Iterator[tuple[range, np.ndarray]]:
    """So many views at a time, and their data. Data that cannot be read so are held whole."""
    rows, views, columns = data.shape
    step = size * max(_HELD_RAYS // (size * rows * columns), 1) if data.splits else views
    for first in range(0, views, step):
        some = range(views)[first : first + step]
        held = np.asarray(data.part(range(rows), some), np.float32)
        for at in range(0, len(some), size):
            yield some[at : at + size], held[:, at : at + size]
