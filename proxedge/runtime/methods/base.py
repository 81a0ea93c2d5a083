"""What every method provides."""

from abc import abstractmethod
from collections.abc import Sequence
from os import PathLike, fspath
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, InstanceOf, PlainSerializer, model_validator

from proxedge.calib.quantiles import least_samples
from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.providers import Precision
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.grid import Grid
from proxedge.runtime.methods.data_term import DataTerm
from proxedge.runtime.methods.iteration import Run, Watch
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.records import Theorem
from proxedge.runtime.settings import Settings
from proxedge.runtime.tuning import Tuning

Strength = Annotated[float, Field(ge=1e-4, le=1e4)]
Steps = Annotated[int, Field(ge=1, le=100_000)]
Samples = Annotated[int, Field(ge=1, le=1024)]
CgSteps = Annotated[int, Field(ge=1, le=100)]
Tolerance = Annotated[float, Field(ge=0, lt=1)]
Sigmas = Annotated[
    tuple[Annotated[float, Field(ge=1e-6, le=1e4)], ...],
    BeforeValidator(lambda given: (given,) if isinstance(given, int | float) else given),
    Field(min_length=1, max_length=100_000),
]
Streams = Sequence[np.random.Generator]
NamedModel = Annotated[
    str | InstanceOf[Model],
    BeforeValidator(lambda given: fspath(given) if isinstance(given, PathLike) else given),
    PlainSerializer(lambda given: given.digest() if isinstance(given, Model) else given, str),
]
"""A bundled model's name, a file, or the model once it is read. A record names its weights."""


class Method(Settings):
    name: str

    @property
    def models(self) -> dict[str, str | Model]:
        """The keys that name a model, with their values."""
        return {}

    @property
    def networks(self) -> list[Model]:
        """Those of its `models` that have been read."""
        return [model for model in self.models.values() if isinstance(model, Model)]

    @property
    def network(self) -> Model | None:
        return None

    def refining(self, grid: Grid) -> Model | None:
        """The refiner that follows it, if any."""
        return None

    @property
    def draws(self) -> int:
        """How many times it runs on each slice."""
        return 1

    @property
    def noise_kept(self) -> float:
        """The share of the direct image's noise that its result is to have."""
        return 0.0

    @property
    def across_slices(self) -> bool:
        """Whether its prior acts in three planes."""
        return False

    @property
    def gives_intervals(self) -> bool:
        return self.draws > 1 or "refiner" in self.models

    @property
    def arithmetic(self) -> Precision:
        return "float32"

    def geometry(self, geometry: Geometry) -> Geometry:
        """The scanner's geometry, as this method uses it."""
        return geometry

    def resolved(self, tuning: Tuning) -> Self:
        """This table with the defaults that depend on the scanner."""
        return self

    def theorem(self) -> Theorem:
        return uncovered(f"it is a theorem about PGD and ADMM, and the method is {self.name}")


def uncovered(obstacle: str) -> Theorem:
    return {"covered": False, "reason": f"No convergence theorem covers this run: {obstacle}."}


class Iterative(Method):
    """One that works on the data term: by a solver's steps, a refiner's rounds, or both."""

    refiner: NamedModel | None = None
    keep_noise: Annotated[float, Field(ge=0, le=1)] | None = None

    @model_validator(mode="after")
    def _refines_one_run(self) -> Self:
        if self.refiner is not None and self.draws > 1:
            raise ValueError(
                "has both a refiner and samples, but a refiner follows one run. Keep one."
            )
        return self

    @property
    def models(self) -> dict[str, str | Model]:
        return {} if self.refiner is None else {"refiner": self.refiner}

    @property
    def noise_kept(self) -> float:
        return self.keep_noise or 0.0

    @property
    def solver_steps(self) -> int:
        """The most that it takes before any refiner."""
        return 0

    def resolved(self, tuning: Tuning) -> Self:
        """To keep no noise is to leave the key out, so both have one fingerprint."""
        return self.replace(keep_noise=self.keep_noise or None)

    def first_images(self, term: DataTerm) -> np.ndarray:
        return term.start

    def refining(self, grid: Grid) -> Model | None:
        if self.refiner is None:
            return None
        if not isinstance(self.refiner, Model):
            raise ProxedgeError(
                "The refiner has not been loaded. Pass the protocol to proxedge.Pipeline, which "
                "loads it."
            )
        manifest = self.refiner.manifest
        if manifest.kind != "refiner":
            raise ProxedgeError(
                f"{manifest.name} is a model of kind {manifest.kind}, and not a refiner. Name "
                '"ct-refiner", or a refiner from `proxedge train refiner`.'
            )
        if (manifest.units, 1) != (grid.units, grid.channels):
            raise ProxedgeError(
                f"{manifest.name} refines grey images in '{manifest.units}', and these are not. "
                "Remove `refiner`, or train one for this protocol."
            )
        return self.refiner

    @abstractmethod
    def run(
        self, term: DataTerm, prior: Any, engine: Engine, streams: Streams, callback: Watch
    ) -> list[Run]:
        """One image for each entry of the batch. Its settings follow from the problem's noise and
        tuning, so that nobody has to choose them. `prior` is the `network`'s, if there is one."""


