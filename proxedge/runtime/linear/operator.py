"""What a solver needs to know about a scanner: a linear map, with its shapes checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.primitives import Chain, Linear, Parts
from proxedge.runtime.linear.smooth import plain_fit


class Operator:
    """A linear scanner y = Ax, and the data term ½‖y − Ax‖²_W that solvers minimise.

    Arrays are float32 or complex64, with any leading axes as a batch. To give your own, use
    `from_functions`. A subclass sets the shapes and `_matrix`, and may know a better `_direct` and
    a faster `_normal`.
    """

    image_shape: Shape
    data_shape: Shape
    _matrix: Linear
    weight: Linear = Chain()
    """W, with 0 ⪯ W ⪯ I."""
    identity: str | None = None
    """A name that stands for a user's operator in the protocol's fingerprint."""
    traceable = True
    """If not, its products run on NumPy, and only the network runs on the device."""

    @staticmethod
    def from_functions(
        forward: Callable[[np.ndarray], np.ndarray],
        adjoint: Callable[[np.ndarray], np.ndarray],
        image_shape: int | Sequence[int],
        data_shape: int | Sequence[int] | None = None,
        *,
        identity: str | None = None,
    ) -> Operator:
        """Make an operator from two functions of one array each. A wrong adjoint is refused.

        Args:
            forward: Maps a real image to its data, which may be complex.
            adjoint: Maps data back to an image.
            image_shape: The shape of one image.
            data_shape: The shape of its data. By default it is found by calling `forward`.
            identity: Any text that names this operator. It is all that ties a calibration to the
                operator, so change it whenever the operator changes.

        Examples:
            >>> A = Operator.from_functions(lambda x: 2 * x, lambda y: 2 * y, (4, 4))
            >>> A.data_shape, round(A.norm)
            ((4, 4), 4)
        """
        from proxedge.runtime.linear.functions import FromFunctions

        return FromFunctions(forward, adjoint, image_shape, data_shape, identity)

    @cached_property
    def forward(self) -> Linear:
        """A."""
        return _Checked(self._matrix, self.image_shape, self.data_shape)

    def adjoint(self, data: np.ndarray) -> np.ndarray:
        """Aᴴy."""
        return self.forward.adjoint(data)

    @cached_property
    def gram(self) -> Linear:
        """AᴴWA."""
        return _Checked(self._normal(), self.image_shape, self.image_shape)

    @cached_property
    def norm(self) -> float:
        """‖AᴴWA‖, to within 1%."""
        return self.norm_of(self.gram)

    def direct(self, data: np.ndarray) -> np.ndarray:
        """The classical reconstruction, from which solvers start."""
        _check(np.shape(data), self.data_shape)
        return self._direct(data)

    def _normal(self) -> Linear:
        return self._matrix.adjoint @ self.weight @ self._matrix

    def _direct(self, data: np.ndarray) -> np.ndarray:
        return plain_fit(self._matrix, self.image_shape, data)

    def norm_of(self, gram: Linear) -> float:
        """The largest eigenvalue of a map of its images, by Lanczos iteration from below."""
        from scipy.sparse.linalg import LinearOperator, eigsh

        size = math.prod(self.image_shape)

        def apply(x: np.ndarray) -> np.ndarray:
            return gram(x.astype(np.float32).reshape(self.image_shape)).ravel()

        matrix = LinearOperator((size, size), apply, dtype=np.float32)
        start = np.random.default_rng(0).standard_normal(size, np.float32)
        values = eigsh(matrix, 1, v0=start, tol=5e-3, ncv=min(size, 16), return_eigenvectors=False)
        return float(values[0])


@dataclass(frozen=True, eq=False)
class _Checked(Linear):
    """A map that refuses any other shape. NumPy would broadcast some of those in silence."""

    inner: Linear
    source: Shape
    target: Shape

    @cached_property
    def adjoint(self) -> Linear:
        return _Checked(self.inner.adjoint, self.target, self.source)

    def compute(self, x: np.ndarray) -> np.ndarray:
        _check(np.shape(x), self.source)
        return self.inner.compute(x)

    def record(self, x: Parts) -> Parts:
        _check(x.real.shape, self.source)
        return self.inner.record(x)


def _check(shape: Shape, wanted: Shape) -> None:
    if tuple(shape[-len(wanted) :]) != tuple(wanted):
        raise ProxedgeError(
            f"The operator takes arrays of shape {wanted}, and got {shape}. Reshape the array."
        )
