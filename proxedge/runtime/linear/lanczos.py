"""The norm of a map of volumes, for which ARPACK's basis of 16 images would be too large."""

import numpy as np

from proxedge.runtime.engine.arrays import dot
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.primitives import Linear

_FEWEST, _MOST = 8, 60
_LEFT = 0.01


def largest_eigenvalue(gram: Linear, shape: Shape) -> float:
    """By Lanczos iteration with three images, plus what its slowing rise says is left.

    At worst, the error after k steps falls as 1/k². It is then k/2 times the last step's gain.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    x = np.random.default_rng(0).standard_normal((1, *shape), np.float32)
    x /= np.sqrt(dot(x, x))
    before, diagonal, off_diagonal, value = np.zeros_like(x), [], [0.0], 0.0
    for step in range(1, _MOST + 1):
        before *= -off_diagonal[-1]
        before += gram(x)
        diagonal.append(dot(before, x).item())
        before -= diagonal[-1] * x
        earlier, value = value, float(eigvalsh_tridiagonal(diagonal, off_diagonal[1:])[-1])
        left = (value - earlier) * step / 2
        off_diagonal.append(dot(before, before).item() ** 0.5)
        if (step >= _FEWEST and left < _LEFT * value) or off_diagonal[-1] <= 1e-6 * value:
            break
        before /= off_diagonal[-1]
        x, before = before, x
    return value + min(left, _LEFT * value)
