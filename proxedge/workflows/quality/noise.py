"""The noise power spectrum (NPS), in HU² mm², against frequencies in cycles a mm."""

import numpy as np
import scipy.fft
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from proxedge.workflows.quality.regions import less_quadratic


def less_mean_image(scans: np.ndarray) -> np.ndarray:
    """The noise of repeated scans. For two, it is their difference over √2."""
    return (scans - scans.mean(axis=0)) * (len(scans) / (len(scans) - 1)) ** 0.5


def less_trend(patches: np.ndarray) -> np.ndarray:
    """The noise of patches of a uniform region, where no scan was repeated."""
    flat = patches.reshape(*patches.shape[:-2], -1)
    return less_quadratic(flat, np.ones(patches.shape[-2:], bool)).reshape(patches.shape)


def power_spectrum(patches: np.ndarray, pixel_mm: float) -> np.ndarray:
    """Of noise `[patches, side, side]`: the mean of pixel area · |FFT(w · patch)|² / Σw².

    The Hann window w keeps the peak from leaking into the weak low frequencies, where lesions lie.
    """
    taper = np.hanning(patches.shape[-1] + 1)[:-1]
    window = np.outer(taper, taper)
    power = np.abs(scipy.fft.fft2(patches * window)) ** 2
    return pixel_mm**2 * power.mean(axis=0) / np.square(window).sum()


def frequencies_of(side: int, pixel_mm: float) -> np.ndarray:
    """The radial frequency of each entry of a spectrum."""
    axis = scipy.fft.fftfreq(side, pixel_mm)
    return np.hypot(axis[:, None], axis)


def ring_means(spectrum: np.ndarray) -> np.ndarray:
    """Its means over directions, up to the Nyquist frequency."""
    side = len(spectrum)
    rings = np.rint(frequencies_of(side, 1 / side)).astype(int).ravel()
    return (np.bincount(rings, spectrum.ravel()) / np.bincount(rings))[: side // 2 + 1]


def mean_frequency(frequencies: np.ndarray, power: np.ndarray) -> float:
    return float(np.trapezoid(frequencies * power, frequencies) / np.trapezoid(power, frequencies))


def peak_frequency(frequencies: np.ndarray, power: np.ndarray) -> float:
    """Of the curve once it is smoothed over one ring to each side."""
    fine = np.linspace(0, frequencies[-1], 4096)
    smooth = CubicSpline(frequencies, gaussian_filter1d(power, 1, mode="nearest"))
    return float(fine[smooth(fine).argmax()])
