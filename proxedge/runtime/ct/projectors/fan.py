"""Fan-beam CT."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.projectors import linogram, rebinning
from proxedge.runtime.ct.projectors.ramp import (
    Filter,
    Overlap,
    detector_filter,
    ramp,
    ray_shares,
    window,
)
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.linear.primitives import Diagonal, Linear

MAX_SIDE = 1024
_LOOKUP = 8  # back-projection reads the nearest value of a projection that is this much finer
_VIEWS, _BAND_PIXELS = 8, 2**12  # so many are back-projected at a time, which the cache holds
_SAME_ANGLE = 1e-6  # in radians: what float32 leaves of an angle in degrees


@dataclass(frozen=True)
class Fan:
    """Where a fan's rays go. An offset is in detector cells from the ray through the axis."""

    source_to_axis_mm: float
    cell: float
    """A cell's width over the distance from the source to the detector."""
    curved: bool = False

    def angle(self, offset: np.ndarray) -> np.ndarray:
        return offset * self.cell if self.curved else np.arctan(offset * self.cell)

    def offset(self, tangent: np.ndarray) -> np.ndarray:
        """The offset of the ray whose angle has this tangent."""
        return (np.arctan(tangent) if self.curved else tangent) / self.cell

    @property
    def pitch_mm(self) -> float:
        """The distance between neighbouring rays at the axis."""
        return self.cell * self.source_to_axis_mm


