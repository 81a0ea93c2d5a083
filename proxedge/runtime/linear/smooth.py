"""Direct reconstructions for operators that have no inverse formula."""

import math

import numpy as np
import scipy.fft

from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.primitives import Linear
from proxedge.runtime.resample import resample


def plain_fit(forward: Linear, shape: Shape, data: np.ndarray) -> np.ndarray:
    """A lightly smoothed least-squares image, for an operator of which nothing else is known."""
    probe = np.random.default_rng(0).standard_normal(shape, np.float32)
    gain = float(np.square(np.abs(forward(probe)), dtype=float).sum()) / probe.size
    start = np.zeros_like(forward.adjoint(data))
    return smoothest_fit(
        forward, shape, data, start, smoothing=0.02 * gain, steps=50, mean_gain=gain
    )


def smoothest_fit(
    forward: Linear,
    shape: Shape,
    data: np.ndarray,
    start: np.ndarray,
    *,
    smoothing: float,
    steps: int,
    mean_gain: float | None = None,
) -> np.ndarray:
    """Conjugate gradients on ‖Ax − y‖² + smoothing·‖∇x‖², from `start`.

    They run on cosine coefficients, where the penalty is diagonal. If AᴴA is `mean_gain` times the
    identity on average, that gives a preconditioner.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    size = math.prod(shape)
    down, across = (2 - 2 * np.cos(np.pi * np.arange(n, dtype=np.float32) / n) for n in shape[-2:])
    penalty = np.broadcast_to(smoothing * (down[:, None] + across), shape).ravel()

    def cosines(image: np.ndarray) -> np.ndarray:
        return scipy.fft.dctn(image, axes=(-2, -1), norm="ortho").ravel()

    def image_of(x: np.ndarray) -> np.ndarray:
        return scipy.fft.idctn(x.reshape(shape), axes=(-2, -1), norm="ortho")

    matrix, inverse = (
        LinearOperator((size, size), product, dtype=np.float32)
        for product in (
            lambda x: cosines(forward.adjoint(forward(image_of(x)))) + penalty * x,
            lambda x: x if mean_gain is None else x / (mean_gain + penalty),
        )
    )
    targets = forward.adjoint(data).reshape(-1, *shape)
    images = [
        image_of(cg(matrix, cosines(target), cosines(first), maxiter=steps, M=inverse)[0])
        for target, first in zip(targets, start.reshape(targets.shape), strict=True)
    ]
    return np.reshape(images, start.shape)


def filled_in(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """sums / counts, with a smooth surface across the pixels whose count is 0, coarse to fine."""
    from scipy.ndimage import uniform_filter

    seen = counts > 0
    known = sums / np.where(seen, counts, 1)
    if seen.all():
        return known

    def halved(x: np.ndarray) -> np.ndarray:
        for axis in (-2, -1):
            x = np.add.reduceat(x, np.arange(0, x.shape[axis], 2), axis)
        return x

    image = np.where(seen, known, resample(filled_in(halved(sums), halved(counts)), seen.shape))
    for _ in range(4):
        image = np.where(seen, known, uniform_filter(image, 3, axes=(-2, -1)))
    return image
