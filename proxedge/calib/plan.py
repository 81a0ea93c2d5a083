"""What a calibration is asked to do, and how many subjects that takes."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral

import numpy as np

from proxedge.calib.bounds import Bound, check_level, named_bound
from proxedge.errors import ProxedgeError

METHODS = ("k-rcps", "rcps")
_MOST_SUBJECTS = 2**20
_MOST_FITTING = 48


@dataclass(frozen=True)
class Plan:
    """Checked settings. All of them are fixed before any loss is seen."""

    epsilon: float
    delta: float
    method: str
    bound: str
    groups: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_level("epsilon", self.epsilon)
        check_level("delta", self.delta)
        named_bound(self.bound)
        if self.method not in METHODS:
            raise ProxedgeError(
                f"There is no method '{self.method}'. Choose one of {', '.join(METHODS)}."
            )
        if self.groups is not None and (not isinstance(self.groups, Integral) or self.groups < 1):
            raise ProxedgeError(f"groups is {self.groups}. Give a whole number, 1 or more.")
        if self.method == "rcps" and self.groups not in (None, 1):
            raise ProxedgeError("rcps has one group. Leave groups out, or use the method k-rcps.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise ProxedgeError(f"seed is {self.seed}. Give a whole number, 0 or more.")

    @property
    def subjects_needed(self) -> int:
        least = _least_for_bound(named_bound(self.bound), self.epsilon, self.delta)
        return least + (self.method == "k-rcps")

    def require(self, subjects: int) -> None:
        if subjects < (needed := self.subjects_needed):
            raise ProxedgeError(
                f"Too few subjects: epsilon = {self.epsilon:g} and delta = {self.delta:g} need at "
                f"least {needed} in total ({self.method}, {self.bound} bound), and {subjects} can "
                "be used. Slices of one subject count once. Add subjects (several times the least "
                "gives much shorter intervals), or raise epsilon or delta."
            )

    def fitting_subjects(self, subjects: int) -> int:
        """The size of S_opt. It is small, since each subject taken from S_cal loosens the bound."""
        if self.method == "rcps":
            return 0
        return min(1 + (subjects - self.subjects_needed) // 7, _MOST_FITTING)


@lru_cache
def _least_for_bound(passes: Bound, epsilon: float, delta: float) -> int:
    def enough(count: int) -> bool:
        return bool(passes(np.zeros((count, 1)), epsilon, delta)[0])

    most = 1
    while not enough(most):
        if (most := 2 * most) > _MOST_SUBJECTS:
            raise ProxedgeError(
                f"epsilon = {epsilon:g} and delta = {delta:g} need over a million subjects. "
                "Raise epsilon or delta."
            )
    return 1 + bisect_left(range(1, most), True, key=enough)


def subjects_needed(
    epsilon: float, delta: float, *, method: str = "k-rcps", bound: str = "wsr"
) -> int:
    """The fewest subjects, in total, from which intervals that miss nothing can be certified.

    >>> subjects_needed(0.1, 0.1, method="rcps"), subjects_needed(0.1, 0.1)
    (25, 26)
    """
    return Plan(epsilon, delta, method, bound).subjects_needed
