"""Model observers' detectability d′ of a round lesion whose place and size are known."""

import numpy as np
from scipy.special import eval_laguerre, j1

from proxedge.workflows.quality.noise import frequencies_of
from proxedge.workflows.quality.uncertainty import Estimate, derived, mean_of

_CHANNELS = 6
_CHANNEL_WIDTH = 1.25  # in lesion diameters


def disc_spectrum(frequencies: np.ndarray, diameter: float) -> np.ndarray:
    """The Fourier transform of a disc of height 1."""
    phase = np.pi * diameter * np.maximum(frequencies, 1e-9)
    return np.pi * diameter**2 / 4 * 2 * j1(phase) / phase


def non_prewhitening(signal: np.ndarray, nps: np.ndarray, pixel_mm: float) -> float:
    """d′² = (∬ S²)² / ∬ S² NPS, where S is the lesion's spectrum times the TTF, on the NPS's grid.

    It takes the method to be linear at the lesion's contrast.
    """
    step = frequencies_of(len(nps), pixel_mm)[0, 1]
    return float(step * np.sum(signal**2) / np.sqrt(np.sum(signal**2 * nps)))


def laguerre_gauss(side: int, diameter: float) -> np.ndarray:
    """`[channels, side, side]`: exp(−g/2) Lₙ(g), with g = 2πr²/a² for the width a."""
    axis = np.arange(side) - (side - 1) / 2
    g = 2 * np.pi * (axis[:, None] ** 2 + axis**2) / (_CHANNEL_WIDTH * diameter) ** 2
    return np.array([np.exp(-g / 2) * eval_laguerre(order, g) for order in range(_CHANNELS)])


def channelised_hotelling(present: np.ndarray, absent: np.ndarray, diameter: float) -> Estimate:
    """From patches `[scans, places, side, side]` with and without a lesion in their middle.

    Each scan is scored by a template that was trained on the others, since one that has seen its
    test images finds lesions in pure noise. It assumes no linearity.
    """
    channels = laguerre_gauss(present.shape[-1], diameter)
    features = np.stack([np.tensordot(x, channels, ((2, 3), (1, 2))) for x in (present, absent)], 1)
    scores = np.array(
        [_scored(scan, np.delete(features, index, axis=0)) for index, scan in enumerate(features)]
    )
    return derived(_separation, mean_of(scores.mean(axis=2)), mean_of((scores**2).mean(axis=2)))


def _scored(tested: np.ndarray, training: np.ndarray) -> np.ndarray:
    """`training` is `[scans, present or absent, places, channels]`, and `tested` one such scan."""
    means = training.mean(axis=(0, 2))
    scatter = (training - means[:, None]).reshape(-1, training.shape[-1])
    template = np.linalg.lstsq(np.cov(scatter.T), means[0] - means[1], rcond=1e-9)[0]
    return (tested - means.mean(axis=0)) @ template / (scatter @ template).std()


def _separation(means: np.ndarray, mean_squares: np.ndarray) -> float:
    return float((means[0] - means[1]) / np.sqrt(np.mean(mean_squares - means**2)))
