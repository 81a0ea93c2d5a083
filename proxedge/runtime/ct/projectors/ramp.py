"""Weights over views and detector frequencies, for filtered back-projection and the data term."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import scipy.fft

from proxedge.runtime.linear.fourier import Fourier, half_spectrum_weights
from proxedge.runtime.linear.primitives import Diagonal, Linear

Filter: TypeAlias = Literal["ramp", "shepp-logan", "cosine", "hamming", "hann"]

_FADE = np.radians(30)


@dataclass(frozen=True)
class Overlap:
    """How a scan's views overlap in the image's spectrum."""

    shares: np.ndarray
    """The angle that each view stands for, `[views, 1]`."""
    ends: float
    """The frequency along the detector past which neighbouring views no longer overlap."""
    ratio: float
    """A pixel's width over that of a ray."""

    @classmethod
    def of_turn(cls, angles: np.ndarray, side: int, ratio: float) -> "Overlap":
        """For a source that goes round an image of `side` pixels."""
        shares = view_shares(angles, 2 * np.pi)[:, None]
        step = np.median(shares) * min(np.pi / shares.sum(), 1)
        return cls(shares, min(1 / (step * side * ratio), 0.5), ratio)

    def ramp(self, period: int, lowest: float, most: float = np.inf) -> np.ndarray:
        """A ramp from `lowest` cycles a period, capped at `ends` or at `most` cycles a pixel."""
        frequency = np.maximum(scipy.fft.rfftfreq(period), lowest / period)
        response = np.minimum(frequency / min(self.ends, most / self.ratio), 1)
        return response * self.shares / self.shares.max()


def _gaps(angles: np.ndarray, turn: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The distinct angles, which of them each view is, the gap after each, and the usual gap."""
    folded = np.round(angles % turn / turn, 6) % 1 * turn
    distinct, which = np.unique(folded, return_inverse=True)
    gaps = np.diff(distinct, append=distinct[0] + turn)
    return distinct, which, gaps, float(np.quantile(gaps, 0.75, method="lower"))


def view_shares(angles: np.ndarray, turn: float = np.pi) -> np.ndarray:
    """The angle, in radians, that each view stands for. Views a `turn` apart are the same view.

    A gap of more than four usual steps is a missing wedge, and counts as one step.
    """
    _, which, gaps, usual = _gaps(angles, turn)
    gaps[gaps > 4 * usual] = usual
    return ((gaps + np.roll(gaps, 1)) / 2 / np.bincount(which))[which]


def ray_shares(angles: np.ndarray, fan_angles: np.ndarray, axis: float) -> np.ndarray:
    """The angle that each ray stands for, `[views, detectors]`, so that every line counts once.

    The line of ray (t, γ) is also that of (t + π − 2γ, −γ). Where both were measured they share it
    in proportion to a trust that fades to 0 at the ends of an arc and of the detector (Noo et al.,
    2002). That gives ½ on a full turn, weights like Parker's on a short scan, and a smooth seam
    for a detector that is set off to one side.
    """
    distinct, _, gaps, usual = _gaps(angles, 2 * np.pi)
    missing = gaps > 4 * usual
    columns = np.arange(len(fan_angles))

    def fade(inside: np.ndarray) -> np.ndarray:
        return np.sin(np.pi / 2 * np.clip(inside, 0, 1)) ** 2

    def trust(angle: np.ndarray, column: np.ndarray) -> np.ndarray:
        near = min(axis + 0.5, len(columns) - 0.5 - axis)
        from_end = np.minimum(column + 0.5, len(columns) - 0.5 - column)
        trusted = fade(from_end / min(2 * near, len(columns) / 4)) * np.ones_like(angle)
        for last, gap in zip(distinct[missing], gaps[missing], strict=True):
            from_middle = abs((angle - last - gap / 2 + np.pi) % (2 * np.pi) - np.pi)
            trusted = trusted * fade((from_middle - (gap - usual) / 2) / _FADE)
        return trusted

    own = trust(angles[:, None], columns)
    opposite = trust(angles[:, None] + np.pi - 2 * fan_angles, 2 * axis - columns)
    return view_shares(angles, 2 * np.pi)[:, None] * own / (own + opposite)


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
