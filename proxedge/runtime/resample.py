"""Fitting an image onto another grid."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from proxedge.runtime.engine.tracing import Shape


@lru_cache(maxsize=8)
def _area_weights(source: int, target: int, span: float) -> np.ndarray:
    """Each target pixel's mean of a smooth interpolant whose mean on each source pixel is kept.

    The interpolant is the derivative of a cubic spline through the running sums. The target
    covers the middle `span` source pixels, and there is nothing beyond the source.
    """
    from scipy.interpolate import CubicSpline

    running = np.tri(source + 1, source, -1)
    edges = np.linspace((source - span) / 2, (source + span) / 2, target + 1).clip(0, source)
    return np.diff(CubicSpline(np.arange(source + 1), running)(edges), axis=0) * target / span


def resample(images: np.ndarray, shape: Shape) -> np.ndarray:
    """Scale the last two axes to `shape`. Shrinking by a whole factor takes plain block means."""
    images = np.asarray(images, np.float32)
    if images.shape[-2:] == tuple(shape):
        return images
    return middle_part(images, shape, images.shape[-2:])


def middle_part(images: np.ndarray, shape: Shape, span: Sequence[float]) -> np.ndarray:
    """The middle `span` rows and columns, scaled to `shape`, with 0 beyond the image."""
    rows, columns = map(_area_weights, images.shape[-2:], shape, span)
    return (rows @ images @ columns.T).astype(np.float32)


def restacked(volume: np.ndarray, slices: int, span: float) -> np.ndarray:
    """The middle `span` of a volume's slices as so many, with 0 beyond it."""
    return np.tensordot(_area_weights(len(volume), slices, span).astype(np.float32), volume, 1)


def nearest_pixels(labels: np.ndarray, shape: Shape, span: Sequence[float]) -> np.ndarray:
    """As `middle_part`, on every axis, without mixing values."""
    places = (
        np.floor((old - part) / 2 + (np.arange(new) + 0.5) * part / new).astype(int).clip(-1, old)
        for old, new, part in zip(labels.shape, shape, span, strict=True)
    )
    return np.pad(labels, 1)[np.ix_(*(each + 1 for each in places))]


def pad_to_aspect(images: np.ndarray, shape: Shape, background: float) -> np.ndarray:
    """Add background on two sides, so that scaling to `shape` stretches nothing."""
    zoom = max(old / new for old, new in zip(images.shape[-2:], shape, strict=True))
    extra = [round(new * zoom) - old for old, new in zip(images.shape[-2:], shape, strict=True)]
    widths = [(0, 0)] * (images.ndim - 2) + [(n // 2, n - n // 2) for n in extra]
    return np.pad(images, widths, constant_values=background)
