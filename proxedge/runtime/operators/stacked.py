"""Adjacent slices, each with its own data, as one volume."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.operators.base import Noise, Operator
from proxedge.runtime.operators.primitives import Diagonal, Linear


class Stacked(Operator):
    """A volume has one noise level: its slices' lower quartile. Noisier slices get less weight."""

    def __init__(self, single: Operator, slices: int) -> None:
        self.shared, self.traceable = self, single.traceable
        self.image_shape = (slices, *single.image_shape)
        self.data_shape = (slices, *single.data_shape)
        self._single, self._each = single, [single] * slices
        self._set(single, np.ones(slices, np.float32))

    def _set(self, inner: Operator, trust: Array) -> None:
        self._inner, self._trust, self.forward = inner, trust, inner.forward
        self.weight = Diagonal(self._trust_like(inner.data_shape)) @ inner.weight
        vars(self).pop("gram", None)

    def _trust_like(self, shape: tuple[int, ...]) -> Array:
        return self._trust.reshape(*self._trust.shape, *[1] * len(shape))

    def of(self, each: Sequence[Operator], levels: np.ndarray) -> Self:
        """The operator of slices that have these operators and noise levels."""
        level, own = float(np.quantile(levels, 0.25)), copy.copy(self)
        trust = (
            np.divide(level, levels, out=np.ones_like(levels), where=(levels > level) & (level > 0))
            ** 2
        )
        own._set(self._single.joined(each), trust.astype(np.float32))
        own._each, own.noise = list(each), Noise(level, level)
        return own

    @cached_property
    def gram(self) -> Linear:
        return Diagonal(self._trust_like(self._single.image_shape)) @ self._inner.gram

    @property
    def norm(self) -> float:
        return self._single.norm

    @property
    def inputs(self) -> Mapping[str, np.ndarray]:
        return {**self._inner.inputs, "trust": self._trust}

    def fed(self, **inputs: Array) -> Self:
        other, trust = copy.copy(self), inputs.pop("trust")
        other._set(self._single.fed(**inputs), trust)
        return other

    def coloured(self, white: np.ndarray) -> np.ndarray:
        return self._inner.coloured(white) / np.sqrt(self._trust_like(self._single.data_shape))

    def direct(self, data: np.ndarray) -> np.ndarray:
        if self._single.inputs:
            return self._inner.direct(data)
        flat = self._single.direct(data.reshape(-1, *self._single.data_shape))
        return flat.reshape(len(data), *self.image_shape)

    def ceiling(self, data: np.ndarray) -> np.ndarray | None:
        flat = self._single.ceiling(data.reshape(-1, *self._single.data_shape))
        return None if flat is None else flat.reshape(len(data), *self.image_shape)

    def _by_slice(self, step: Callable[[Operator, Any], Any], x: np.ndarray, axis: int) -> Any:
        return np.stack(list(map(step, self._each, np.moveaxis(x, axis, 0))), axis)

    def shown(self, unknowns: np.ndarray) -> np.ndarray:
        axis = unknowns.ndim - len(self.image_shape)
        return self._by_slice(lambda own, x: own.shown(x), unknowns, axis)

    def unknowns(self, images: np.ndarray) -> np.ndarray:
        return self._by_slice(lambda own, x: own.unknowns(x), images, 0)
