"""Fan-beam CT."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft
import scipy.sparse
import scipy.special

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.nufft import nufft
from proxedge.runtime.operators.primitives import (
    Diagonal,
    Fourier,
    Linear,
    RealPart,
    Sparse,
    half_spectrum_weights,
)
from proxedge.runtime.operators.ramp import (
    Filter,
    detector_filter,
    ramp,
    ray_shares,
    view_shares,
    window,
)

MAX_SIDE = 1024
_TAPS = 6
_STEPS = np.arange(1 - _TAPS // 2, 1 + _TAPS // 2, dtype=np.int32)
_ANGULAR_OVERSAMPLING = 1.5
_LOOKUP = 8  # back-projection reads the nearest value of a projection that is this much finer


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


def _taps(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices and weights of a Kaiser-windowed sinc: within 1% up to half the Nyquist frequency."""
    taps = np.floor(position).astype(np.int32)[:, None] + _STEPS
    offset = (taps - position[:, None]).astype(np.float32)
    taper = scipy.special.i0(4.7 * np.sqrt(np.maximum(1 - (2 * offset / _TAPS) ** 2, 0)))
    weights = np.sinc(offset) * taper
    return taps, weights / weights.sum(1, keepdims=True)


def _gather(indices: np.ndarray, weights: np.ndarray, source: Shape, target: Shape) -> Linear:
    starts = np.arange(len(indices) + 1, dtype=np.int32) * _TAPS
    entries = (weights.ravel(), indices.ravel(), starts)
    shape = (len(indices), math.prod(source))
    return Sparse(scipy.sparse.csr_array(entries, shape=shape), source, target)


