"""The noise of reconstructed CT images. Its spectrum rises from 0 and falls with the kernel."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import scipy.fft

Kernel: TypeAlias = Literal["soft", "medium", "sharp"]

FREQUENCIES = np.linspace(0, 0.5**0.5, 46)
"""In cycles a pixel, out to the corner of the spectrum."""
_PEAK = {"soft": 0.13, "medium": 0.21, "sharp": 0.38}  # 0.19, 0.3 and 0.54 a mm, at 0.7 mm
_TISSUE_HU = -300
_FLATTEST = 0.2
_LEAST_PATCHES = 8
_ANATOMY_CYCLES = 2  # a patch's lowest frequencies are mostly not noise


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


def estimated(hu: np.ndarray) -> Spectrum:
    """From the flattest patches of a slice's tissue. Air is left out, since scanners clip it."""
    side = min(16, *hu.shape)
    patches = flat_patches(hu, side)
    window = np.outer(*[np.hanning(side + 2)[1:-1]] * 2)
    periodograms = np.abs(scipy.fft.fft2(patches * window)) ** 2 / np.square(window).sum()
    cycles = scipy.fft.fftfreq(side, 1 / side)
    rings = np.rint(np.hypot(cycles[:, None], cycles)).astype(int).ravel()
    power = np.bincount(rings, periodograms.mean(axis=0).ravel()) / np.bincount(rings)
    known = np.arange(len(power)) >= min(_ANATOMY_CYCLES, len(power) - 1)
    frequencies = np.flatnonzero(known) / side
    return Spectrum(np.interp(FREQUENCIES, np.r_[0, frequencies], np.r_[0, power[known]]))


def flat_patches(hu: np.ndarray, side: int) -> np.ndarray:
    """Patches less their own tilt, chosen for having least coarse structure beside their noise."""
    stride = max(side // 4, min(hu.shape) // 64, 1)
    windows = np.lib.stride_tricks.sliding_window_view(hu, (side, side))[::stride, ::stride]
    patches = windows.reshape(-1, side, side).astype(np.float32)
    patches = patches[np.ptp(patches, axis=(1, 2)) > 0] if np.ptp(patches) else patches[:1]
    is_tissue = patches.mean(axis=(1, 2)) > _TISSUE_HU
    if is_tissue.sum() >= _LEAST_PATCHES:
        patches = patches[is_tissue]
    cosines = scipy.fft.dctn(patches, axes=(1, 2), norm="ortho")
    cosines[:, [0, 0, 1], [0, 1, 0]] = 0
    energy = np.square(cosines)
    score = energy[:, :4, :4].mean(axis=(1, 2)) + 4 * energy.mean(axis=(1, 2))
    flattest = np.argsort(score)[: max(_LEAST_PATCHES, round(_FLATTEST * len(score)))]
    return scipy.fft.idctn(cosines[flattest], axes=(1, 2), norm="ortho")
