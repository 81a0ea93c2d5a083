"""Reconstruct and calibrate with your own operator: `python -m examples.own_operator`."""

import numpy as np
from scipy.ndimage import gaussian_filter

import proxedge
from proxedge import calib

rng = np.random.default_rng(0)
matrix = rng.normal(size=(400, 32 * 32)) / 32  # 400 random measurements of a 32 × 32 image
protocol = {
    "scanner": {"kind": "custom", "noise_std": 0.01, "identity": "random matrix, seed 0"},
    "image": {"size": 32},
    "method": {"name": "pgd", "model": "mr-lpn"},
}
pipeline = proxedge.Pipeline(protocol, operator=matrix)


def scanned() -> calib.Case:
    truth = 0.3 + 0.5 * (gaussian_filter(rng.normal(size=(32, 32)), 3) > 0)
    image = pipeline.run(matrix @ truth.ravel() + rng.normal(0, 0.01, 400)).image[0]
    return calib.Case(lower=image, upper=image, truth=truth)


calibration = calib.calibrate([scanned() for _ in range(60)], epsilon=0.1, delta=0.1)
report = calib.audit(calibration, [scanned() for _ in range(20)])
print(f"Intervals of {report['mean_length']:.3f} miss {report['miss_rate']:.1%} of new pixels.")
