"""How the default was chosen: `python -m benchmarks.calibration_choice [RESULTS]`.

Only development subjects are used: those in the folder RESULTS, or else 4 slices of each are
sampled. They are too few to certify, so each option is fitted on some and then shifted, on the
others, to the very risk that its bound would accept from 96 subjects. Folds are averaged.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.ct_intervals import as_cases, sampled
from benchmarks.scoring import CT_128, print_table, simulated
from benchmarks.subjects import subjects
from proxedge.calib import Case
from proxedge.calib.pixels import Source
from proxedge.calib.plan import make_plan
from proxedge.calib.risk.shifts import shift_at
from proxedge.calib.risk.subjects import shuffled_subjects
from proxedge.calib.rules.krcps import draw_pixels, fit_rule
from proxedge.calib.rules.sample import Sampler
from proxedge.calib.rules.thresholds import exceeded_by
from proxedge.files.native.results import read_result

FOLDS, TESTING = 3, 5
OPTIONS: dict[str, dict[str, Any]] = {
    "RCPS": {"method": "rcps"},
    "RCPS, scaling the raw sides": {"method": "rcps", "shift": "scale"},
    "Add, groups by position": {"shift": "add", "grouping": "miss-rate"},
    "Add, groups by segmentation": {"shift": "add", "grouping": "segmentation"},
    "Add, groups by difficulty": {"shift": "add"},
    "Scale, one group": {"groups": 1},
    "Scale, groups by segmentation": {"grouping": "segmentation"},
    "Scale, groups by difficulty (default)": {},
}


def at_equal_risk(cases: Sequence[Case], total: int = 96, **options: Any) -> np.ndarray:
    """The mean length and the miss rate in bone, as if there were `total` subjects."""
    plan, source = make_plan(0.1, 0.1, **options), Source(cases, "body", "HU")
    everyone = shuffled_subjects(cases, "body", 0)
    fitting = plan.fitting_subjects(total)
    figures = []
    for fold in range(FOLDS):
        turned = everyone[fold * TESTING :] + everyone[: fold * TESTING]
        rule, anchor = fit_rule(source, turned[TESTING:][:fitting], plan, total - fitting)
        sampler = Sampler(2**16, seed=0)
        pixels = draw_pixels(source, turned[:TESTING], rule, ["bone"], sampler)
        ends, (body, bone) = rule.ends(pixels.view), pixels.weights
        steps = anchor.covering_steps(ends, pixels.truth)
        step = exceeded_by(steps, body, [plan.acceptable_risk(total - fitting)])
        lambdas = anchor.lambdas(shift_at(step))[ends.groups]
        figures.append((ends.lengths(lambdas) @ body, ends.misses(lambdas, pixels.truth) @ bone))
    return np.mean(figures, axis=0)


def main(folder: str | None = None) -> None:
    if folder is None:
        scans = simulated(subjects("development", "openkbp"), CT_128, 4)
        results = sampled(scans, Path("out") / "ct_diffusion-development")
    else:
        results = [read_result(path) for path in sorted(Path(folder).glob("*.npz"))]
    cases = as_cases(results)
    rows = [(name, *at_equal_risk(cases, **options)) for name, options in OPTIONS.items()]
    print_table(
        ["Option", "Mean length (HU)", "Bone missed"],
        [(name, f"{length:.0f}", f"{bone:.3f}") for name, length, bone in rows],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
