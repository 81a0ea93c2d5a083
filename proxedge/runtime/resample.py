"""Fitting an image onto another grid."""

import numpy as np

from proxedge.runtime.engine.tracing import Shape


def _area_weights(source: int, target: int) -> np.ndarray:
    """Each target pixel's mean of a smooth interpolant whose mean on each source pixel is kept.

    The interpolant is the derivative of a cubic spline through the running sums.
    """
    from scipy.interpolate import CubicSpline

    running = np.tri(source + 1, source, -1)
    edges = np.linspace(0, source, target + 1)
    return np.diff(CubicSpline(np.arange(source + 1), running)(edges), axis=0) * target / source


def resample(images: np.ndarray, shape: Shape) -> np.ndarray:
    """Scale the last two axes to `shape`. Shrinking by a whole factor takes plain block means."""
    images = np.asarray(images, np.float32)
    if images.shape[-2:] == tuple(shape):
        return images
    rows, columns = (_area_weights(*pair) for pair in zip(images.shape[-2:], shape, strict=True))
    return (rows @ images @ columns.T).astype(np.float32)


def nearest_pixels(labels: np.ndarray, shape: Shape) -> np.ndarray:
    """Scale the last two axes to `shape` without mixing values."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(labels.shape[-2:], shape, strict=True)
    )
    return labels[..., rows[:, None], columns]


def pad_to_aspect(images: np.ndarray, shape: Shape, background: float) -> np.ndarray:
    """Add background on two sides, so that scaling to `shape` stretches nothing."""
    zoom = max(old / new for old, new in zip(images.shape[-2:], shape, strict=True))
    extra = [round(new * zoom) - old for old, new in zip(images.shape[-2:], shape, strict=True)]
    widths = [(0, 0)] * (images.ndim - 2) + [(n // 2, n - n // 2) for n in extra]
    return np.pad(images, widths, constant_values=background)
