"""What a calibration promises, in words and figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from proxedge.calib.plan import Plan
from proxedge.calib.regions import REGIONS
from proxedge.calib.subjects import Subject

ASSUMPTIONS = (
    "New subjects and the calibration subjects are independent draws from one population, with "
    "their slices chosen in the same way.",
    "New scans are acquired and reconstructed as the calibration scans were.",
    "No calibration subject was used to train the model or to choose any setting, and the "
    "calibration was not picked from several tries.",
    "The promise is an average over pixels, slices and subjects. It does not hold for each "
    "pixel, tissue or subject.",
)


def new_certificate(
    plan: Plan,
    region: str,
    units: str | None,
    lambdas: np.ndarray,
    subjects: Sequence[Subject],
    losses: np.ndarray,
) -> dict[str, Any]:
    """`losses` are those of S_cal at the chosen λ, and `subjects` include S_opt."""
    return {
        "statement": (
            f"With probability at least {100 * (1 - plan.delta):.12g}% over the draw of the "
            f"{len(subjects)} calibration subjects, the intervals of a new subject miss the truth "
            f"in at most {100 * plan.epsilon:.12g}% of the pixels {REGIONS[region]}, on average "
            "over slices and subjects, if new subjects come from the same population and are "
            "scanned and reconstructed in the same way."
        ),
        "assumptions": list(ASSUMPTIONS),
        "epsilon": float(plan.epsilon),
        "delta": float(plan.delta),
        "method": plan.method,
        "bound": plan.bound,
        "groups": len(lambdas),
        "lambdas": lambdas.tolist(),
        "region": region,
        "units": units,
        "seed": int(plan.seed),
        "subjects": len(subjects),
        "subjects_opt": len(subjects) - len(losses),
        "subjects_cal": len(losses),
        "slices": sum(subject.slices for subject in subjects),
        "miss_rate": float(losses.mean()),
        "losses": np.sort(losses).tolist(),
    }
