"""A measured sinogram as it would have been at a lower dose."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from proxedge.runtime.ct.helical.views import made_by
from proxedge.runtime.ct.noise.photons import uncorrected
from proxedge.runtime.ct.noise.variance import fitted_model, transmission
from proxedge.runtime.scan import Scan
from proxedge.runtime.streams import stream

_RUN = 192  # a helix's views that are lowered together, at least


def lowered(
    sinogram: np.ndarray,
    dose: float,
    seed: int,
    *,
    exposure: np.ndarray | float = 1.0,
    hardening: float | None = None,
) -> np.ndarray:
    """As if each photon had been kept with the chance `dose`, and the electronic noise in full.

    The scan's own noise is estimated, with `exposure` as for `ray_variances`. The noise is
    added to the counts, so that dim rays get the logarithm's bias, as real ones do.
    """
    raw = uncorrected(np.ascontiguousarray(sinogram, np.float32), hardening)
    white = stream(seed, raw, 0, "measurement").standard_normal(raw.shape, np.float32)
    passed = transmission(raw)
    model = fitted_model(raw, passed, exposure)
    expected = np.maximum(model.sent * passed, 0.5)
    added = (1 / dose - 1) * (model.even + 1 / expected)
    added += (1 / dose**2 - 1) * np.square(model.electronic / expected)
    own = np.exp(np.clip(raw, -1, 30)) / model.sent  # 1 over each ray's own count
    change = 1 + own * expected * np.sqrt(added) * white
    raw = raw - np.log(np.maximum(change, np.minimum(0.5 * own / dose, 1)))
    return (raw + (hardening or 0) * raw * abs(raw)).astype(np.float32)


def lowered_helix(scan: Scan, dose: float, seed: int) -> Scan:
    """A helical scan of line integrals, whose views are lowered in runs, as they are read."""
    helix, count = scan.helix, len(scan.data)
    assert helix is not None
    starts = np.linspace(0, count, max(count // _RUN, 1) + 1).astype(int).tolist()
    profile = 1.0 if helix.air_profile is None else helix.air_profile

    @lru_cache(2)
    def run(at: int) -> np.ndarray:
        rows = np.asarray(scan.data.part(range(starts[at], starts[at + 1]))).swapaxes(0, 1)
        return lowered(rows, dose, seed, exposure=profile)

    def view(index: int) -> np.ndarray:
        at = int(np.searchsorted(starts, index, "right")) - 1
        return run(at)[:, index - starts[at]]

    photons = None if helix.photons is None else dose * helix.photons
    return replace(scan, data=made_by(view, scan.data.shape), helix=replace(helix, photons=photons))
