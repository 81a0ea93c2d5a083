"""What a calibration promises, in words and figures."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from proxedge.calib.fitting import Fit
from proxedge.calib.measures.promises import Promise, name_of
from proxedge.calib.pixels import Source
from proxedge.calib.plan import Plan
from proxedge.calib.regions import REGION, REGIONS
from proxedge.calib.risk.bounds import least_risks, named_bound
from proxedge.calib.risk.rcps import losses_at
from proxedge.calib.risk.shifts import LAST_STEP, Ends, shift_at
from proxedge.calib.risk.subjects import Subject
from proxedge.calib.rules.sample import Pixels
from proxedge.calib.rules.thresholds import exceeded_by

_ASSUMPTIONS = (
    "New subjects and the calibration subjects are independent draws from one population, with "
    "their slices chosen in the same way.",
    "New scans are acquired and reconstructed as the calibration scans were.",
    "No calibration subject was used to train the model or to choose any setting, and the "
    "calibration was not picked from several tries.",
)
_AVERAGE = "The promise is an average over pixels, slices and subjects. It does not hold for each "
_WITHOUT_TISSUES = (_AVERAGE + "pixel, tissue or subject.",)
_WITH_TISSUES = (
    _AVERAGE + "pixel or subject.",
    "Tissues are defined by the truth, and each one's promise is about the subjects that have it. "
    "The intervals had to pass the test for every tissue, so all the promises hold at once.",
)
DRAWN_SLICES = (
    "Slices were drawn at random from each subject's volumes, so the promise is about whole "
    "volumes like those."
)
MATCHED = (
    "This also assumes that real low-dose scans are like routine ones with the matched noise "
    "added, which was tested on other patients and is not proved."
)
_POINTS = 30


class Figures(TypedDict):
    miss_rate: float | None
    mean_length: float | None


class Tissue(Figures):
    subjects: int
    certified: bool


Group = TypedDict(
    "Group",
    {"lambda": float, "share": float, "miss_rate": float | None, "mean_length": float | None},
)


class Curve(TypedDict):
    shift: list[float]
    miss_rate: list[float]
    upper_bound: list[float]
    mean_length: list[float]
    chosen: float
    tissue_bounds: NotRequired[dict[str, list[float]]]


class Acquisitions(TypedDict):
    """How the calibration's scans were acquired."""

    settings: dict[str, dict[str, int]]
    """For each, such as the kernel: how many scans had each value."""
    quantities: dict[str, list[float | None]]
    """For each, such as the dose: every scan's value, in one order."""
    slices: int
    """How many a scan usually had."""
    scatter: dict[str, float]
    """How much the logarithm of a measured quantity varies from slice to slice."""
    corrected: NotRequired[dict[str, int]]
    """For each correction of a body beyond the grid or the detector: how many scans needed it. A
    calibration from before those corrections has no such key."""


class Likeness(TypedDict):
    """A trait of the noise in real scans over that in simulated ones, with its 90% interval."""

    ratio: float
    low: float
    high: float
    margin: float


class Match(TypedDict):
    """How the added noise was fitted to real low-dose scans, and tested on others."""

    adjustment: dict[str, float]
    archive_subjects: int
    subjects_tuning: int
    subjects_fitting: int
    subjects_testing: int
    subjects_needed: int
    differences: dict[str, Likeness]


class Certificate(Figures):
    """A plain dict, ready for JSON. docs/reference/calibration.md explains each key."""

    statement: str
    assumptions: list[str]
    epsilon: float
    delta: float | None
    method: str
    bound: str
    groups: int
    grouping: str | None
    shift: str
    lambdas: list[float]
    region: str
    units: str | None
    seed: int
    subjects: int
    subjects_opt: int
    subjects_cal: int
    slices: int
    losses: list[float]
    by_group: list[Group]
    tissues: dict[str, Tissue]
    curve: Curve
    measures: NotRequired[list[Promise]]
    # A calibration that is stored in a file has these too.
    id: NotRequired[str]
    format: NotRequired[int]
    version: NotRequired[str]
    origin: NotRequired[str]
    undersampled: NotRequired[bool]
    simulation: NotRequired[dict[str, Any] | None]
    acquisition: NotRequired[Acquisitions]
    match: NotRequired[Match]
    training_checked: NotRequired[bool]
    fingerprint: NotRequired[str | None]
    protocol: NotRequired[dict[str, Any] | None]


