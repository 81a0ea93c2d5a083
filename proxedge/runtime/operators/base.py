"""What a solver needs to know about a scanner."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxedge.runtime.engine.arrays import Array, stacked
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.operators.lanczos import largest_eigenvalue
from proxedge.runtime.operators.primitives import Chain, Linear
from proxedge.runtime.operators.smooth import plain_fit


@dataclass(frozen=True)
class Noise:
    """The noise of one slice's data."""

    std: float
    """Its root mean square."""
    level: float
    """The standard deviation of data that have full weight. Strengths follow from this."""
    photons: float | None = None
    """The count of a ray through air, where rays are weighted by their counts."""


class Operator:
    """A linear scanner y = Ax, and the data term ½‖y − Ax‖²_W that solvers minimise.

    `forward` is A and `weight` is W, with 0 ⪯ W ⪯ I. Arrays are float32 or complex64, with any
    leading axes as a batch. To give your own, use `from_functions`. Of the members, only that,
    the shapes, `identity`, `forward`, `adjoint`, `gram`, `norm` and `direct` are public.
    """

    image_shape: Shape
    data_shape: Shape
    forward: Linear
    weight: Linear = Chain()
    identity: str | None = None
    """A name that stands for a user's operator in the protocol's fingerprint."""
    traceable = True
    """If not, its products run on NumPy, and only the network runs on the device."""
    volumetric = False
    """Whether its images are whole volumes."""
    shared: Operator
    """If it has `inputs`: the operator of the whole geometry, under which its graph is kept."""
    noise: Noise | None = None
    """Of a slice's own operator whose weight follows uneven noise."""

    @staticmethod
    def from_functions(
        forward: Callable[[np.ndarray], np.ndarray],
        adjoint: Callable[[np.ndarray], np.ndarray],
        image_shape: int | Sequence[int],
        data_shape: int | Sequence[int] | None = None,
        *,
        identity: str | None = None,
    ) -> Operator:
        """An operator from two functions of one array each. A wrong adjoint is refused.

        Images are real, and data may be complex. Change `identity` whenever the operator changes:
        it is all that ties a calibration to it.

        >>> A = Operator.from_functions(lambda x: 2 * x, lambda y: 2 * y, (4, 4))
        >>> A.data_shape, round(A.norm)
        ((4, 4), 4)
        """
        from proxedge.runtime.operators.custom import FromFunctions

        return FromFunctions(forward, adjoint, image_shape, data_shape, identity)

    def adjoint(self, data: np.ndarray) -> np.ndarray:
        """Aᴴy."""
        return self.forward.adjoint(data)

    def direct(self, data: np.ndarray) -> np.ndarray:
        """The classical reconstruction, from which solvers start. By default, a smooth fit."""
        return plain_fit(self.forward, self.image_shape, data)

    def for_slice(self, data: np.ndarray, **beside: np.ndarray) -> tuple[Operator, np.ndarray]:
        """One slice's own operator and measurements."""
        return self, data

    @property
    def inputs(self) -> Mapping[str, np.ndarray]:
        """The float32 arrays in which the operators of slices differ. No graph holds them."""
        return {}

    def fed(self, **inputs: Array) -> Operator:
        """This operator with other `inputs`, which may be traced, and stacked for a batch."""
        return self

    def joined(self, operators: Sequence[Operator]) -> Operator:
        """The operator of a batch, from those that `for_slice` gave for its slices."""
        inputs = [operator.inputs for operator in operators]
        return self.fed(**{name: stacked([each[name] for each in inputs]) for name in inputs[0]})

    def coloured(self, white: np.ndarray) -> np.ndarray:
        """Unit white noise, made like the data's own at a `Noise.level` of 1."""
        return white

    def whitened(self, residual: np.ndarray) -> np.ndarray:
        """The reverse of `coloured`, with 0 for data that count for nothing."""
        return residual

    def shown(self, unknowns: np.ndarray) -> np.ndarray:
        """The images on the protocol's grid, from what was solved for."""
        return unknowns

    def unknowns(self, images: np.ndarray) -> np.ndarray:
        """What would be `shown` as these images."""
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
        """‖AᴴWA‖, to within 1%."""
        return self.estimated_norm()

    def estimated_norm(self) -> float:
        """By Lanczos iteration, which approaches it from below."""
        from scipy.sparse.linalg import LinearOperator, eigsh

        if self.volumetric:
            return largest_eigenvalue(self.gram, self.image_shape)
        size = math.prod(self.image_shape)

        def apply(x: np.ndarray) -> np.ndarray:
            return self.gram(x.astype(np.float32).reshape(self.image_shape)).ravel()

        matrix = LinearOperator((size, size), apply, dtype=np.float32)
        start = np.random.default_rng(0).standard_normal(size, np.float32)
        values = eigsh(matrix, 1, v0=start, tol=5e-3, ncv=min(size, 16), return_eigenvectors=False)
        return float(values[0])
