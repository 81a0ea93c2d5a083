"""One unit to solve: a slice, a slab of slices or a volume, with all that is its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from proxedge.runtime.units import Scale

if TYPE_CHECKING:
    from proxedge.runtime.geometry import Geometry
    from proxedge.runtime.linear.operator import Operator
    from proxedge.runtime.methods.data_term import DataTerm


@dataclass(frozen=True, eq=False)
class Noise:
    std: float
    """Its root mean square."""
    level: float
    """The standard deviation of data that have full weight. Strengths follow from this."""
    photons: float | None = None
    """The count of a ray through air, where rays are weighted by their counts."""
    whitening: np.ndarray | float = 1.0
    """The factor that brings each datum's noise to `level`. It is 0 for data that are not used."""
    colouring: Callable[[np.ndarray], np.ndarray] | None = None
    """What makes white noise like this, where that takes more than to undo `whitening`."""

    def coloured(self, white: np.ndarray) -> np.ndarray:
        """Unit white noise, made like this at a `level` of 1."""
        if self.colouring:
            return self.colouring(white)
        used = np.asarray(self.whitening) > 0
        return np.divide(white, self.whitening, out=np.zeros_like(white), where=used)


@dataclass(frozen=True, eq=False)
class Problem:
    """The *unknowns* are what is solved for. They may hold more than the image does, such as MRI's
    phase, or a margin that the data see too."""

    geometry: Geometry
    data: np.ndarray
    noise: Noise
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The float32 arrays from which its operator is made, such as ray weights or coil maps. They
    are inputs of a traced graph, so one graph serves every slice."""
    ceiling: np.ndarray | None = None
    """The most that each unknown can be, where that is known."""
    gain: np.ndarray | float = 1.0
    """Multiplies the image. It is what normalising the coil maps took out of it."""
    outside: np.ndarray | float = 0.0
    """What the data hold of things that lie outside the unknowns' grid."""
    start: np.ndarray | None = None
    """The direct reconstruction, as the operator takes it, if the data alone do not give it."""
    corrections: Mapping[str, float] = field(default_factory=dict)
    """For the record: what was corrected, each with its share from 0 to 1."""
    parts: tuple[Problem, ...] = ()
    """A slab's slices, each of which has its own data to be judged by."""
    slices: range = range(1)
    """Those of the result that it gives."""
    margin: int = 0
    """How many slices before those it solves for too."""
    # The rest is filled in as it is prepared.
    direct: np.ndarray | None = None
    """The direct image, in physical units."""
    working_direct: np.ndarray | None = None
    """The same as unknowns on the working scale, whatever a solver starts from."""
    term: DataTerm | None = None
    scale: Scale = Scale(0.0, 1.0)  # noqa: RUF009 - it is frozen
    """The map between physical units and the `term`'s working scale."""

    @cached_property
    def operator(self) -> Operator:
        return self.geometry.operator_for(**self.inputs)

    @property
    def inside(self) -> np.ndarray:
        """y, the data that the unknowns have to explain."""
        return self.data - self.outside if np.ndim(self.outside) else self.data

    def to_image(self, unknowns: np.ndarray) -> np.ndarray:
        image = self.geometry.to_image(unknowns)
        return image * self.gain if np.ndim(self.gain) else image

    def to_unknowns(self, image: np.ndarray) -> np.ndarray:
        gain = np.where(self.gain, self.gain, 1).astype(np.float32)
        return self.geometry.to_unknowns(image / gain)

    def physical(self, x: np.ndarray) -> np.ndarray:
        """A solver's iterate as unknowns in physical units."""
        ceiling = self.term.ceiling if self.term else None
        return self.scale.to_physical(x if ceiling is None else ceiling[0] - x)

    def residual(self, unknowns: np.ndarray) -> np.ndarray:
        """Ax − y, for unknowns in physical units."""
        return self.operator.forward(self.geometry.scale.to_working(unknowns)) - self.inside

    def residual_size(self, residual: np.ndarray) -> float:
        """Its root mean square once it is whitened, to set beside the noise's level."""
        return root_mean_square(residual * self.noise.whitening)

    def misfit(self, unknowns: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """How a whole gradient step on the data would change the image."""
        operator = self.operator
        gradient = operator.adjoint(operator.weight(residual))
        step = gradient * (self.geometry.scale.span / operator.norm)
        return self.to_image(unknowns - step) - self.to_image(unknowns)


def own_starts(problems: Sequence[Problem]) -> np.ndarray | None:
    """The direct reconstructions of problems of one geometry, if any brings its own."""
    if all(one.start is None for one in problems):
        return None
    return np.stack([x.operator.direct(x.data) if x.start is None else x.start for x in problems])


def robust_std(noise: np.ndarray) -> float:
    """Of noise about zero, from its median size. Exact zeros count as not measured."""
    size = np.abs(noise)
    return float(np.median(size[size > 0])) / 0.6745 if size.any() else 0.0


def root_mean_square(values: np.ndarray) -> float:
    """Over what was measured: the rest is exactly 0."""
    parts = np.stack([values.real, values.imag]) if np.iscomplexobj(values) else values
    return float(np.sqrt(np.square(parts, dtype=float).sum() / max(1, np.count_nonzero(parts))))
