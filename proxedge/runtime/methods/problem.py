"""The data term of a batch of slices, scaled so that its curvature is at most 1."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxedge.errors import DivergenceError
from proxedge.runtime.engine.arrays import Array, concatenate, dot, ratio
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.loops import BoundLoop, HostLoop, Loop, Step
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.resuming import Place, SavedLoop
from proxedge.runtime.streams import white_noise
from proxedge.runtime.tuning import Tuning
from proxedge.runtime.units import scale_of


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
    peak: np.ndarray
    """A bright value of each direct reconstruction."""
    ceiling: np.ndarray | None = None
    """The most that TV or a warm-up allows each pixel to be."""
    tuning: Tuning = field(default_factory=Tuning)
    saved_in: Place | None = None

    @classmethod
    def of(cls, operator: Operator, data: np.ndarray, noise_std: float | np.ndarray) -> "Problem":
        """The problem for `data[slices, ...]`, whose entries have this much noise."""
        weighted = operator.weight(data)
        target = operator.forward.adjoint(weighted) / operator.norm
        noise = each(np.asarray(noise_std) / operator.norm**0.5, target)
        energy = (data.conj() * weighted).real.reshape(len(data), -1).sum(1, float)
        ceiling = operator.ceiling(data)
        start = operator.direct(data) if ceiling is None else ceiling
        peak = np.array([scale_of(image, "magnitude").span for image in start])
        return cls(operator, target, start, noise, energy / (2 * operator.norm), peak, ceiling)

    @property
    def level(self) -> np.ndarray:
        """The noise to reckon with. No model fits a scan exactly, so it is never quite 0."""
        return np.hypot(self.noise.ravel(), self.tuning.mismatch * self.peak)

    def loop(self, engine: Engine, step: Step, *fixed: Any, **values: np.ndarray) -> Loop:
        """A loop over `step(operator, *fixed, **values)`. One graph serves every slice."""
        operator = self.operator
        if not (engine.traced and operator.traceable):
            loop: BoundLoop = HostLoop(partial(step, operator, *fixed), values)
        elif not operator.inputs:
            loop = engine.loop(step, operator, *fixed, **values)
        else:
            loop = engine.loop(
                _fed_step, step, operator.shared, *fixed, **operator.inputs, **values
            )
        return SavedLoop(loop, self.saved_in) if self.saved_in else loop

    @property
    def _arrays(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray)}

    def part(self, index: int, operator: Operator) -> "Problem":
        """One slice's, with its own operator."""
        arrays: dict[str, Any] = {name: x[index : index + 1] for name, x in self._arrays.items()}
        return replace(self, operator=operator, **arrays)

    @staticmethod
    def joined(parts: Sequence["Problem"]) -> "Problem":
        first, each_one = parts[0], [part._arrays for part in parts]
        arrays = {name: concatenate([x[name] for x in each_one]) for name in each_one[0]}
        return replace(first, operator=first.operator.joined([x.operator for x in parts]), **arrays)

    def scaled(self, factor: np.ndarray) -> "Problem":
        """The problem whose solutions are these times `factor`, one for each slice."""
        target, start, noise = (x * each(factor, x) for x in (self.target, self.start, self.noise))
        ceiling = None if self.ceiling is None else self.ceiling * each(factor, start)
        offset, peak = self.offset * factor**2, self.peak * factor
        return Problem(self.operator, target, start, noise, offset, peak, ceiling, self.tuning)

    def shortfall(self, top: np.ndarray) -> "Problem":
        """The problem whose solutions are `top` less these."""
        target = -descent(self.operator, self.target, top)
        return replace(self, target=target, start=top - self.start, offset=self.value(top))

    def capped(self, step: int = 0, lifted_at: int | None = None) -> dict[str, np.ndarray]:
        """The ceiling as an input, at the steps where it changes."""
        if self.ceiling is None or step not in (0, lifted_at):
            return {}
        return {"ceiling": self.ceiling + 1e30 * (step == lifted_at)}

    def perturbed(self, streams: Sequence[np.random.Generator]) -> "Problem":
        """The problem for data with as much noise again."""
        operator = self.operator
        fitted = operator.forward(self.start)
        noise = operator.coloured(np.stack([white_noise(rng, fitted[0]) for rng in streams]))
        noise *= each(self.level * operator.norm**0.5, noise)
        target = self.target + operator.back_project(noise) / operator.norm
        # h is now known only up to a constant, which is kept.
        return replace(self, target=target, start=self.start + operator.direct(noise))

    def value(self, x: np.ndarray) -> np.ndarray:
        """h(x) for each slice, summed in float64."""
        return self.offset - inner(x, self.target + descent(self.operator, self.target, x)) / 2


def _fed_step(step: Step, shared: Operator, *fixed: Any, **values: Array) -> Mapping[str, Array]:
    operator = shared.fed(**{name: values.pop(name) for name in shared.inputs})
    return step(operator, *fixed, **values)


def each(value: ArrayLike, images: np.ndarray) -> np.ndarray:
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
