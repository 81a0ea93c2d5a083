"""The warning for unlike scans: `python -m benchmarks.calibration_warning [SUBJECTS]`.

It calibrates on the splits of `benchmarks.ct_intervals`. False alarms are counted on the held-out
subjects. For the power, one slice each of SUBJECTS others (default 10) is sampled for each change.
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.ct_intervals import as_cases, sampled, scans_and_results, splits
from benchmarks.scoring import CT_128, print_table, simulated
from benchmarks.subjects import subjects
from proxedge import calib
from proxedge.calib.novelty import ALARM, p_value, slice_summaries
from proxedge.calib.regions import rough_region


def changed(name: str, paths: list[Path], **scanner: float) -> list[calib.Case]:
    """Scans made with other settings, and reconstructed as if they were not."""
    scans = simulated(paths, {**CT_128, "scanner": CT_128["scanner"] | scanner}, 1)
    return as_cases(sampled(scans, Path("out") / f"calibration_warning-{name}"))


def alarms(calibration: calib.Calibration, case: calib.Case, *, singly: bool) -> list[bool]:
    rows = slice_summaries(case, rough_region(case, "body"))
    scans = rows[:, None] if singly else [rows]
    return [p_value(calibration.reference, x.mean(axis=0), len(x))[0] <= ALARM for x in scans]


def main(count: int = 10) -> None:
    same = subjects("test", "openkbp")[:count]
    others = {
        "1.5 times the noise": changed("noisier", same, noise_std=0.03),
        "Twice the noise": changed("noisiest", same, noise_std=0.04),
        "Another source: chests (TCGA, SBU)": changed(
            "chests", subjects("test", "tcga", "sbu")[:count]
        ),
    }
    warned: dict[str, list[bool]] = {}
    for known, held_out in splits(as_cases(scans_and_results()[1])):
        made = calib.calibrate(known, epsilon=0.1, delta=0.1, method="rcps", units="HU")
        used = {case.subject for case in known}
        kinds = {"Held-out subjects": held_out, "Held-out subjects, one slice": held_out, **others}
        for at, (name, cases) in enumerate(kinds.items()):
            for case in (case for case in cases if case.subject not in used):
                warned.setdefault(name, []).extend(alarms(made, case, singly=at > 0))
    print_table(
        ["Scans", "Trials", "Warned"],
        [(name, len(flags), f"{np.mean(flags):.1%}") for name, flags in warned.items()],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
