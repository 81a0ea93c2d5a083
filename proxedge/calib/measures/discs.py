"""Means over discs, at every centre of a slice."""

import math
from functools import lru_cache

import numpy as np
import scipy.fft

from proxedge.calib.cases import Case
from proxedge.calib.measures.promises import Readings, both, toward
from proxedge.errors import ProxedgeError

SOFT_HU = (-200, 250)
_FINER = 8
_STANDS_OUT_HU, _EVEN_HU = 25, 60


@lru_cache(maxsize=32)
def disc_weights(diameter: float) -> np.ndarray:
    """The share of each pixel that lies in a disc of so many pixels, about the middle one's centre.

    >>> disc_weights(2).round(1)
    array([[0.1, 0.5, 0.1],
           [0.5, 1. , 0.5],
           [0.1, 0.5, 0.1]], dtype=float32)
    """
    side = 2 * math.ceil(diameter / 2 - 0.5) + 1
    points = (np.arange(side * _FINER) + 0.5) / _FINER - side / 2
    inside = np.hypot(points[:, None], points) <= max(diameter / 2, 0.1)
    return inside.reshape(side, _FINER, side, _FINER).mean(axis=(1, 3), dtype=np.float32)


def pixels_across(case: Case, diameter_mm: float) -> float:
    if case.lower.ndim != 3:
        raise ProxedgeError(
            "Discs are measured in grey images, and these are in colour. Give grey images, or "
            "measure no disc."
        )
    if case.pixel_mm is None:
        raise ProxedgeError(
            "A disc is given in mm, and the result states no pixel size. Set pixel_mm under "
            "[image], or give each case its own."
        )
    if not 0 < (diameter := diameter_mm / case.pixel_mm) <= max(case.lower.shape[1:]):
        raise ProxedgeError(
            f"A disc of {diameter_mm:g} mm does not fit an image "
            f"{max(case.lower.shape[1:]) * case.pixel_mm:g} mm wide. Give a diameter in mm."
        )
    return diameter


class _Means:
    """Each disc's mean over the part of it that lies in the image."""

    def __init__(self, shape: tuple[int, ...], diameter: float) -> None:
        weights = disc_weights(diameter).astype(float)
        reach = len(weights) // 2
        self._period = [scipy.fft.next_fast_len(n + 2 * reach, real=True) for n in shape]
        self._window = tuple(slice(reach, reach + n) for n in shape)
        self._spectrum = scipy.fft.rfft2(weights, self._period)
        self._area = self._sums(np.ones(shape))

    def _sums(self, image: np.ndarray) -> np.ndarray:
        spectrum = scipy.fft.rfft2(image.astype(float), self._period) * self._spectrum
        return scipy.fft.irfft2(spectrum, self._period)[self._window]

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return self._sums(image) / self._area

    def spread(self, image: np.ndarray, mean: np.ndarray | float) -> np.ndarray:
        return np.sqrt(np.maximum(self(np.square(image, dtype=float)) - mean**2, 0))


_means = lru_cache(maxsize=16)(_Means)


def disc_readings(case: Case, index: int, diameter_mm: float, units: str | None) -> Readings:
    """`[rows, columns]`, for the disc about each pixel of one slice.

    The sides see the disc's contrast with what surrounds it, since a prior dims what stands out.
    """
    diameter, image = pixels_across(case, diameter_mm), case.reconstruction[index]
    disc, wide = (_means(image.shape, size) for size in (diameter, 1.6 * diameter + 2))
    value, around = disc(image), wide(image)
    constant = np.full(image.shape, unit_of(image, units))
    sides = {
        "constant": both(constant),
        "bias up": toward(constant),
        "bias down": toward(-constant),
        "raw width": both(np.maximum(disc(case.upper[index] - case.lower[index]), 0)),
        "texture": both(disc.spread(image, value)),
        "wide texture": both(wide.spread(image, around)),
        "contrast": toward(value - around),
        "against contrast": toward(around - value),
    }
    if case.direct is not None and case.misfit is not None:
        removed = case.direct[index] - image
        sides["removed"] = toward(disc(removed) - wide(removed))
        sides["streaks"] = both(disc.spread(removed, 0))
        sides["misfit"] = toward(disc(case.misfit[index]))
    truth = None if case.truth is None else disc(case.truth[index]).astype(np.float32)
    return Readings(value.astype(np.float32), sides, truth)


def unit_of(image: np.ndarray, units: str | None) -> float:
    """A size in the image's units. Magnitudes have no fixed scale, so it follows the image."""
    return (float(np.abs(image).mean()) or 1.0) if units == "magnitude" else 1.0


def stands_out(hu: np.ndarray, diameter: float) -> np.ndarray:
    """Where a disc of soft tissue is brighter than soft tissue on all four sides of it, or darker:
    the kind of spot that a reader picks."""
    disc, step = _means(hu.shape, diameter), math.ceil(0.85 * diameter + 1)
    value = disc(hu)
    is_even = (disc.spread(hu, value) < _EVEN_HU) & (abs(value) < 300)
    padded = np.pad(_means(hu.shape, 0.6 * diameter)(hu), step, "edge")
    rows, columns = hu.shape
    corners = [(0, step), (2 * step, step), (step, 0), (step, 2 * step)]
    around = np.stack([padded[row : row + rows, at : at + columns] for row, at in corners])
    is_soft = (around > SOFT_HU[0]) & (around < SOFT_HU[1])
    brighter, darker = value > around + _STANDS_OUT_HU, value < around - _STANDS_OUT_HU
    is_apart = (brighter | ~is_soft).all(axis=0) | (darker | ~is_soft).all(axis=0)
    return is_even & is_apart & (is_soft.sum(axis=0) >= 3)
