"""Filtered back-projection for a cone beam (Feldkamp, Davis and Kress, 1984).

Each filtered view is first read at every slice's height, for a ladder of magnifications. A pixel's
whole column along z is then a bilinear mix of four such readings, so that back-projection is one
sparse product. Beyond the first and last rows, the object is taken to go on as it is there.
"""

import math
from functools import partial

import numpy as np
import scipy.fft
from scipy.sparse import csr_array

from proxedge.calib.threads import in_order
from proxedge.runtime.ct.projectors.cone_rays import transposed
from proxedge.runtime.ct.projectors.orbit import Orbit, Voxels
from proxedge.runtime.ct.projectors.ramp import Filter, ramp, ray_shares, window

_CHUNK_VALUES = 2**24
_BAND_PIXELS = 2**12


class Fdk:
    def __init__(self, orbit: Orbit, voxels: Voxels, gain: float, filter: Filter) -> None:
        self.orbit, self.voxels, panel = orbit, voxels, orbit.panel
        self.angles = np.radians(orbit.angles_deg)
        self.upright = panel.upright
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

        # From one rung of the ladder to the next, no slice moves by more than a row.
        most, least = orbit.source_to_axis_mm / orbit.depths(voxels.corner_mm)
        shift = (most - least) * np.abs(voxels.heights).max() / orbit.pitch_mm
        self.zooms = np.linspace(least, most, max(math.ceil(shift), 1) + 1)
        self.from_rows = self._from_rows()

    def _from_rows(self) -> csr_array:
        """From the rows to (magnification, z), widened to a slice's height."""
        rows, scale = self.upright.rows, self.zooms[:, None, None] / self.orbit.pitch_mm
        places = self.upright.centre_row + scale * self.voxels.heights[:, None]
        width = max(self.voxels.slice_mm / self.orbit.pitch_mm, 1)
        reach = math.ceil(width)
        taps = np.floor(places).astype(np.int32) + np.arange(1 - reach, reach + 1, dtype=np.int32)
        weights = np.clip((width + 1) / 2 - np.abs(taps - places), 0, 1)
        weights /= weights.sum(2, keepdims=True)
        starts = np.arange(0, taps.size + 1, 2 * reach, dtype=np.int32)
        entries = (weights.ravel().astype(np.float32), taps.clip(0, rows - 1).ravel(), starts)
        table = csr_array(entries, shape=(len(starts) - 1, rows))
        table.eliminate_zeros()
        return table

    def __call__(self, data: np.ndarray, volume: np.ndarray) -> None:
        """Write the image of `data[rows, views, columns]` into `volume`."""
        (slices, rows, columns), threads = self.voxels.sides, scipy.fft.get_workers()
        ladder = (len(self.zooms), len(self.columns), slices)
        size = max(_CHUNK_VALUES // math.prod(ladder), threads)
        step = max(_BAND_PIXELS // columns, 1)
        bands = [slice(first, first + step) for first in range(0, rows, step)]
        total = np.zeros((rows, columns, slices), np.float32)
        readings = np.empty((min(size, len(self.angles)), *ladder), np.float32)

        def read(view: int) -> None:
            values = self.from_rows @ self._filtered(data[:, view], view)
            readings[view % size] = values.reshape(ladder[0], slices, -1).swapaxes(1, 2)

        def add(views: range, band: slice) -> None:
            part = self._mixing(views, band) @ readings[: len(views)].reshape(-1, slices)
            total[band] += part.reshape(-1, columns, slices)

        for first in range(0, len(self.angles), size):
            views = range(first, min(first + size, len(self.angles)))
            list(in_order(read, views, threads))
            list(in_order(partial(add, views), bands, threads))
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
        zoom = 1 / (1 - x * sin + y * cos)
        column = (x * cos + y * sin) * zoom / self.orbit.cell + float(
            self.upright.axis - self.columns[0]
        )
        rung = (zoom - float(self.zooms[0])) / float(self.zooms[1] - self.zooms[0])
        left, below = np.floor(column), np.floor(rung).clip(0, len(self.zooms) - 2)
        right, upper = column - left, (rung - below) * zoom**2
        lower = zoom**2 - upper
        weights = [lower - lower * right, lower * right, upper - upper * right, upper * right]
        width, rungs = len(self.columns), len(self.zooms) * np.arange(len(views), dtype=np.int32)
        first = (rungs + below.astype(np.int32)) * width + left.astype(np.int32)
        places = np.stack([first, first + 1, first + width, first + width + 1], -1)
        starts = np.arange(0, places.size + 1, 4 * len(views), dtype=np.int32)
        shape = (len(starts) - 1, len(views) * len(self.zooms) * width)
        return csr_array((np.stack(weights, -1).ravel(), places.ravel(), starts), shape=shape)
