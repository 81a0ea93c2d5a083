"""From the rays' variances to their weights in the data term."""

import numpy as np

from proxedge.runtime.ct.photons import shaded_median, starved_rays, uncorrected
from proxedge.runtime.ct.variance import NoiseModel, fitted_model, transmission
from proxedge.runtime.problem import Noise


def ray_weights(
    sinogram: np.ndarray,
    known: NoiseModel | np.ndarray | None,
    exposure: np.ndarray | float,
    hardening: float | None,
) -> tuple[np.ndarray, np.ndarray, Noise]:
    """Each ray's precision over that of a ray of full weight, the starved rays, and the noise.

    What is `known` is a stated model or the variances themselves. Without either, a model is
    fitted, with the `exposure` as its first guess of the beam's shape.
    """
    raw = np.clip(uncorrected(sinogram, hardening), -1, 30)
    if isinstance(known, np.ndarray):
        variances, photons = np.maximum(known, 1e-12, dtype=np.float32), None
        counts = 1 / variances
    else:
        passed = transmission(raw)
        model = known or fitted_model(raw, passed, exposure)
        variances = model.variances(passed) * np.square(1 + 2 * (hardening or 0) * abs(raw))
        counts, photons = model.sent * np.exp(-raw), float(np.mean(1 / model.variances(1.0)))
    starved = starved_rays(counts, raw)
    full = shaded_median(1 / variances, raw, starved)
    std = float(np.mean(variances, where=~starved, dtype=float)) ** 0.5
    return 1 / (full * variances), starved, Noise(std, full**-0.5, photons)
