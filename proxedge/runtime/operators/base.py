"""What a solver needs to know about a scanner."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.operators.primitives import Chain, Linear


class Operator(ABC):
    """A linear scanner y = Ax, and the data term ½‖y − Ax‖²_W that solvers minimise.

    `forward` is A and `weight` is W, with 0 ⪯ W ⪯ I. Arrays are float32 or complex64, with any
    leading axes as a batch.
    """

    image_shape: Shape
    data_shape: Shape
    forward: Linear
    weight: Linear = Chain()

    @abstractmethod
    def direct(self, data: np.ndarray) -> np.ndarray:
        """The classical reconstruction. It never stands in for the adjoint."""

    @property
    def entry_shape(self) -> Shape:
        """The shape of one slice's entry in a prepared scan."""
        return self.data_shape

    def for_slice(self, entry: np.ndarray) -> tuple["Operator", np.ndarray]:
        """One slice's own operator and measurements."""
        return self, entry

    @property
    def inputs(self) -> Mapping[str, np.ndarray]:
        """The float32 arrays in which the operators of slices differ. No graph holds them."""
        return {}

    def fed(self, **inputs: Array) -> "Operator":
        """This operator with other `inputs`, which may be traced, and stacked for a batch."""
        return self

    def shown(self, images: np.ndarray) -> np.ndarray:
        """The images on the protocol's grid, from the unknowns that were solved for."""
        return images

    def ceiling(self, data: np.ndarray) -> np.ndarray | None:
        """The most that each pixel can be, where that is known. Solvers then start from it."""
        return None

    @cached_property
    def gram(self) -> Linear:
        """AᴴWA. An operator overrides this where it has a faster form of the same map."""
        return self.forward.adjoint @ self.weight @ self.forward

    def back_project(self, data: np.ndarray) -> np.ndarray:
        """AᴴWy."""
        return self.forward.adjoint(self.weight(data))

    @cached_property
    def norm(self) -> float:
        """‖AᴴWA‖ by Lanczos iteration, which approaches it from below to within 1%."""
        from scipy.sparse.linalg import LinearOperator, eigsh

        size = math.prod(self.image_shape)

        def apply(x: np.ndarray) -> np.ndarray:
            return self.gram(x.astype(np.float32).reshape(self.image_shape)).ravel()

        matrix = LinearOperator((size, size), apply, dtype=np.float32)
        start = np.random.default_rng(0).standard_normal(size, np.float32)
        values = eigsh(matrix, 1, v0=start, tol=5e-3, ncv=min(size, 16), return_eigenvectors=False)
        return float(values[0])
