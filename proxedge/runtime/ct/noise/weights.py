"""From the rays' variances to their weights in the data term."""

import math

import numpy as np

from proxedge.runtime.ct.noise.photons import uncorrected
from proxedge.runtime.ct.noise.variance import NoiseModel, fitted_model, transmission
from proxedge.runtime.problem import Noise, robust_std

_SHADED = 1.0  # the line integral from which a ray is taken to cross the object
_MOST_RAYS = 2**18


def ray_precisions(
    sinogram: np.ndarray,
    used: np.ndarray,
    known: NoiseModel | np.ndarray | None,
    exposure: np.ndarray | float,
    hardening: float | None,
) -> tuple[np.ndarray, Noise]:
    """Each ray's 1/variance over that of a ray of full weight, and the noise of those `used`.

    What is `known` is a stated model or the variances themselves. Without either, a model is
    fitted, with the `exposure` as its first guess of the beam's shape.
    """
    raw = np.clip(uncorrected(sinogram, hardening), -1, 30)
    if isinstance(known, np.ndarray):
        variances, photons = np.maximum(known, 1e-14, dtype=np.float32), None
    else:
        passed = transmission(raw)
        model = known or fitted_model(raw, passed, exposure)
        variances = model.variances(passed) * np.square(1 + 2 * (hardening or 0) * abs(raw))
        photons = float(model.sent.mean())
    least = _typical_roughness(sinogram) if known is None else 0
    shaded = raw >= min(_SHADED, float(np.percentile(raw, 99)) / 2, float(raw.max()))
    full = max(float(np.median(variances[shaded])), least)
    mean = max(float(np.average(variances, weights=used + np.float32(1e-9))), least)
    return full / variances, Noise(mean**0.5, full**0.5, photons)


def _typical_roughness(sinogram: np.ndarray) -> float:
    """The variance of white noise that is as rough along the detector. Pixels fit no ray better
    than that, be it noise that a detector has blurred, or detail that is finer than they are."""
    rows = sinogram.reshape(-1, sinogram.shape[-1])
    return robust_std(np.diff(rows[:: math.ceil(rows.size / _MOST_RAYS)], 4)) ** 2 / 70