def new_certificate(
    plan: Plan, source: Source, subjects: Sequence[Subject], fit: Fit, promises: list[Promise]
) -> Certificate:
    """Losses are those that the bound saw. Other figures are from a sample of S_cal's pixels."""
    pixels, lambdas = fit.sample(), fit.lambdas
    ends = fit.rule.ends(pixels.view)
    lengths = ends.lengths(lambdas[ends.groups])
    missed = ends.misses(lambdas[ends.groups], pixels.truth)
    chosen = np.array([fit.step], np.int32)
    losses = {part: losses_at(curves, chosen)[:, 0] for part, curves in fit.curves.items()}

    def figures(weights: np.ndarray, part: str | None = None) -> Figures:
        def mean(values: np.ndarray) -> float | None:
            return (
                float(np.average(values, weights=weights.astype(float))) if weights.any() else None
            )

        miss_rate = float(losses[part].mean()) if part in losses else mean(missed)
        return {"miss_rate": miss_rate, "mean_length": mean(lengths)}

    shares = np.bincount(ends.groups, pixels.weights[0], len(lambdas))
    in_group = (pixels.weights[0] * (ends.groups == at) for at in range(len(lambdas)))
    return {
        "statement": _statement(plan, source.region, len(subjects), promises),
        "assumptions": [*_ASSUMPTIONS, *(_WITH_TISSUES if plan.tissues else _WITHOUT_TISSUES)],
        "epsilon": plan.epsilon,
        "delta": plan.delta,
        "method": plan.method,
        "bound": plan.bound,
        "groups": len(lambdas),
        "grouping": plan.grouping if fit.subjects_opt else None,
        "shift": fit.rule.shift,
        "lambdas": lambdas.tolist(),
        "region": source.region,
        "units": source.units,
        "seed": plan.seed,
        "subjects": len(subjects),
        "subjects_opt": fit.subjects_opt,
        "subjects_cal": len(subjects) - fit.subjects_opt,
        "slices": sum(subject.slices for subject in subjects),
        **figures(pixels.weights[0], REGION),
        "losses": np.sort(losses[REGION]).tolist(),
        "by_group": [
            {"lambda": float(value), "share": float(shares[at]), **figures(weights)}
            for at, (value, weights) in enumerate(zip(lambdas, in_group, strict=True))
        ],
        "tissues": {
            name: {
                "subjects": pixels.subjects[at],
                **figures(pixels.weights[at], name),
                "certified": name in losses,
            }
            for at, name in enumerate(fit.tissues, 1)
            if name in losses or pixels.weights[at].any()
        },
        "curve": _curve(plan, fit, pixels, ends),
        "measures": promises,
    }


def certified_tissues(certificate: Certificate) -> list[str]:
    return [name for name, row in certificate["tissues"].items() if row["certified"]]


def _statement(plan: Plan, region: str, subjects: int, promises: list[Promise]) -> str:
    chance, caveat = "On average", " This one calibration may miss more."
    if plan.delta is not None:
        chance, caveat = f"With probability at least {100 * (1 - plan.delta):.12g}%", ""
    where = REGIONS[region]
    if plan.tissues:
        each = "each of " if len(plan.tissues) > 1 else ""
        where += f", and likewise in {each}{'; '.join(plan.tissues)}"
    if promises:
        which = f"each of the {len(promises)} measurements that it lists"
        which = f"the {name_of(promises[0])}" if len(promises) == 1 else which
        caveat += (
            f" Under the same guarantee, {which} is missed at most {100 * plan.epsilon:.12g}% of "
            "the time."
        )
    return (
        f"{chance} over the draw of the {subjects} calibration subjects, the intervals of a new "
        f"subject miss the truth in at most {100 * plan.epsilon:.12g}% of the pixels {where}, on "
        "average over slices and subjects, if new subjects come from the same population and are "
        f"scanned and reconstructed in the same way.{caveat}"
    )


def _curve(plan: Plan, fit: Fit, pixels: Pixels, ends: Ends) -> Curve:
    """The region's risk, its bound and the length, at shifts that miss from ε/10 to 3ε."""
    weights = pixels.weights[0].astype(float)
    rates = np.geomspace(plan.epsilon / 10, min(3 * plan.epsilon, 1), _POINTS)
    steps = exceeded_by(fit.anchor.covering_steps(ends, pixels.truth), weights, rates)
    steps = np.unique(np.r_[steps[np.abs(steps) < LAST_STEP], fit.step]).astype(np.int32)
    losses, shifts = losses_at(fit.curves[REGION], steps), shift_at(steps)
    bounds = {
        part: least_risks(losses_at(curves, steps), named_bound(plan.bound), plan.spent).tolist()
        for part, curves in fit.curves.items()
    }
    return {
        "shift": shifts.tolist(),
        "miss_rate": losses.mean(axis=0).tolist(),
        "upper_bound": bounds.pop(REGION),
        "tissue_bounds": bounds,
        "mean_length": [
            float(ends.lengths(fit.anchor.lambdas(shift)[ends.groups]) @ weights)
            for shift in shifts
        ],
        "chosen": float(shifts[steps == fit.step][0]),
    }
