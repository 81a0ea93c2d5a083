"""What a calibration is asked to do, and how many subjects that takes."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral

import numpy as np

from proxedge.calib.measures.organs import USUAL_RANGES
from proxedge.calib.regions import tissue_names
from proxedge.calib.risk.bounds import Bound, check_level, named_bound
from proxedge.errors import ProxedgeError

METHODS = ("k-rcps", "k-rcps-paper", "rcps")
BY_POSITION = ("miss-rate", "error", "otsu")
GROUPINGS = ("difficulty", "segmentation", *BY_POSITION)
SHIFTS = ("add", "scale")
MOST_GROUPS = 256
ORGANS_SHARE, _DISCS_SHARE = 0.2, 0.4
"""Of δ, where there are such promises. The pixels have the rest."""
_MOST_DISCS = 8
_MOST_SUBJECTS = 2**20
_MOST_FITTING = 48


@dataclass(frozen=True)
class Plan:
    """Checked settings, from `make_plan`. All of them are fixed before any loss is seen."""

    epsilon: float
    delta: float | None
    method: str
    bound: str
    groups: int | None
    grouping: str | None
    shift: str
    tissues: tuple[str, ...]
    opt_subjects: int | None
    seed: int
    least_opt: int
    """The least size of S_opt. The default method can do without one, and is then RCPS."""
    discs: tuple[float, ...] = ()
    lesions: bool = False
    organs: bool = False
    ranges: tuple[tuple[float, float], ...] = ()
    share: float = 1.0
    """The share of δ that `passes` spends: by default, the pixels'."""

    def passes(self, losses: np.ndarray) -> np.ndarray:
        """Which columns of `losses[subjects, columns]` the bound accepts."""
        return named_bound(self.bound)(losses, self.epsilon, self.spent)

    @property
    def spent(self) -> float:
        return (self.delta or 0.0) * self.share

    @property
    def disc_share(self) -> float:
        return _DISCS_SHARE / (len(self.discs) * (2 if self.lesions else 1))

    @property
    def least_for_part(self) -> int:
        """The fewest subjects with which `passes` can accept."""
        return _least_for_bound(named_bound(self.bound), self.epsilon, self.spent)

    @property
    def least_for_bound(self) -> int:
        """The least size of S_cal, at which every promise that was asked for can be made."""
        return (replace(self, share=self.disc_share) if self.discs else self).least_for_part

    @property
    def least_for_organ(self) -> int:
        """The fewest subjects with which the binomial test can accept."""
        if self.delta is None:
            return self.least_for_part
        return int(np.log(self.delta * ORGANS_SHARE / 2) / np.log1p(-self.epsilon) + 1e-9) + 1

    @property
    def subjects_needed(self) -> int:
        return self.least_for_bound + self.least_opt

    @property
    def levels(self) -> str:
        return f"epsilon = {self.epsilon:g}" + (
            f" and delta = {self.delta:g}" if self.delta else ""
        )

    def require(self, subjects: int) -> None:
        if subjects < (needed := self.subjects_needed):
            raise ProxedgeError(
                f"Too few subjects: for {self.levels} a calibration needs at least {needed} in "
                f"total ({self.method}, {self.bound} bound), and {subjects} can be used. Slices "
                "of one subject count once. Add subjects (three times that minimum gives much "
                "shorter intervals), or raise epsilon or delta."
            )

    def fitting_subjects(self, subjects: int) -> int:
        """The size of S_opt. It is small, since each subject taken from S_cal loosens the bound."""
        if self.method == "rcps" or self.opt_subjects:
            return self.least_opt
        spare = subjects - self.least_for_bound
        wanted = min(subjects // 3, spare) if self.method == "k-rcps-paper" else (spare + 2) // 7
        return max(self.least_opt, min(wanted, _MOST_FITTING))

    def acceptable_risk(self, subjects: int) -> float:
        """The largest loss that the bound accepts if so many subjects all have it."""
        risks = np.linspace(0, self.epsilon, 201)
        return float(risks[self.passes(np.tile(risks, (max(subjects, 1), 1)))].max(initial=0))


def make_plan(
    epsilon: float,
    delta: float | None,
    *,
    method: str = "k-rcps",
    bound: str | None = None,
    groups: int | None = None,
    grouping: str | None = None,
    shift: str | None = None,
    tissues: Iterable[str | int] | None = (),
    opt_subjects: int | None = None,
    seed: int = 0,
    discs: Iterable[float] | float | None = (),
    lesions: bool = False,
    organs: bool = False,
    ranges: Iterable[Sequence[float]] | None = None,
) -> Plan:
    """Check the settings, and fill in the method's defaults."""
    method = method.lower()
    bound, grouping, shift = (word and word.lower() for word in (bound, grouping, shift))
    _check_choice("method", method, METHODS)
    _check_choice("grouping", grouping, GROUPINGS)
    _check_choice("shift", shift, SHIFTS)
    paper = method == "k-rcps-paper"
    bound = bound or ("hoeffding-bentkus" if paper else "wsr")
    _check_levels(epsilon, delta, bound)
    _check_count("groups", groups, 1)
    _check_count("opt_subjects", opt_subjects, 1)
    _check_count("seed", seed, 0)
    if groups is not None and groups > MOST_GROUPS:
        raise ProxedgeError(f"groups is {groups}, over the limit of {MOST_GROUPS}. Try 8.")
    if method == "rcps" and (groups not in (None, 1) or grouping or opt_subjects):
        raise ProxedgeError(
            "The method rcps has one group of pixels. Leave out groups, grouping and "
            "opt_subjects, or use k-rcps."
        )
    if paper and (shift == "scale" or grouping not in (None, *BY_POSITION)):
        raise ProxedgeError(
            "The method k-rcps-paper takes only the shift add, and the groupings "
            f"{', '.join(BY_POSITION)}. For any other, use the method k-rcps."
        )
    diameters = _diameters(discs, lesions=lesions)
    must_fit = method != "rcps" and bool(paper or groups or grouping or shift)
    default = {"k-rcps": "difficulty", "k-rcps-paper": "miss-rate"}.get(method)
    return Plan(
        float(epsilon),
        None if delta is None else float(delta),
        method,
        bound,
        groups,
        grouping or default,
        shift or ("scale" if method == "k-rcps" else "add"),
        tissue_names(tissues),
        opt_subjects,
        int(seed),
        least_opt=int(opt_subjects or must_fit),
        discs=diameters,
        lesions=lesions,
        organs=organs,
        ranges=USUAL_RANGES if ranges is None else tuple(map(_range, ranges)),
        share=1 - _DISCS_SHARE if diameters else 1,
    )


def _diameters(discs: Iterable[float] | float | None, *, lesions: bool) -> tuple[float, ...]:
    given = discs if isinstance(discs, Iterable) else [] if discs is None else [discs]
    sizes = sorted(set(map(float, given)))
    if len(sizes) > _MOST_DISCS or not all(0 < size < np.inf for size in sizes):
        raise ProxedgeError(f"Give at most {_MOST_DISCS} discs, each a positive diameter in mm.")
    if lesions and not sizes:
        raise ProxedgeError("Lesions are measured with discs. Add one, such as --disc 20.")
    return tuple(sizes)


def _range(ends: Sequence[float]) -> tuple[float, float]:
    if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ProxedgeError("A range is two values in HU, the lower first, such as -190,-30.")
    return float(ends[0]), float(ends[1])


def _check_levels(epsilon: float, delta: float | None, bound: str) -> None:
    check_level("epsilon", epsilon)
    named_bound(bound)
    if bound == "crc" and delta is not None:
        raise ProxedgeError(
            "The bound crc keeps epsilon only on average over calibration sets, so it has no "
            "delta. Leave delta out, or choose another bound."
        )
    if bound != "crc":
        if delta is None:
            raise ProxedgeError(
                f"The bound {bound} needs a delta, which is the chance that the calibration fails "
                "its promise. A usual one is 0.1."
            )
        check_level("delta", delta)


def _check_choice(name: str, value: str | None, choices: Collection[str]) -> None:
    if value not in choices and (value is not None or name == "method"):
        raise ProxedgeError(f"There is no {name} '{value}'. Choose one of {', '.join(choices)}.")


def _check_count(name: str, value: int | None, least: int) -> None:
    if value is not None and (not isinstance(value, Integral) or value < least):
        raise ProxedgeError(f"{name} is {value}. Give a whole number, {least} or more.")


@lru_cache
def _least_for_bound(passes: Bound, epsilon: float, delta: float) -> int:
    def enough(count: int) -> bool:
        return bool(passes(np.zeros((count, 1)), epsilon, delta)[0])

    most = 1
    while not enough(most):
        if (most := 2 * most) > _MOST_SUBJECTS:
            raise ProxedgeError(
                f"epsilon = {epsilon:g} needs over a million subjects. Raise epsilon or delta."
            )
    return 1 + bisect_left(range(1, most), True, key=enough)


def subjects_needed(
    epsilon: float, delta: float | None = None, *, method: str = "k-rcps", bound: str | None = None
) -> int:
    """The fewest subjects with which these levels can be promised at all.

    With so few, the intervals must miss almost nothing, so they are very long.

    Examples:
        >>> subjects_needed(0.1, 0.1), subjects_needed(0.1, 0.1, method="k-rcps-paper")
        (25, 23)
    """
    return make_plan(epsilon, delta, method=method, bound=bound).subjects_needed
