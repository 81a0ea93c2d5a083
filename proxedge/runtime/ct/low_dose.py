"""A measured sinogram as it would have been at a lower dose."""

import numpy as np

from proxedge.runtime.ct.photons import uncorrected
from proxedge.runtime.ct.variance import fitted_model, transmission


def lowered(
    sinogram: np.ndarray,
    dose: float,
    rng: np.random.Generator,
    *,
    exposure: np.ndarray | float = 1.0,
    hardening: float | None = None,
    turns: float = 1,
) -> np.ndarray:
    """As if each photon had been kept with the chance `dose`, and the electronic noise in full.

    The scan's own noise is estimated, with `exposure` and `turns` as for `ray_variances`. The noise
    is added to the counts, so that dim rays get the logarithm's bias, as real ones do.
    """
    raw = uncorrected(sinogram, hardening)
    passed = transmission(raw)
    model = fitted_model(raw, passed, exposure, turns)
    expected = np.maximum(model.sent * passed, 0.5)
    added = (1 / dose - 1) * (model.even + 1 / expected)
    added += (1 / dose**2 - 1) * np.square(model.electronic / expected)
    own = np.exp(np.clip(raw, -1, 30)) / model.sent  # 1 over each ray's own count
    change = 1 + own * expected * np.sqrt(added) * rng.standard_normal(raw.shape)
    raw = raw - np.log(np.maximum(change, np.minimum(0.5 * own / dose, 1)))
    return (raw + (hardening or 0) * raw * abs(raw)).astype(np.float32)
