"""What the plug-and-play solvers, proximal gradient descent and ADMM, share.

Both start with a warm-up, in which the prior's strength falls to its final value and values are
held above a floor, and end with plain steps at fixed settings. The convergence theorem (Fang,
Buchanan and Sulam, 2024) holds from any starting point, so it speaks of those plain steps whatever
came before them.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from proxedge.errors import ProxedgeError
from proxedge.runtime.methods.base import Learned, Steps, Tolerance, uncovered
from proxedge.runtime.methods.data_term import DataTerm, each
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.records import Theorem
from proxedge.runtime.tuning import Tuning

Potential = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""`(images, sigma) → Ψ` for each image, where the prior is ∇Ψ."""

NORM_MARGIN = 1.01  # the operator's norm is known to 1%
_NO_FLOOR = -1e30


@dataclass(frozen=True)
class Schedule:
    """The prior's noise level falls from `first` to `last` over `warm_up` of the `steps`."""

    first: float | np.ndarray
    last: float | np.ndarray
    steps: int
    warm_up: int
    tolerance: float = 0.0
    floor: float | None = None
    momentum: float = 0.7
    listed: np.ndarray | None = None
    """Each step's level, in place of that fall."""

    def progress(self, step: int) -> float:
        return 1.0 if step >= self.warm_up else step / self.warm_up

    def sigma(self, step: int) -> float | np.ndarray:
        if self.listed is not None:
            return self.listed[step]
        return self.last * (self.first / self.last) ** (1 - self.progress(step))

    def inputs(self, step: int, like: np.ndarray) -> dict[str, np.ndarray]:
        floor = _NO_FLOOR if self.floor is None or step >= self.warm_up else self.floor
        return {"sigma": each(self.sigma(step), like), "floor": each(floor, like)}


class PlugAndPlay(Learned):
    steps: Steps = 40
    warm_up: Annotated[int, Field(ge=0)] | None = None
    """How many of the steps are warm-up: by default, three quarters."""
    tolerance: Tolerance = 1e-4
    objective: bool = Field(False, exclude=True)
    """Whether to record an LPN's objective. It changes no result, so it is in no fingerprint."""

    usable_kinds: ClassVar[tuple[str, ...]] = ("lpn", "denoiser")

    @property
    def warm_up_steps(self) -> int:
        if self.warm_up is not None:
            return self.warm_up
        return self._changing_steps if self._is_listed else 3 * self.steps // 4

    @property
    def _is_listed(self) -> bool:
        return len(self.sigma or ()) > 2

    @property
    def _changing_steps(self) -> int:
        """How many entries of `sigma` come before it has settled on its last value."""
        levels = self.sigma or (0,)
        return max((i + 1 for i, level in enumerate(levels) if level != levels[-1]), default=0)

    @model_validator(mode="after")
    def _warm_up_fits(self) -> Self:
        if self.warm_up_steps > self.steps:
            raise ValueError(f"has a warm_up longer than its {self.steps} steps. Shorten it.")
        if self.warm_up_steps < self._changing_steps:
            raise ValueError("has a sigma that changes after the warm-up. Lengthen warm_up.")
        if self.sigma and self.strength != 1:
            raise ValueError("has both sigma and strength, which set the same thing. Keep one.")
        return self

    def resolved(self, tuning: Tuning) -> Self:
        method = super().resolved(tuning)
        if tuning.steps and not self.gives("steps"):
            method = method.replace(steps=tuning.steps)
        return method.replace(warm_up=method.warm_up_steps)

    def schedule(self, term: DataTerm, prior: Prior, step: float) -> Schedule:
        tuning = term.tuning
        last = self.strength * tuning.prior_strength * term.level * step**0.5
        first = np.maximum(tuning.artefacts * term.peak, last)
        if (levels := self.levels(prior)) is not None:
            first, last = levels[0], levels[-1]
        steps, listed = (self.steps, self.warm_up_steps), levels if self._is_listed else None
        return Schedule(first, last, *steps, self.tolerance, tuning.floor, tuning.momentum, listed)

    def potential(self, prior: Prior) -> Potential | None:
        if self.objective and prior.manifest.kind != "lpn":
            raise ProxedgeError(
                f"{prior.manifest.name} is a plain denoiser, which has no objective to record. "
                "Remove `objective` from the protocol."
            )
        return prior.potential if self.objective else None

    @abstractmethod
    def unsafe_step(self) -> str | None:
        """How the settings fail the theorem's condition on the step, if they do."""

    def theorem(self) -> Theorem:
        manifest = self.network.manifest
        if manifest.kind != "lpn":
            return uncovered("the model is a plain denoiser, not a proximal operator")
        if unproven := manifest.unproven():
            return uncovered(f"it is not proved that {', nor that '.join(unproven)}")
        if obstacle := self.unsafe_step():
            return uncovered(obstacle)
        if self.warm_up_steps == self.steps:
            return uncovered("every step is a warm-up step")
        if self.precision != "float32":
            return uncovered(f"the model ran in {self.precision}")
        reason = (
            "The model is a proximal operator by construction, and the steps after the first "
            f"{self.warm_up_steps} meet the theorem's condition on the step size."
        )
        return {"covered": True, "reason": reason}
