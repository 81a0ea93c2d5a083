"""The data term of a batch of slices, scaled so that its curvature is at most 1."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxedge.errors import DivergenceError
from proxedge.runtime.engine.arrays import Array, concatenate, dot, ratio
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.loops import HostLoop, Loop, Step
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.resuming import Place, SavedLoop
from proxedge.runtime.streams import white_noise
from proxedge.runtime.tuning import Tuning
from proxedge.runtime.units import scale_of

OperatorFor = Callable[..., Operator]
"""The operator of some inputs, such as ray weights. One graph is kept for each such function."""


@dataclass(frozen=True)
class DataTerm:
    """h(x) = ½‖y − Ax‖²_W / ‖AᴴWA‖, whose gradient is Gx − b with ‖G‖ = 1."""

    operator_for: OperatorFor
    inputs: Mapping[str, np.ndarray]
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
    colourings: tuple[Callable[[np.ndarray], np.ndarray], ...] = ()
    """For each slice, what makes white noise like its own. With none, the noise is white."""
    tuning: Tuning = field(default_factory=Tuning)
    saved_in: Place | None = None

    @classmethod
    def of(
        cls,
        operator_for: OperatorFor,
        data: np.ndarray,
        noise_std: float | np.ndarray,
        *,
        inputs: Mapping[str, np.ndarray] | None = None,
        start: np.ndarray | None = None,
        ceiling: np.ndarray | None = None,
        colourings: tuple[Callable[[np.ndarray], np.ndarray], ...] = (),
    ) -> "DataTerm":
        """That of `data[slices, ...]`, whose entries have this much noise."""
        inputs = inputs or {}
        operator = operator_for(**inputs)
        weighted = operator.weight(data)
        target = operator.adjoint(weighted) / operator.norm
        noise = each(np.asarray(noise_std) / operator.norm**0.5, target)
        energy = (data.conj() * weighted).real.reshape(len(data), -1).sum(1, float)
        start = start if ceiling is None else ceiling
        start = operator.direct(data) if start is None else start
        peak = np.array([scale_of(image, "magnitude").span for image in start])
        offset = energy / (2 * operator.norm)
        return cls(operator_for, inputs, target, start, noise, offset, peak, ceiling, colourings)

    @cached_property
    def operator(self) -> Operator:
        return self.operator_for(**self.inputs)

    @property
    def level(self) -> np.ndarray:
        """The noise to reckon with. No model fits a scan exactly, so it is never quite 0."""
        return np.hypot(self.noise.ravel(), self.tuning.mismatch * self.peak)

    def loop(self, engine: Engine, step: Step, *fixed: Any, **values: np.ndarray) -> Loop:
        """A loop over `step(operator, *fixed, **values)`. One graph serves every slice."""
        if engine.traced and self.operator.traceable:
            graph = step, self.operator_for, tuple(self.inputs), *fixed
            loop = engine.loop(_step_from_inputs, *graph, **self.inputs, **values)
        else:
            loop = HostLoop(partial(step, self.operator, *fixed), values)
        return SavedLoop(loop, self.saved_in) if self.saved_in else loop

    @property
    def _arrays(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray)}

    def part(self, index: int) -> "DataTerm":
        """One slice's."""
        one = slice(index, index + 1)
        arrays: dict[str, Any] = {name: x[one] for name, x in self._arrays.items()}
        inputs = {name: x[one] for name, x in self.inputs.items()}
        return replace(self, inputs=inputs, colourings=self.colourings[one], **arrays)

    @staticmethod
    def joined(parts: Sequence["DataTerm"]) -> "DataTerm":
        first, each_one = parts[0], [part._arrays for part in parts]
        arrays = {name: concatenate([x[name] for x in each_one]) for name in each_one[0]}
        inputs = {name: concatenate([x.inputs[name] for x in parts]) for name in first.inputs}
        colourings = tuple(own for part in parts for own in part.colourings)
        return replace(first, inputs=inputs, colourings=colourings, **arrays)

    def scaled(self, factor: np.ndarray) -> "DataTerm":
        """The term whose minimisers are these times `factor`, one for each slice."""
        names = self._arrays.keys() & {"target", "start", "noise", "ceiling"}
        arrays = {name: self._arrays[name] * each(factor, self.start) for name in names}
        return replace(self, offset=self.offset * factor**2, peak=self.peak * factor, **arrays)

    def complement(self) -> "DataTerm":
        """The term of the ceiling less x."""
        assert self.ceiling is not None
        target, start = (
            -descent(self.operator, self.target, self.ceiling),
            self.ceiling - self.start,
        )
        return replace(self, target=target, start=start, offset=self.value(self.ceiling))

    def capped(self, step: int = 0, lifted_at: int | None = None) -> dict[str, np.ndarray]:
        """The ceiling as an input, at the steps where it changes."""
        if self.ceiling is None or step not in (0, lifted_at):
            return {}
        return {"ceiling": self.ceiling + 1e30 * (step == lifted_at)}

    def perturbed(self, streams: Sequence[np.random.Generator]) -> "DataTerm":
        """The term of data with as much noise again."""
        operator = self.operator
        like = operator.forward(self.start)[0]
        noise = np.stack([white_noise(rng, like) for rng in streams])
        for own, colouring in zip(noise, self.colourings, strict=False):
            own[...] = colouring(own)
        noise *= each(self.level * operator.norm**0.5, noise)
        target = self.target + operator.adjoint(operator.weight(noise)) / operator.norm
        # h is now known only up to a constant, which is kept.
        return replace(self, target=target, start=self.start + operator.direct(noise))

    def value(self, x: np.ndarray) -> np.ndarray:
        """h(x) for each slice, summed in float64."""
        return self.offset - inner(x, self.target + descent(self.operator, self.target, x)) / 2


def _step_from_inputs(
    step: Step, operator_for: OperatorFor, names: tuple[str, ...], *fixed: Any, **values: Array
) -> Mapping[str, Array]:
    return step(operator_for(**{name: values.pop(name) for name in names}), *fixed, **values)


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
            f"The image {cause} at iteration {step + 1}. Leave step and rho at their defaults, "
            "keep precision at float32, and use a model made for these images."
        )
