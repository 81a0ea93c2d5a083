"""Parallel-beam CT."""

import math

import numpy as np
import scipy.fft

from proxedge.runtime.ct.projectors.ramp import (
    Filter,
    Overlap,
    detector_filter,
    ramp,
    view_shares,
    window,
)
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.fourier import Fourier, convolution, half_spectrum_weights
from proxedge.runtime.linear.nufft import nufft
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.linear.primitives import Diagonal, Linear


class ParallelBeam(Operator):
    """Line integrals of a band-limited image, through the Fourier slice theorem.

    x points right and y up from the image's centre. At angle t the detector index grows along
    (cos t, sin t), and `axis` is the index onto which the centre falls. Lengths are in any one
    unit, and `gain` is the attenuation per unit length of a pixel of value 1.

    W is a ramp along the detector, capped at the frequency past which the views no longer overlap.
    It flattens the spectrum of AᴴWA, so that a few gradient steps do the work of hundreds.

    >>> scanner = ParallelBeam((8, 8), angles_deg=[0], detectors=12)
    >>> scanner.forward(np.ones((8, 8), np.float32)).round().astype(int)
    array([[0, 0, 8, 8, 8, 8, 8, 8, 8, 8, 0, 0]])
    """

    def __init__(
        self,
        shape: Shape,
        *,
        angles_deg: np.ndarray | list[float],
        detectors: int,
        pixel_mm: float = 1.0,
        detector_mm: float = 1.0,
        axis: float | None = None,
        gain: float = 1.0,
        filter: Filter = "hann",
    ) -> None:
        self.angles = np.radians(np.asarray(angles_deg, float))
        self.image_shape, self.data_shape = tuple(shape), (len(self.angles), detectors)
        self.axis = (detectors - 1) / 2 if axis is None else axis
        self.ratio = pixel_mm / detector_mm
        self.gain = gain * pixel_mm * self.ratio
        self.filter: Filter = filter

        # A projection comes out periodic. On a detector that sees the whole image the period can
        # be the detector's own length, and only then is AᴴWA a convolution.
        reach = math.hypot(*shape) / 2 * self.ratio
        near, far = sorted((self.axis + 0.5, detectors - 0.5 - self.axis))
        self.sees_everything = near >= reach - 0.5
        wide = scipy.fft.next_fast_len(max(detectors, math.ceil(far + reach) + 4), real=True)
        self.period = detectors if self.sees_everything else wide

        frequency = scipy.fft.rfftfreq(self.period)
        self._u = -np.outer(np.sin(self.angles), frequency * self.ratio)
        self._v = np.outer(np.cos(self.angles), frequency * self.ratio)
        self._band = (np.maximum(abs(self._u), abs(self._v)) <= 0.5) & (frequency < 0.5)
        self._nufft = nufft(shape, self._u, self._v)
        off_centre = [(n - 1) / 2 - n // 2 for n in shape]
        turns = self._u * off_centre[0] + self._v * off_centre[1] - frequency * self.axis
        slices = self.gain * self._band * np.exp(2j * np.pi * turns)
        self._matrix = (
            Fourier(-1, detectors, self.period, half=True).adjoint
            @ Diagonal(slices * half_spectrum_weights(self.period))
            @ self._nufft
        )

        self._shares = view_shares(self.angles)[:, None]
        ends = min(1 / (np.median(self._shares) * max(shape) * self.ratio), 0.5)
        self.overlap = Overlap(self._shares, ends, self.ratio)
        self._response = self.overlap.ramp(self.period, lowest=0.25)
        self.weight = detector_filter(detectors, self.period, self._response)

    def _normal(self) -> Linear:
        if not self.sees_everything:
            return super()._normal()
        rows, columns = self.image_shape
        period = [scipy.fft.next_fast_len(2 * n - 1, real=True) for n in self.image_shape]
        density = self.gain**2 * self._band * self._response * half_spectrum_weights(self.period)

        def spread(first_column: int) -> np.ndarray:
            """The point spread at row offsets from 0, and column offsets from `first_column`."""
            turns = self._u * (rows // 2) + self._v * (columns // 2 + first_column)
            return self._nufft.adjoint((density * np.exp(2j * np.pi * turns)).astype(np.complex64))

        # The kernel is even, so its transform is twice the real part of its lower half's.
        lower = np.zeros(period)
        lower[:rows, :columns] = spread(0)
        lower[:rows, period[1] - columns + 1 :] = spread(-columns)[:, 1:]
        lower[0] /= 2
        return convolution(self.image_shape, tuple(period), 2 * scipy.fft.rfft2(lower).real)

    def _direct(self, data: np.ndarray) -> np.ndarray:
        """Filtered back-projection."""
        detectors = self.data_shape[1]
        period = scipy.fft.next_fast_len(2 * detectors, real=True)
        # The taper ends at the highest frequency that both the detector and the image can hold.
        frequency = np.minimum(scipy.fft.rfftfreq(period) * max(self.ratio, 1), 0.5)
        response = ramp(period) * window(self.filter, frequency) * self._shares
        filtered = detector_filter(detectors, period, response * (self.ratio / self.gain) ** 2)(
            data
        )
        return self.forward.adjoint(filtered)
