"""A CT scanner that shares no code with proxedge: its own projector, bowtie, tube and FBP.

Rays are parallel, and pixels are spread over the two nearest cells. Counts are Poisson, with
electronic noise. The bowtie evens out a cylinder of water, and the current follows the body's
thickness in each view. Only the noise is back-projected, and the anatomy is blurred by the kernel.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse

WATER_PER_MM = 0.0192
KERNELS = {"soft": (0.75, 0.5), "standard": (1.0, 0.5), "sharp": (1.0, 0.9)}
"""Where each ends, as a share of the detector's band, and its Hamming window's constant."""


@dataclass(frozen=True)
class Scanner:
    kernel: str = "standard"
    cylinder_mm: float = 320
    most_bowtie: float = 3.0
    modulation: float = 0.3
    """The current is this power of the attenuation of a view's thickest ray."""
    electronic: float = 3.0
    """In photons."""

    def scanned(
        self,
        hu: np.ndarray,
        pixel_mm: np.ndarray,
        photons: np.ndarray,
        repeats: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """`[repeats, slices, side, side]`. `photons` is each slice's mean count through air."""
        side, per_pixel = hu.shape[-1], WATER_PER_MM * pixel_mm
        water = np.maximum(hu / 1000 + 1, 0).reshape(len(hu), -1).T.astype("f4", order="C")
        integrals = np.stack([view @ water for view in _views(side)]) * per_pixel
        cells = integrals.shape[1]
        offsets = (np.arange(cells)[:, None] - (cells - 1) / 2) * pixel_mm
        chord = np.sqrt(np.maximum(self.cylinder_mm**2 - 4 * offsets**2, 0))
        bowtie = np.minimum(WATER_PER_MM * (self.cylinder_mm - chord), self.most_bowtie)
        current = np.exp(self.modulation * integrals.max(axis=1, keepdims=True))
        expected = photons * current / current.mean(axis=0) * np.exp(-bowtie - integrals)
        noise = np.zeros((side**2, repeats * len(hu)), np.float32)
        frequency = np.fft.rfftfreq(2 * cells)
        response = (frequency * self._window(frequency))[:, None]
        for view, mean in zip(_views(side), expected, strict=True):
            mean = np.tile(mean, repeats)
            counts = np.maximum(rng.poisson(mean) + rng.normal(0, self.electronic, mean.shape), 1)
            spectrum = np.fft.rfft(np.log(mean / counts), 2 * cells, axis=0) * response
            noise += view.T @ np.fft.irfft(spectrum, axis=0)[:cells].astype("f4")
        noise *= 1000 * np.pi / len(expected) / np.tile(per_pixel, repeats)
        return self.blurred(hu) + noise.T.reshape(repeats, *hu.shape)

    def blurred(self, hu: np.ndarray) -> np.ndarray:
        side = hu.shape[-1]
        frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
        return np.fft.irfft2(np.fft.rfft2(hu) * self._window(frequency), (side, side)).astype("f4")

    def _window(self, frequency: np.ndarray) -> np.ndarray:
        band, constant = KERNELS[self.kernel]
        share = frequency / (0.7 * band)
        return np.where(share < 1, constant + (1 - constant) * np.cos(np.pi * share), 0)


def _views(side: int) -> Iterator[scipy.sparse.csc_array]:
    """For each, the map from pixels to cells."""
    cells = int(1.42 * side) + 4
    y, x = (np.indices((side, side), np.float32) - (side - 1) / 2).reshape(2, -1)
    starts = np.arange(0, 2 * side**2 + 1, 2, dtype=np.int32)
    for angle in (np.arange(side) + 0.3) * np.pi / side:
        place = x * np.float32(np.cos(angle)) + y * np.float32(np.sin(angle)) + (cells - 1) / 2
        below = np.floor(place)
        weights = np.stack([below + 1 - place, place - below], 1).ravel()
        rows = np.stack([below, below + 1], 1).ravel().astype(np.int32)
        yield scipy.sparse.csc_array((weights, rows, starts), (cells, side**2))
