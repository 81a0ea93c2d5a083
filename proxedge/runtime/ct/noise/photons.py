"""`weighting = "counts"`: photon noise alone, under a beam that is even or has a flat field.

Stored calibrations rest on it.
"""

import numpy as np

from proxedge.runtime.problem import Noise

_MOST_PHOTONS = 1e12
_SHADED = 1.0  # the line integral from which a ray is taken to cross the object
_AIR = 0.25
_OPAQUE = 5.0
_NONE = 0.75  # fewer photons than this are none: a reading of 0 is stored as a half


def ray_counts(
    sinogram: np.ndarray,
    flat_field: np.ndarray | None,
    photons: float | None,
    hardening: float | None,
) -> tuple[np.ndarray, np.ndarray, Noise]:
    """Each ray's expected count over that of a ray of full weight, if it is used, and the noise.

    Only the flat field's shape matters. Without `photons`, they are estimated, so a detector's gain
    need not be known.
    """
    from scipy.ndimage import gaussian_filter1d

    raw = np.clip(uncorrected(sinogram, hardening), -1, 30)
    flat = np.float32(1) if flat_field is None else (flat_field / flat_field.mean()).astype("f4")
    photons = photons or estimated_photons(raw, flat)
    counts = photons * flat * np.exp(-raw)
    # A weight that followed a ray's own noise would favour the readings that came out bright.
    expected = np.maximum(gaussian_filter1d(counts, 1.5, mode="nearest"), 0.5)
    expected /= np.square(1 + 2 * (hardening or 0) * abs(raw))
    starved = _starved(counts, raw)
    shaded = (raw > min(_SHADED, float(np.percentile(raw, 99)) / 2)) & ~starved
    full = float(np.median(expected[shaded] if shaded.any() else expected))
    std = float(np.mean(1 / expected, where=~starved, dtype=float)) ** 0.5
    used = (~starved).astype("f4") if starved.any() else np.broadcast_to(np.float32(1), raw.shape)
    return expected / full, used, Noise(std, full**-0.5, photons)


def uncorrected(sinogram: np.ndarray, hardening: float | None) -> np.ndarray:
    """The line integrals that the correction of beam hardening turns into these."""
    if not hardening:
        return sinogram
    return 2 * sinogram / (1 + np.sqrt(1 + 4 * hardening * abs(sinogram)))


def estimated_photons(sinogram: np.ndarray, flat: np.ndarray | np.float32) -> float:
    """The count of a ray through air, from the noise: a ray's variance is 1/count.

    The object's own detail adds to the roughness, so rays through air are the better guide. They
    are trusted only so far, since some detectors smooth or clip their brightest readings.
    """
    rough, passed = _roughness(sinogram, flat)
    everywhere = _count(rough * np.sqrt(passed))
    rough, passed = _roughness(np.where(sinogram < _AIR, sinogram, np.nan), flat)
    in_air = _count(rough * np.sqrt(passed)) if len(rough) > 200 else everywhere
    return float(np.clip(in_air, everywhere, 6 * everywhere))


def _roughness(sinogram: np.ndarray, flat: np.ndarray | np.float32) -> tuple[np.ndarray, ...]:
    """Fourth differences, which keep the noise and little of the object, each with the share of
    the beam that passed there. Exact zeros were not measured."""
    from scipy.ndimage import uniform_filter1d

    rough = np.abs(np.diff(sinogram, 4)) / 70**0.5
    passed = (flat * np.exp(-uniform_filter1d(np.nan_to_num(sinogram), 3)))[..., 2:-2]
    return rough[rough > 0], passed[rough > 0]


def _count(noise: np.ndarray) -> float:
    """The count whose logarithm has noise of these sizes."""
    std = float(np.median(noise)) / 0.6745 if noise.size else 0.0
    return 1 / max(std**2, 1 / _MOST_PHOTONS)


def _starved(counts: np.ndarray, sinogram: np.ndarray) -> np.ndarray:
    """The shadow of something opaque, and the rays beside it.

    A ray that read nothing by chance, among dim ones, is kept: dropping just those would brighten
    the image. So are a few strays, since metal is in the way in every view.
    """
    from scipy.ndimage import maximum_filter1d, uniform_filter1d

    darkest = sinogram >= max(sinogram.max(), _OPAQUE)  # a detector's floor may be over a photon
    nothing = (counts < _NONE) | (darkest if darkest.sum() > 4 else False)
    around = uniform_filter1d(np.where(nothing, 0, counts), 5)
    opaque = nothing & ((around < 0.1) | (around > 5))
    starved = maximum_filter1d(opaque, 3)
    is_lasting = opaque.any(-1, keepdims=True).mean(-2, keepdims=True) > 0.1
    return starved & is_lasting & (starved.mean((-2, -1), keepdims=True) < 0.5)