class FanBeam(Operator):
    """Line integrals of a band-limited image along the rays of a fan.

    At angle t the source lies toward (sin t, −cos t), and the detector index grows along
    (cos t, sin t). The ray through the axis meets the detector squarely, at the index `axis`. A
    curved detector is an arc about the source. The rest is as for `ParallelBeam`, W included.
    """

    def __init__(
        self,
        shape: Shape,
        fan: Fan,
        *,
        angles_deg: np.ndarray | list[float],
        detectors: int,
        pixel_mm: float = 1.0,
        axis: float | None = None,
        gain: float = 1.0,
        filter: Filter = "hann",
        rebins: bool = False,
    ) -> None:
        self.angles = np.radians(np.asarray(angles_deg, float))
        self.image_shape, self.data_shape = tuple(shape), (len(self.angles), detectors)
        self.axis = (detectors - 1) / 2 if axis is None else axis
        self.fan, self.pixel_mm, self.gain, self.rebins = fan, pixel_mm, gain, rebins
        self.filter: Filter = filter
        self.ratio = pixel_mm / fan.pitch_mm
        self._fan_angles = fan.angle(np.arange(detectors) - self.axis)

        self.overlap = Overlap.of_turn(self.angles, max(shape), self.ratio)
        period = scipy.fft.next_fast_len(2 * detectors, real=True)
        self.weight = detector_filter(detectors, period, self.overlap.ramp(period, lowest=0.5))

    @cached_property
    def _matrix(self) -> Linear:  # type: ignore[override]
        """Built when first used, since filtered back-projection has no need of it."""
        if max(self.image_shape) > MAX_SIDE:
            raise ProxedgeError(
                f"A fan beam is limited to {MAX_SIDE} pixels a side in iterative methods, and to "
                f"{MAX_SIDE // 2} in simulation. Set a smaller size, and a larger pixel_mm."
            )
        offsets = self.fan.source_to_axis_mm / self.pixel_mm * np.sin(self._fan_angles)
        normals = self.angles[:, None] - self._fan_angles
        integrals = rebinning.line_integrals if self.rebins else linogram.line_integrals
        lines = integrals(self.image_shape, normals, offsets, min(self.ratio, 2**0.5) / 2)
        return Diagonal(self.gain * self.pixel_mm) @ lines

    def _direct(self, data: np.ndarray) -> np.ndarray:
        """Filtered back-projection (Kak and Slaney, 1988, section 3.4), with `ray_shares`.

        Views a quarter turn apart see the grid alike. So they share their lookups, as do the slices
        of a batch, and their images are turned into place at the end.
        """
        (rows, columns), (period, response, shares) = self.image_shape, self._filtering
        angles, alike, turns = _alike_views(self.angles, is_square=rows == columns)
        sinograms = (data * shares).reshape(-1, *self.data_shape).astype(np.float32, copy=False)
        turned = np.zeros((turns, len(sinograms), len(angles), self.data_shape[1]), np.float32)
        for view, (turn, angle) in enumerate(alike):
            turned[turn, :, angle] += sinograms[:, view]
        views = turned.reshape(-1, *turned.shape[2:])

        reach = _LOOKUP * self._reach
        cells = int(_LOOKUP * self.axis) + np.arange(-int(reach) - 3, int(reach) + 4)
        total = np.zeros((len(views), rows, columns), np.float32)
        step = max(_BAND_PIXELS // columns, 1)
        for first in range(0, len(angles), _VIEWS):
            some = slice(first, first + _VIEWS)
            spectra = scipy.fft.rfft(views[:, some], period) * response
            filtered = scipy.fft.irfft(spectra, _LOOKUP * period).take(cells, -1, mode="wrap")
            for top in range(0, rows, step):
                band = slice(top, top + step)
                places, weights = self._lookup(angles[some], band, cells)
                for image, readings in zip(total, filtered, strict=True):
                    image[band] += np.einsum(
                        "v...,v...", readings.take(places, mode="clip"), weights
                    )
        parts = total.reshape(turns, -1, rows, columns)
        images = [np.rot90(part, turn * 4 // turns, (1, 2)) for turn, part in enumerate(parts)]
        return np.sum(images, 0).reshape(*data.shape[:-2], rows, columns)

    @property
    def _reach(self) -> float:
        """The furthest offset onto which a corner of the image falls."""
        corner = self.pixel_mm * math.hypot(*self.image_shape) / 2
        return float(self.fan.offset(np.tan(np.arcsin(corner / self.fan.source_to_axis_mm))))

    @cached_property
    def _filtering(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The filter's period and response, and the weight that each ray is given before it."""
        # Filtered projections go on past the detector's ends, out to the image's corners.
        reach = self._reach + max(self.axis, self.data_shape[1] - self.axis)
        period = scipy.fft.next_fast_len(2 * math.ceil(reach) + 2, real=True)
        shares = ray_shares(self.angles, self._fan_angles, self.axis) * np.cos(self._fan_angles)
        shares *= _LOOKUP / (self.fan.pitch_mm * self.gain)
        return period, self._response(period).astype(np.float32), shares.astype(np.float32)

    def _lookup(self, angles: np.ndarray, band: slice, cells: np.ndarray) -> tuple[np.ndarray, ...]:
        """Where each pixel of a band of rows reads these views' fine `cells`, and its weights."""
        rows, columns = self.image_shape
        size = self.pixel_mm / self.fan.source_to_axis_mm
        x = size * (np.arange(columns, dtype=np.float32) - (columns - 1) / 2)
        y = size * ((rows - 1) / 2 - np.arange(rows, dtype=np.float32)[band, None])
        cos, sin = (f(angles).astype(np.float32)[:, None, None] for f in (np.cos, np.sin))
        depth = (1 - x * sin) + y * cos
        cell = _LOOKUP * self.fan.offset((x * cos + y * sin) / depth) + float(_LOOKUP * self.axis)
        places = np.rint(cell, out=cell).astype(np.intp)
        places += (len(cells) * np.arange(len(angles)) - cells[0])[:, None, None]
        # Of the squared distance from the source, a flat detector counts only the depth.
        return places, 1 / (2 * depth + (x**2 + y**2 - 1) if self.fan.curved else depth**2)

    def _response(self, period: int) -> np.ndarray:
        response = ramp(period)
        if self.fan.curved:
            apart = self.fan.cell * np.minimum(np.arange(period), period - np.arange(period))
            stretch = np.sinc(np.minimum(apart / np.pi, 0.95)) ** -2
            response = scipy.fft.rfft(scipy.fft.irfft(response, period) * stretch).real
        # Nothing passes that the detector or the image cannot hold.
        frequency = scipy.fft.rfftfreq(period) / min(self.ratio, 1)
        return response * window(self.filter, frequency) * (frequency < 0.5)


def _alike_views(angles: np.ndarray, *, is_square: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """The angles that stand for all, each view's (turn, angle), and the turns in a circle.

    A turn is a quarter or a half of the circle if the views then have partners, and else all of it.
    """
    for turns in (4, 2, 1) if is_square else (2, 1):
        turn, within = np.divmod(angles + _SAME_ANGLE, 2 * np.pi / turns)
        order = np.argsort(within)
        is_new = np.diff(within[order], prepend=-1) > _SAME_ANGLE
        if is_new.sum() * turns <= 1.75 * len(angles):
            break
    which = (np.cumsum(is_new) - 1)[np.argsort(order)]
    return within[order][is_new] - _SAME_ANGLE, np.c_[turn.astype(int) % turns, which], turns
