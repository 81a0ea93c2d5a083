"""Where a CT image is noisy, and in which direction, going by the rays that cross each pixel.

A ray's variance is the inverse of its count. Back-projection spreads a view's noise along its rays,
so near a point x the image's noise has the power S(|f|) · v(θ, x) at a frequency f of direction θ.
S is the kernel's spectrum, and v the variance of the ray of view θ through x.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import scipy.fft

from proxedge.runtime.ct.images.texture import tissue_of
from proxedge.runtime.ct.projectors.parallel import ParallelBeam
from proxedge.runtime.resample import resample

ANGLES = np.arange(24) * np.pi / 24
_MOST_SIDE, _MOST_PIXELS = 96, 2000
_WATER_PER_MM = 0.019
_MOST_ATTENUATION = 10  # scanners smooth starved rays
_DENSEST_HU = 2000
_BOWTIE_MM, _BOWTIE_FLOOR = 65, 0.06  # a body filter passes a bell of this width, above this share


@dataclass(frozen=True, eq=False)
class Rays:
    """The axis of rotation is taken to be at the image's centre."""

    variances: np.ndarray
    """`[views, cells]`, scaled so that their mean over the views and the tissue is 1."""
    offsets: np.ndarray
    """Each cell's distance from the axis, in pixels."""
    shape: tuple[int, ...]
    starvation: float = 1.0
    """What they were divided by: how much the body raises the noise's variance at a given dose."""

    @classmethod
    def through(cls, hu: np.ndarray, pixel_mm: float) -> "Rays":
        zoom = max(max(hu.shape) / _MOST_SIDE, 1)
        coarse = (max(round(hu.shape[0] / zoom), 2), max(round(hu.shape[1] / zoom), 2))
        water = resample(np.clip(hu, -1000, _DENSEST_HU) / 1000 + 1, coarse)
        attenuation = _projector(coarse).forward(water) * (_WATER_PER_MM * pixel_mm * zoom)
        offsets = (np.arange(cells := attenuation.shape[1]) - (cells - 1) / 2) * zoom
        bell = np.exp(-((offsets * pixel_mm / _BOWTIE_MM) ** 2) / 2)
        counts = np.exp(-np.clip(attenuation, 0, _MOST_ATTENUATION))
        rays = cls(1 / (counts * (_BOWTIE_FLOOR + bell)), offsets, hu.shape)
        rows, columns = np.nonzero(tissue_of(hu))
        some = slice(None, None, 1 + len(rows) // _MOST_PIXELS)
        mean = float(rays.each(rows[some], columns[some]).mean())
        return replace(rays, variances=rays.variances / mean, starvation=mean)

    def each(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """`[pixels, views]`."""
        return np.stack([self.at(view, rows, columns) for view in range(len(ANGLES))], axis=1)

    def at(self, view: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The variance of that view's ray through each of these pixels."""
        up, right = (self.shape[0] - 1) / 2 - rows, columns - (self.shape[1] - 1) / 2
        offsets = right * math.cos(ANGLES[view]) + up * math.sin(ANGLES[view])
        return np.interp(offsets, self.offsets, self.variances[view])

    def noise(self, white: np.ndarray, power: np.ndarray) -> np.ndarray:
        """White noise, given the `power` at each frequency of its `rfft2`, times the rays'."""
        spectrum = scipy.fft.rfft2(white) * np.sqrt(power, dtype=np.float32)
        down, across = scipy.fft.fftfreq(self.shape[0]), scipy.fft.rfftfreq(self.shape[1])
        views = views_of(down, across).astype(np.float32)
        noise = np.zeros(self.shape, np.float32)
        for view in range(len(ANGLES)):
            streaks = scipy.fft.irfft2(spectrum * share_of(view, views), self.shape)
            noise += streaks * np.sqrt(self.at(view, *np.ogrid[: len(white), : white.shape[1]]))
        return noise


def views_of(down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The view that measures each frequency of a grid, as a fractional index into `ANGLES`."""
    return np.arctan2(-down[:, None], across) % np.pi / ANGLES[1]


def share_of(view: int, views: np.ndarray) -> np.ndarray:
    """Its weight in a linear interpolation between `ANGLES`."""
    apart = np.abs(views - view)
    return np.maximum(1 - np.minimum(apart, len(ANGLES) - apart), 0)


@lru_cache(maxsize=4)
def _projector(shape: tuple[int, int]) -> ParallelBeam:
    cells = 2 * math.ceil(math.hypot(*shape) / 2)
    return ParallelBeam(shape, angles_deg=np.degrees(ANGLES), detectors=cells)
