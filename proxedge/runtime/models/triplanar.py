"""A prior that acts in the axial, coronal and sagittal planes of a volume."""

from collections.abc import Callable

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.prior import Prior


class Triplanar(Prior):
    """The mean of a model's three answers, for images of `shape` (slices, ..., rows, columns).

    For an LPN, that is the gradient of the mean of three convex potentials, so it is a prox too.
    """

    def __init__(self, model: Model, shape: Shape, engine: Engine) -> None:
        super().__init__(model, shape, engine)
        between, rows, columns = range(2, len(shape) - 1), len(shape) - 1, len(shape)
        orders = [
            (0, 1, *between, rows, columns),
            (0, rows, *between, 1, columns),
            (0, columns, *between, 1, rows),
        ]
        self._turned = {
            order: Prior(model, tuple(shape[axis - 1] for axis in order[1:]), engine)
            for order in orders
        }

    def _mean(self, answer: Callable[..., Array], *images: Array) -> Array:
        total: Array = 0
        for order, prior in self._turned.items():
            turned = answer(prior, *(x.transpose(*order) for x in images))
            total += turned.transpose(*np.argsort(order).tolist())
        return total / 3

    def __call__(self, x: Array, sigma: Array) -> Array:
        return self._mean(lambda prior, x: prior(x, sigma), x)

    def pull_back(self, x: Array, sigma: Array, cotangent: Array) -> Array:
        return self._mean(lambda prior, x, y: prior.pull_back(x, sigma, y), x, cotangent)

    def potential(self, x: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        turned = (
            prior.potential(x.transpose(order), sigma) for order, prior in self._turned.items()
        )
        return np.mean(list(turned), 0)
