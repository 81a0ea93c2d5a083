"""The noise of reconstructed CT images. Its spectrum rises from 0 and falls with the kernel."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

Kernel: TypeAlias = Literal["soft", "medium", "sharp"]

FREQUENCIES = np.linspace(0, 0.5**0.5, 46)
"""In cycles a pixel, out to the corner of the spectrum."""
TISSUE_HU = -300
"""Noise is judged above this. Air is left out, since scanners clip it."""
_PEAK = {"soft": 0.13, "medium": 0.21, "sharp": 0.38}  # 0.19, 0.3 and 0.54 a mm, at 0.7 mm


@dataclass(frozen=True)
class Spectrum:
    """Power at `FREQUENCIES`. White noise of variance v has a power of v throughout."""

    power: np.ndarray

    def on(self, down: np.ndarray, across: np.ndarray) -> np.ndarray:
        return np.interp(np.hypot(down[:, None], across), FREQUENCIES, self.power)

    @property
    def std(self) -> float:
        axis = (np.arange(32) + 0.5) / 64
        return float(self.on(axis, axis).mean()) ** 0.5

    def with_std(self, std: float) -> "Spectrum":
        shape = self if self.std else typical("medium")
        return Spectrum(shape.power * (std / shape.std) ** 2)


def typical(kernel: Kernel) -> Spectrum:
    """The ramp of filtered back-projection, under a Gaussian taper."""
    return Spectrum(FREQUENCIES * np.exp(-((FREQUENCIES / _PEAK[kernel]) ** 2) / 2))


def tissue_of(hu: np.ndarray) -> np.ndarray:
    """Where a level of noise is meant: in the tissue, or everywhere if there is hardly any."""
    tissue = hu > TISSUE_HU
    return tissue if tissue.sum() > 64 else np.ones_like(tissue)


def at_level(noise: np.ndarray, hu: np.ndarray, std: float) -> np.ndarray:
    return (noise * (std / noise[tissue_of(hu)].std())).astype(np.float32)