class Solver(Iterative):
    strength: Strength = 1.0
    steps: Steps
    planes: Literal[1, 3] | None = None
    start: Literal["direct", "adjoint", "zero"] | None = None

    @property
    def solver_steps(self) -> int:
        return self.steps

    @property
    def across_slices(self) -> bool:
        return self.planes == 3

    def resolved(self, tuning: Tuning) -> Self:
        """The direct start is in no fingerprint. Nor is one plane, where that is the default."""
        planes: int | None = self.planes or tuning.planes
        planes = None if planes == tuning.planes == 1 else planes
        start = None if self.start == "direct" else self.start
        return super().resolved(tuning).replace(planes=planes, start=start)

    def first_images(self, term: DataTerm) -> np.ndarray:
        if self.start == "zero":
            return np.zeros_like(term.start)
        return term.target if self.start == "adjoint" else term.start


class Learned(Solver):
    model: NamedModel
    precision: Precision = "float32"
    samples: Samples | None = None
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.1
    sigma: Sigmas | None = None
    """The prior's noise level, in the network's range: one, the first and last, or each step's."""

    usable_kinds: ClassVar[tuple[str, ...]]

    @abstractmethod
    def run(
        self, term: DataTerm, prior: Prior, engine: Engine, streams: Streams, callback: Watch
    ) -> list[Run]: ...

    @model_validator(mode="before")
    @classmethod
    def _steps_of_sigma(cls, table: Any) -> Any:
        listed = table.get("sigma") if isinstance(table, dict) else None
        if not isinstance(listed, list | tuple) or len(listed) <= 2:
            return table
        if table.get("steps", len(listed)) != len(listed):
            raise ValueError(
                f"lists {len(listed)} levels in sigma, which sets the number of steps. Leave out "
                "steps."
            )
        return table | {"steps": len(listed)}

    def levels(self, prior: Prior) -> np.ndarray | None:
        """`sigma` at each step, on the working scale. Between two ends it falls geometrically."""
        if self.sigma is None:
            return None
        low, high = prior.manifest.sigma_range or (0, 0)
        is_known = 0.999 * low <= min(self.sigma) and max(self.sigma) <= 1.001 * high
        if prior.manifest.kind == "diffusion" and not is_known:
            raise ProxedgeError(
                f"{prior.manifest.name} was trained for noise levels from {low:.4g} to {high:.4g}. "
                "Keep `sigma` within them."
            )
        levels = np.array(self.sigma) / prior.scale.span
        return levels if len(levels) > 2 else np.geomspace(levels[0], levels[-1], self.steps)

    @model_validator(mode="after")
    def _enough_samples(self) -> Self:
        if self.gives("alpha") and self.samples and self.samples < least_samples(self.alpha):
            raise ValueError(
                f"has {self.samples} samples, and alpha = {self.alpha:g} needs at least "
                f"{least_samples(self.alpha)}. Draw more samples, or raise alpha."
            )
        return self

    @property
    def models(self) -> dict[str, str | Model]:
        return {"model": self.model, **super().models}

    @property
    def network(self) -> Model:
        if not isinstance(self.model, Model):
            raise ProxedgeError("This method needs a model. Pass the one that the protocol names.")
        manifest = self.model.manifest
        if manifest.kind == "refiner":
            raise ProxedgeError(
                f'{manifest.name} is a refiner. Give it as `refiner`, beside model = "ct-lpn".'
            )
        if manifest.kind not in self.usable_kinds:
            name = '"diffusion"' if manifest.kind == "diffusion" else '"pgd" or "admm"'
            raise ProxedgeError(
                f"{manifest.name} is a model of kind {manifest.kind}, which this method cannot "
                f"use. Set name = {name} under [method], or name another model."
            )
        return self.model

    @property
    def draws(self) -> int:
        return self.samples or 1

    @property
    def arithmetic(self) -> Precision:
        return self.precision

    def resolved(self, tuning: Tuning) -> Self:
        """Samples too few for the usual level give their whole range."""
        method = super().resolved(tuning)
        if 1 < self.draws < least_samples(self.alpha):
            return method.replace(alpha=2 / (self.draws + 1))
        return method
