"""Operators that users bring: two functions, a matrix, or a SciPy `LinearOperator`."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.linear.primitives import Linear, Parts
from proxedge.runtime.streams import white_noise

Function = Callable[[np.ndarray], np.ndarray]

_TOLERANCE = 1e-3
_one_at_a_time = threading.RLock()  # users' functions need not be safe in threads


@dataclass(frozen=True, eq=False)
class _Function(Linear):
    """A function of one array, applied to each of a batch."""

    function: Function
    opposite: Function
    source: Shape
    target: Shape
    transposed: bool = False

    @property
    def adjoint(self) -> Linear:
        return _Function(
            self.opposite, self.function, self.target, self.source, not self.transposed
        )

    def compute(self, x: np.ndarray) -> np.ndarray:
        name, x = "adjoint" if self.transposed else "forward", np.asarray(x)
        with _one_at_a_time:
            # Copies, since a function may write to its argument, or reuse what it returns.
            results = [np.array(self.function(one.copy())) for one in x.reshape(-1, *self.source)]
        if results[0].size != math.prod(self.target):
            raise ProxedgeError(
                f"The operator's {name} returns shape {results[0].shape}, where {self.target} is "
                "needed. Correct the function, or the shapes."
            )
        y = np.reshape(results, (*x.shape[: -len(self.source)], *self.target))
        is_complex = np.iscomplexobj(y) and not self.transposed  # images are real
        return y.astype(np.complex64) if is_complex else y.real.astype(np.float32)

    def record(self, x: Parts) -> Parts:
        raise TypeError("a Python function cannot be traced")


class FromFunctions(Operator):
    traceable = False

    def __init__(
        self,
        forward: Function,
        adjoint: Function,
        image_shape: int | Sequence[int],
        data_shape: int | Sequence[int] | None = None,
        identity: str | None = None,
    ) -> None:
        self.image_shape, self.identity = _shape(image_shape), identity
        if data_shape is None:
            data_shape = np.shape(forward(np.zeros(self.image_shape, np.float32))) or 1
        self.data_shape = _shape(data_shape)
        self._matrix = _Function(forward, adjoint, self.image_shape, self.data_shape)
        _check(self)


def _shape(sides: int | Sequence[int]) -> Shape:
    return tuple(np.atleast_1d(sides).tolist())


def _check(operator: Operator) -> None:
    """Refuse unless A is linear and ⟨Ax, y⟩ = ⟨x, Aᴴy⟩, on random arrays."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4, *operator.image_shape), np.float32)
    forward = operator.forward(x)
    y = white_noise(rng, forward)
    backward = operator.adjoint(y)
    if not (np.isfinite(forward).all() and np.isfinite(backward).all() and forward.any()):
        raise ProxedgeError(
            "The operator returns zeros, or values that are not finite. Check its forward function "
            "and its adjoint."
        )
    mixed = operator.forward(2 * x[0] - 3 * x[1]) - (2 * forward[0] - 3 * forward[1])
    if np.abs(mixed).max() > 10 * _TOLERANCE * np.abs(forward).max():
        raise ProxedgeError(
            "The operator is not linear. Take any offset, noise or clipping out of its forward."
        )
    # Between unrelated random arrays each product is about ‖Ax‖, and so is a wrong one's gap.
    left = np.conj(forward.reshape(4, -1).astype(complex)) @ y.reshape(4, -1).T
    right = x.reshape(4, -1).astype(float) @ backward.reshape(4, -1).T
    gap = np.linalg.norm(left.real - right) / np.linalg.norm(left.real)
    if gap > _TOLERANCE:
        raise ProxedgeError(
            f"The operator's adjoint is wrong: ⟨Ax, y⟩ and ⟨x, Aᴴy⟩ differ by {gap:.1%}. Give the "
            "conjugate transpose, and not an inverse or a filtered back-projection."
        )


def as_operator(given: Any) -> Operator:
    """An `Operator` as it is, and a matrix or a `LinearOperator` as one on flat arrays."""
    from scipy.sparse.linalg import aslinearoperator

    if isinstance(given, Operator):
        return given
    try:
        linear = aslinearoperator(given)
        rows, columns = linear.shape
        return FromFunctions(linear.matvec, linear.rmatvec, columns, rows)
    except NotImplementedError:
        raise ProxedgeError("The LinearOperator has no adjoint. Give it an rmatvec.") from None
    except ProxedgeError:
        raise
    except (TypeError, ValueError) as error:
        raise ProxedgeError(
            f"The operator, a {type(given).__name__}, cannot be used ({error}). Give a matrix, a "
            "SciPy LinearOperator, or proxedge.Operator.from_functions(...)."
        ) from error


def on_grid(operator: Operator, shape: Shape) -> Operator:
    """The same map, from images of this shape."""
    own = tuple(operator.image_shape)
    return FromFunctions(
        lambda x: operator.forward(x.reshape(own)), operator.adjoint, shape, operator.data_shape
    )
