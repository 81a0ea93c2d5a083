"""Certified discs and organs on OpenKBP: `python -m benchmarks.measurements`.

It calibrates on the whole volumes of 96 test subjects, and audits on the other 33. Scans and
results are kept under out/.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

import proxedge
from benchmarks.ct_intervals import CALIBRATING, SOURCES
from benchmarks.scoring import CT_128, print_table
from benchmarks.subjects import subjects

OUT = Path("out") / "measurements"
PROTOCOL = {**CT_128, "method": SOURCES["refined"]}


def main() -> None:
    paths, calibration = subjects("test", "openkbp"), OUT / "calibration.npz"
    asked = {"epsilon": 0.1, "delta": 0.1, "discs": [10, 20, 40]}
    proxedge.calibrate(paths[:CALIBRATING], protocol=PROTOCOL, out=calibration, **asked)
    scans = proxedge.simulate(paths[CALIBRATING:], protocol=PROTOCOL, out=OUT / "scans")
    results = proxedge.reconstruct(
        scans, protocol=PROTOCOL, calibration=calibration, out=OUT / "new"
    )
    report, averaged = proxedge.audit(results, calibration=calibration), defaultdict(list)
    for result in map(proxedge.load_result, results):
        for label in np.unique(result.labels)[1:]:
            averaged[f"mean of label {label}"].append(
                (result.upper - result.lower)[result.labels == label].mean()
            )
    rows = [
        [
            name.capitalize().replace(" hu", " HU"),
            row["subjects"],
            f"{row['mean_length']:.1%}"
            if name.startswith("share")
            else f"{row['mean_length']:.1f} HU",
            f"{row['miss_rate']:.3f}",
            f"{np.mean(averaged[name]):.0f} HU" if name in averaged else "",
        ]
        for name, row in {"one pixel": report, **report["measures"]}.items()
    ]
    print_table(["Measurement", "Subjects", "Length", "Missed", "Averaged pixel bounds"], rows)


if __name__ == "__main__":
    main()