def _needed(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct indices, and each one's place among them: `np.unique` without its sort."""
    present = np.bincount(indices.ravel()) > 0
    return np.flatnonzero(present).astype(np.int32), (np.cumsum(present, dtype=np.int32) - 1)[
        indices
    ]


def _line_integrals(shape: Shape, normals: np.ndarray, offsets: np.ndarray, band: float) -> Linear:
    """Integrals along the lines x cos θ + y sin θ = s, of the image's frequencies up to `band`.

    θ = `normals[views, detectors]`, s = `offsets[detectors]`, and the unit of length is a pixel.
    The Fourier slice theorem gives parallel projections, sampled finely enough in s and in θ to be
    interpolated along one and then the other. Only those that some line needs are made.
    """
    reach = math.hypot(*shape) / 2 + 2
    half_turn = math.ceil(_ANGULAR_OVERSAMPLING * np.pi * max(shape) * min(band, 0.5)) + _TAPS
    columns = len(offsets)

    # Half a turn on, a projection is its own mirror image, so each column has a mirrored twin.
    steps, across_views = _taps(normals.ravel() % (2 * np.pi) * half_turn / np.pi)
    mirrored, view = np.divmod(steps % (2 * half_turn), half_turn)
    column = np.tile(np.arange(columns, dtype=np.int32), len(normals))[:, None]
    views, view = _needed(view)
    points, point = _needed((2 * view + mirrored) * columns + column)

    # Projections come out periodic, and the period is long enough that no line meets a copy.
    samples = 4 * band * (reach + min(abs(offsets).max(), reach))
    period = scipy.fft.next_fast_len(math.ceil(samples) + 2 * _TAPS, real=True)
    both = np.concatenate([offsets, -offsets])
    cells, along = _taps(both * 4 * band)
    along *= abs(both[:, None]) < reach
    view, twin = np.divmod(points, 2 * columns)
    cells = view[:, None] * period + (cells % period)[twin]

    kept = np.arange((period + 3) // 4)
    angles, frequency = views * np.pi / half_turn, kept * 4 * band / period
    u, v = -np.outer(np.sin(angles), frequency), np.outer(np.cos(angles), frequency)
    turns = u * ((shape[0] - 1) / 2 - shape[0] // 2) + v * ((shape[1] - 1) / 2 - shape[1] // 2)
    slices = 4 * band * half_spectrum_weights(period)[kept] * np.exp(2j * np.pi * turns)
    slices *= np.maximum(abs(u), abs(v)) <= 0.5
    return (
        _gather(point, across_views, (len(points),), normals.shape)
        @ _gather(cells, along[twin], (len(views), period), (len(points),))
        @ RealPart()
        @ Fourier(-1, len(kept), period)
        @ Diagonal(slices.conj())
        @ nufft(shape, -u, -v)
    )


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
    ) -> None:
        self.angles = np.radians(np.asarray(angles_deg, float))
        self.image_shape, self.data_shape = tuple(shape), (len(self.angles), detectors)
        self.axis = (detectors - 1) / 2 if axis is None else axis
        self.fan, self.pixel_mm, self.gain = fan, pixel_mm, gain
        self.filter: Filter = filter
        self.ratio = pixel_mm / fan.pitch_mm
        self._fan_angles = fan.angle(np.arange(detectors) - self.axis)

        shares = view_shares(self.angles, 2 * np.pi)[:, None]
        step = np.median(shares) * min(np.pi / shares.sum(), 1)
        overlap_ends = min(1 / (step * max(shape) * self.ratio), 0.5)
        period = scipy.fft.next_fast_len(2 * detectors, real=True)
        frequency = np.maximum(scipy.fft.rfftfreq(period), 0.5 / period)
        response = np.minimum(frequency / overlap_ends, 1) * shares / shares.max()
        self.weight = detector_filter(detectors, period, response)

    @cached_property
    def forward(self) -> Linear:  # type: ignore[override]
        """Built when first used, since filtered back-projection has no need of it."""
        if max(self.image_shape) > MAX_SIDE:
            raise ProxedgeError(
                f"A fan beam is limited to {MAX_SIDE} pixels a side in iterative methods, and to "
                f"{MAX_SIDE // 2} in simulation. Set a smaller size, and a larger pixel_mm."
            )
        offsets = self.fan.source_to_axis_mm / self.pixel_mm * np.sin(self._fan_angles)
        normals = self.angles[:, None] - self._fan_angles
        lines = _line_integrals(self.image_shape, normals, offsets, min(self.ratio, 2**0.5) / 2)
        return Diagonal(self.gain * self.pixel_mm) @ lines

    def direct(self, data: np.ndarray) -> np.ndarray:
        """Filtered back-projection (Kak and Slaney, 1988, section 3.4), with `ray_shares`."""
        fan, (rows, columns) = self.fan, self.image_shape
        size = self.pixel_mm / fan.source_to_axis_mm
        x = size * (np.arange(columns, dtype=np.float32) - (columns - 1) / 2)
        y = size * ((rows - 1) / 2 - np.arange(rows, dtype=np.float32)[:, None])

        # Filtered projections go on past the detector's ends, out to the image's corners.
        corner = np.tan(np.arcsin(size * math.hypot(rows, columns) / 2))
        reach = float(fan.offset(corner)) + max(self.axis, self.data_shape[1] - self.axis)
        period = scipy.fft.next_fast_len(2 * math.ceil(reach) + 2, real=True)
        response = self._response(period).astype(np.float32)
        shares = ray_shares(self.angles, self._fan_angles, self.axis) * np.cos(self._fan_angles)
        weighted = data * (shares * _LOOKUP / (fan.pitch_mm * self.gain)).astype(np.float32)

        image = np.zeros((*data.shape[:-2], rows, columns), np.float32)
        for view, angle in enumerate(self.angles):
            spectrum = scipy.fft.rfft(weighted[..., view, :], period) * response
            filtered = scipy.fft.irfft(spectrum, _LOOKUP * period)
            cos, sin = math.cos(angle), math.sin(angle)
            side, depth = x * cos + y * sin, (1 - x * sin) + y * cos
            index = np.rint(_LOOKUP * fan.offset(side / depth) + float(_LOOKUP * self.axis))
            distance = depth**2 + side**2 if fan.curved else depth**2
            image += filtered.take(index.astype(np.intp), -1, mode="wrap") / distance
        return image

    def _response(self, period: int) -> np.ndarray:
        response = ramp(period)
        if self.fan.curved:
            apart = self.fan.cell * np.minimum(np.arange(period), period - np.arange(period))
            stretch = np.sinc(np.minimum(apart / np.pi, 0.95)) ** -2
            response = scipy.fft.rfft(scipy.fft.irfft(response, period) * stretch).real
        # Nothing passes that the detector or the image cannot hold.
        frequency = scipy.fft.rfftfreq(period) / min(self.ratio, 1)
        return response * window(self.filter, frequency) * (frequency < 0.5)
