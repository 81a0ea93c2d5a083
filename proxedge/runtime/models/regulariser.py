"""The regulariser R whose proximal operator an LPN is (Fang, Buchanan and Sulam, 2024)."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from proxedge.runtime.methods.data_term import each, inner
from proxedge.runtime.models.prior import Prior

_MEMORY = 12
_FARTHEST = 1e12  # beyond this, float32 could not sum the squares


def regulariser(x: np.ndarray, u: np.ndarray, potential: np.ndarray) -> np.ndarray:
    """R(x) = ⟨u, x⟩ − ½‖x‖² − Ψ(u), where f(u) = x. For any other u, this is below R(x)."""
    return inner(x, u.astype(float) - x / 2) - potential


@dataclass(frozen=True)
class Evaluation:
    value: float
    """R(x) in the network's own range. It is defined up to a constant."""
    residual: float
    """‖f(u) − x‖ / ‖x‖ for the u that was found."""
    converged: bool
    calls: int


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.einsum("i,i->", a.ravel(), b.ravel()))


def _quasi_newton(gradient: np.ndarray, pairs: deque[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The L-BFGS direction, from recent changes of the point and of the gradient."""
    direction, shares = -gradient, []
    for moved, turned in reversed(pairs):
        shares.append(_dot(moved, direction) / _dot(moved, turned))
        direction -= shares[-1] * turned
    if pairs:
        direction *= _dot(*pairs[-1]) / _dot(pairs[-1][1], pairs[-1][1])
    for (moved, turned), share in zip(pairs, reversed(shares), strict=True):
        direction += (share - _dot(turned, direction) / _dot(moved, turned)) * moved
    return direction


def invert(
    f: Callable[[np.ndarray], np.ndarray], x: np.ndarray, tolerance: float, most_calls: int
) -> tuple[np.ndarray, float, int]:
    """Solve f(u) = x for f = ∇Ψ, by L-BFGS on the convex Ψ(u) − ⟨x, u⟩.

    The line search reads slopes alone: in float32, Ψ stops showing progress long before its
    gradient does. It gives up where u runs off to infinity, as it does if x is no value of f.
    Returns u, the relative residual, and the number of calls.
    """
    size = max(_dot(x, x) ** 0.5, 1e-3 * x.size**0.5)
    u, gradient, calls = x, f(x) - x, 1
    pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    while (residual := _dot(gradient, gradient) ** 0.5 / size) > tolerance and calls < most_calls:
        direction = _quasi_newton(gradient, pairs)
        slope, length, short, long = _dot(gradient, direction), 1.0, 0.0, np.inf
        while calls < most_calls:
            if not (slope < 0 and length * float(np.abs(direction).max()) < _FARTHEST):
                return u, residual, calls
            new, calls = f(u + length * direction) - x, calls + 1
            share = _dot(new, direction) / slope
            if -0.5 <= share <= 0.9:
                pairs.append((length * direction, new - gradient))
                u, gradient = u + pairs[-1][0], new
                break
            short, long = (length, long) if share > 0.9 else (short, length)
            length = min((short + long) / 2, 4 * length)
    return u, residual, calls


def evaluate(prior: Prior, image: np.ndarray, tolerance: float, most_calls: int) -> Evaluation:
    """R of one image on the working scale, at the noise level that the LPN was trained for."""
    x = image[None].astype(np.float32)
    sigma = each(prior.own_sigma, x)
    u, residual, calls = invert(lambda u: prior(u, sigma), x, tolerance, most_calls)
    value = regulariser(x, u, prior.potential(u, sigma))[0] * prior.scale.span**2
    return Evaluation(float(value), residual, residual <= tolerance, calls)
