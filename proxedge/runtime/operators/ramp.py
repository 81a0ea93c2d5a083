"""Weights over views and detector frequencies, for filtered back-projection and the data term."""

from typing import Literal, TypeAlias

import numpy as np
import scipy.fft

from proxedge.runtime.primitives import Diagonal, Fourier, Linear, half_spectrum_weights

Filter: TypeAlias = Literal["ramp", "shepp-logan", "cosine", "hamming", "hann"]


def view_shares(angles: np.ndarray, turn: float = np.pi) -> np.ndarray:
    """The angle, in radians, that each view stands for. Views a `turn` apart are the same view.

    A gap of more than four usual steps is a missing wedge, and counts as one step.
    """
    folded = np.round(angles % turn / turn, 6) % 1 * turn
    distinct, which, repeats = np.unique(folded, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct, append=distinct[0] + turn)
    usual = np.quantile(gaps, 0.75, method="lower")
    gaps[gaps > 4 * usual] = usual
    return ((gaps + np.roll(gaps, 1)) / 2 / repeats)[which]


def window(name: Filter, frequency: np.ndarray) -> np.ndarray:
    """A filter's taper, for frequencies in [0, ½]."""
    match name:
        case "ramp":
            return np.ones_like(frequency)
        case "shepp-logan":
            return np.sinc(frequency)
        case "cosine":
            return np.cos(np.pi * frequency)
        case "hamming":
            return 0.54 + 0.46 * np.cos(2 * np.pi * frequency)
        case "hann":
            return 0.5 + 0.5 * np.cos(2 * np.pi * frequency)


def ramp(period: int) -> np.ndarray:
    """|frequency| as the transform of the sampled ramp kernel, which keeps the mean right."""
    offset = np.minimum(np.arange(period), period - np.arange(period))
    kernel = np.where(offset % 2, -1 / (np.pi * np.maximum(offset, 1)) ** 2, 0.0)
    kernel[0] = 0.25
    return scipy.fft.rfft(kernel).real


def detector_filter(detectors: int, period: int, response: np.ndarray) -> Linear:
    """Convolution along the detector, zero-padded to `period`, with this frequency response."""
    transform = Fourier(-1, detectors, period, half=True)
    return transform.adjoint @ Diagonal(response * half_spectrum_weights(period)) @ transform
