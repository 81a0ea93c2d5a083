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
