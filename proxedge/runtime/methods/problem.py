"""The data term of a batch of slices, scaled so that its curvature is at most 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from proxedge.errors import DivergenceError
from proxedge.runtime.engine.arrays import Array, dot, ratio
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.streams import white_noise


@dataclass(frozen=True)
class Problem:
    """h(x) = ½‖y − Ax‖²_W / ‖AᴴWA‖, whose gradient is Gx − b with ‖G‖ = 1."""

    operator: Operator
    target: np.ndarray
    """b = AᴴWy / ‖AᴴWA‖."""
    start: np.ndarray
    """The direct reconstruction."""
    noise: np.ndarray
    """The standard deviation that the data's noise has in the image, for each slice."""
    offset: np.ndarray
    """h(0)."""
    ceiling: np.ndarray | None = None
    """The most that TV or a warm-up allows each pixel to be."""

    @classmethod
    def of(cls, operator: Operator, data: np.ndarray, noise_std: float | np.ndarray) -> "Problem":
        """The problem for `data[slices, ...]`, whose entries have this much noise."""
        weighted = operator.weight(data)
        target = operator.forward.adjoint(weighted) / operator.norm
        noise = each(np.asarray(noise_std) / operator.norm**0.5, target)
        energy = (data.conj() * weighted).real.reshape(len(data), -1).sum(1, float)
        ceiling = operator.ceiling(data)
        start = operator.direct(data) if ceiling is None else ceiling
        return cls(operator, target, start, noise, energy / (2 * operator.norm), ceiling)

    def take(self, indices: np.ndarray) -> "Problem":
        arrays = (self.target, self.start, self.noise, self.offset)
        ceiling = None if self.ceiling is None else self.ceiling[indices]
        target, start, noise, offset = (array[indices] for array in arrays)
        return Problem(self.operator, target, start, noise, offset, ceiling)

    def scaled(self, factor: np.ndarray) -> "Problem":
        """The problem whose solutions are these times `factor`, one for each slice."""
        target, start, noise = (x * each(factor, x) for x in (self.target, self.start, self.noise))
        ceiling = None if self.ceiling is None else self.ceiling * each(factor, start)
        return Problem(self.operator, target, start, noise, self.offset * factor**2, ceiling)

    def shortfall(self) -> "Problem":
        """The problem whose solutions are the ceiling less these."""
        top = self.ceiling
        assert top is not None
        target = -descent(self.operator, self.target, top)
        return replace(self, target=target, start=top - self.start, offset=self.value(top))

    def capped(self, step: int = 0, lifted_at: int | None = None) -> dict[str, np.ndarray]:
        """The ceiling as an input, at the steps where it changes."""
        if self.ceiling is None or step not in (0, lifted_at):
            return {}
        return {"ceiling": self.ceiling + 1e30 * (step == lifted_at)}

    def perturbed(self, streams: Sequence[np.random.Generator], level: np.ndarray) -> "Problem":
        """The problem for data with more noise, which the image sees at this `level`."""
        operator = self.operator
        fitted = operator.forward(self.start)
        noise = np.stack([white_noise(rng, fitted[0]) for rng in streams])
        noise *= each(level * operator.norm**0.5, noise)
        target = self.target + operator.back_project(noise) / operator.norm
        # h is now known only up to a constant, which is kept.
        return replace(self, target=target, start=self.start + operator.direct(noise))

    def value(self, x: np.ndarray) -> np.ndarray:
        """h(x) for each slice, summed in float64."""
        return self.offset - inner(x, self.target + descent(self.operator, self.target, x)) / 2


def each(value: float | np.ndarray, images: np.ndarray) -> np.ndarray:
    """One float32 for each image of a batch, shaped to broadcast against it."""
    values = np.broadcast_to(np.ravel(value), len(images)).astype(np.float32)
    return values.reshape(-1, *[1] * (images.ndim - 1))


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each image's inner product, in float64."""
    return (a.astype(float) * b).reshape(len(a), -1).sum(1)


def descent(operator: Operator, target: Array, x: Array) -> Array:
    """−∇h(x) = b − Gx."""
    return target - operator.gram(x) * (1 / operator.norm)


def conjugate_gradients(
    operator: Operator, shift: Array, right: Array, steps: int, spread: Array = None
) -> Array:
    """Solve (G + shift/spread²)x = right from 0, with a fixed number of steps for each sample.

    `spread` has a value for each pixel, and is the preconditioner too. Without it, it is 1.
    """

    def spreading(x: Array) -> Array:
        return x if spread is None else spread * x

    x = None
    residual = direction = spreading(right)
    energy = dot(residual, residual)
    for step in range(steps):
        curved = spreading(operator.gram(spreading(direction)))
        image = curved * (1 / operator.norm) + shift * direction
        length = ratio(energy, dot(direction, image))
        x = length * direction if x is None else x + length * direction
        if step < steps - 1:
            residual = residual - length * image
            previous, energy = energy, dot(residual, residual)
            direction = residual + ratio(energy, previous) * direction
    return spreading(x)


def refuse_divergence(size: np.ndarray, start: np.ndarray, step: int) -> None:
    """`size` is ‖x‖² after this step, and `start` is the most that it could sensibly have been."""
    if not np.all(size <= 1e6 * start):
        cause = "grew without bound" if np.isfinite(size).all() else "stopped being finite"
        raise DivergenceError(
            f"The image {cause} at iteration {step + 1}. Use the default step and rho, float32, "
            "and a model made for these images."
        )
