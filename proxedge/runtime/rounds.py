"""A refiner that works in rounds. Each round looks at the data again, and corrects the image.

With G and b as in `DataTerm`, a round shows the network g = b − Gx and h = g − Gg beside the image.
The network returns the next image. The same step serves NumPy, a traced graph and training.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from proxedge.errors import DivergenceError, ProxedgeError
from proxedge.runtime.engine.arrays import Array, concatenate
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.methods.data_term import DataTerm, descent, each
from proxedge.runtime.models.manifest import MEMORY_CHANNELS
from proxedge.runtime.models.network import Network
from proxedge.runtime.problem import Problem

Join: TypeAlias = Callable[[list[Array], int], Array]
"""Concatenation along an axis, for the kind of array in use."""

_SPARSE, _MORE_IF_SPARSE = 0.2, 1.6
_DIVERGED = 10  # times the brightest value that they start from
_SLICES_AT_ONCE = 16  # so that a volume's channels are never all in memory


@dataclass(frozen=True, eq=False)
class Example:
    """A problem whose answer is known, to train on. Its arrays are on the working scale."""

    operator: Operator
    start: np.ndarray
    direct: np.ndarray
    target: np.ndarray
    level: float
    sampling: float
    truth: np.ndarray
    weight: np.ndarray
    """How much each pixel's error counts."""


def check_unknowns(problem: Problem) -> None:
    """The network knows grey images, and volumes of them."""
    if problem.ceiling is not None:
        raise ProxedgeError(
            "A refiner that works in rounds cannot be combined with disc_mu. Remove one of the two."
        )
    if len(problem.operator.image_shape) > len(problem.geometry.grid.shape) + bool(problem.parts):
        raise ProxedgeError(
            "This scanner solves for more than a grey image, such as its phase, and a refiner that "
            "works in rounds corrects only a grey image. Use a refiner without rounds."
        )


def first_state(
    x: np.ndarray, direct: np.ndarray, target: np.ndarray, level: ArrayLike, sampling: ArrayLike
) -> dict[str, np.ndarray]:
    """The arguments of the first round, for a batch on the working scale."""
    memory = np.zeros((*x.shape[:-2], MEMORY_CHANNELS, *x.shape[-2:]), np.float32)
    numbers: dict[str, ArrayLike] = {"level": level, "sampling": sampling, "progress": 0.0}
    images = {"x": x, "before": x, "memory": memory, "direct": direct, "target": target}
    return images | {name: each(number, x) for name, number in numbers.items()}


def rounds_for(rounds: int, sampling: float) -> int:
    """Few views leave much of the image unseen, and filling that in takes more rounds.

    >>> rounds_for(5, sampling=0.5), rounds_for(5, sampling=0.1)
    (5, 8)
    """
    return math.ceil(_MORE_IF_SPARSE * rounds) if sampling < _SPARSE else rounds


def progress_of(rounds: int) -> list[float]:
    """How far on each round is. The last is at 1."""
    return np.linspace(1, 0, rounds)[::-1].tolist()


def round_step(
    operator: Operator,
    network: Callable[[Array], Array],
    join: Join,
    *,
    x: Array,
    before: Array,
    memory: Array,
    direct: Array,
    target: Array,
    level: Array,
    sampling: Array,
    progress: Array,
) -> dict[str, Array]:
    """The network sees a volume slice by slice, each with how it differs from its neighbours.

    `sides` holds the distances from the new image to the two ends of its interval.
    """
    step = descent(operator, target, x)
    second = descent(operator, step, step)
    across = 0 * x
    if x.ndim == 4 and x.shape[1] > 1:
        across = (join([x[:, :1], x[:, :-1]], 1) + join([x[:, 1:], x[:, -1:]], 1)) / 2 - x
    sides = x.shape[-2:]
    images = [one.reshape(-1, 1, *sides) for one in (x, before, direct, step, second, across)]
    numbers = [
        (one + 0 * x[..., :1, :1]).reshape(-1, 1, 1, 1) for one in (level, sampling, progress)
    ]
    remembered = memory.reshape(-1, MEMORY_CHANNELS, *sides)
    answers = []
    for first in range(0, remembered.shape[0], _SLICES_AT_ONCE):
        some = slice(first, first + _SLICES_AT_ONCE)
        channels = [one[some] for one in images]
        blank = 0 * direct.reshape(-1, 1, *sides)[some]
        channels += [one[some] + blank for one in numbers]
        answers.append(network(join([*channels, remembered[some]], 1)))
    answer = join(answers, 0)
    return {
        "x": answer[:, :1].reshape(*x.shape),
        "before": x,
        "sides": answer[:, 1:3].reshape(*x.shape[:-2], 2, *sides),
        "memory": answer[:, 3:].reshape(*memory.shape),
    }


class Padded:
    """A network for channels of any size. Their last row and column are repeated as it needs."""

    def __init__(self, network: Callable[[Array], Array], multiple: int, join: Join) -> None:
        self._network, self._multiple, self._join = network, multiple, join

    def __call__(self, channels: Array) -> Array:
        rows, columns = channels.shape[-2:]
        if short := -rows % self._multiple:
            channels = self._join([channels, *[channels[..., -1:, :]] * short], 2)
        if short := -columns % self._multiple:
            channels = self._join([channels, *[channels[..., -1:]] * short], 3)
        return self._network(channels)[..., :rows, :columns]


class Rounds:
    """One model's rounds on one engine, which keeps their graph."""

    def __init__(self, network: Network) -> None:
        manifest = network.model.manifest
        assert manifest.rounds
        self._count, self._engine = manifest.rounds, network.engine
        self._network = Padded(network, manifest.multiple, concatenate)

    def __call__(
        self,
        term: DataTerm,
        x: np.ndarray,
        direct: np.ndarray,
        sampling: float,
        done: Callable[[], None],
    ) -> np.ndarray:
        """What they add to `x`, and the two sides, as `[batch, 3, ...]`. `done` follows each."""
        state = first_state(x, direct, term.target, term.level, sampling)
        loop = term.loop(self._engine, round_step, self._network, concatenate, **state)
        count = rounds_for(self._count, sampling)
        for progress in progress_of(count):
            loop.advance(progress=each(progress, x))
            done()
        refined = loop["x"]
        if not np.all(np.abs(refined) < _DIVERGED * (1 + np.abs(x).max())):
            raise DivergenceError(
                "The refiner's rounds diverged on this scan. Let them follow a solver, such as "
                'name = "pgd" with a model, or remove `refiner`.'
            )
        return np.stack([refined - x, *np.moveaxis(loop["sides"], -3, 0)], 1)
