"""MRI certified from one run: `python -m benchmarks.mri_intervals`.

There are only 7 MR test subjects, which is too few for a δ. So it uses the bound `crc` at ε = 0.2,
and leaves each of them out in turn.
"""

import tempfile
from pathlib import Path

import numpy as np

import proxedge
from benchmarks.subjects import subjects

PROTOCOL = Path(__file__).parents[1] / "examples" / "mri-simulated.toml"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, reports = Path(name), []
        images = subjects("test", "sts", folder="mr_slices")
        scans = proxedge.simulate(images, protocol=PROTOCOL, out=folder / "scans")
        results = proxedge.reconstruct(scans, protocol=PROTOCOL, out=folder / "results")
        for new in results:
            known, out = [x for x in results if x != new], folder / "c.npz"
            proxedge.calibrate(known, epsilon=0.2, bound="crc", opt_subjects=1, out=out)
            reports.append(proxedge.audit(new, calibration=out))
            reports[-1]["mean_length"] /= np.percentile(proxedge.load_result(new).truth, 99.5)
    missed, length = (np.mean([x[key] for x in reports]) for key in ("miss_rate", "mean_length"))
    print(f"{len(reports)} subjects: {missed:.1%} missed, by intervals of {length:.1%} of the peak")


if __name__ == "__main__":
    main()
