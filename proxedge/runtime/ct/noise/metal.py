"""Metal's shadow, which no image explains: it is starved, hardened, and too sharp for the pixels.

Every test here is a ramp between two values, so that a small change of the data has a small effect.
"""

from dataclasses import dataclass

import numpy as np

from proxedge.runtime.linear.operator import Operator

_WIDEST = 1 / 6  # of the detector
_DEPTH = (2, 3)  # how far so narrow a shadow stands above its surroundings, in most views
_UNPHYSICAL = (20, 30)  # no detector reads such line integrals, so they are in other units
_DENSITY = (4, 6)  # as a multiple of the object's usual attenuation
_OF_PEAK = (0.3, 0.5)  # less than this, beside metal, is its blur or its streak
_SHADED = (0.1, 0.4)  # the metal's own line integral
_HIDDEN = (0.45, 0.65)  # of the object's rays: with so many gone, too few would be left
_MOST_VIEWS, _ROUNDS = 32, 3


@dataclass(frozen=True, eq=False)
class Shadow:
    share: np.ndarray
    """How far each ray is in it, from 0 to 1."""
    mended: np.ndarray
    """The sinogram in which it is bridged, with the projection of the metal alone added back. Its
    direct image has no streaks, which a solver that ignores those rays could not undo."""


def metal_shadow(sinogram: np.ndarray, operator: Operator) -> Shadow | None:
    """Metal is what is small, and several times as dense as the rest, in the direct image."""
    from scipy.ndimage import maximum_filter, maximum_filter1d

    sure = _ramp(_narrow_depth(sinogram), *_DEPTH) * (1 - _ramp(sinogram.max(), *_UNPHYSICAL))
    if not sure:
        return None
    direct = operator.direct(sinogram)
    usual = _usual_attenuation(direct)
    peaks = np.maximum(maximum_filter(direct, 7), usual)
    metal = _ramp(direct / usual, *_DENSITY) * _ramp(direct / peaks, *_OF_PEAK)
    if not metal.any():
        return None
    share = maximum_filter1d(_ramp(operator.forward(metal * direct), *_SHADED), 3)
    sure *= 1 - _ramp(share.sum() / _ramp(sinogram, *_SHADED).sum(), *_HIDDEN)
    if not (sure * share).any():
        return None
    tissue, near = _bridged(sinogram, share), maximum_filter(metal, 3)
    image, own = np.zeros_like(direct), np.zeros_like(sinogram)
    for _ in range(_ROUNDS):  # each undoes some of the direct image's blur
        image = np.maximum(image + near * operator.direct(sinogram - tissue - own), 0)
        own = operator.forward(image)
    return Shadow(sure * share, sinogram + sure * share * (tissue + own - sinogram))


def _ramp(values: np.ndarray | float, low: float, high: float) -> np.ndarray:
    return np.clip((values - low) / (high - low), 0, 1).astype(np.float32)


def _narrow_depth(sinogram: np.ndarray) -> float:
    """It is quick, and spares most scans the direct image."""
    from scipy.ndimage import maximum_filter1d, minimum_filter1d

    views = sinogram[..., :: -(-sinogram.shape[-2] // _MOST_VIEWS), :]
    width = 2 * round(_WIDEST * views.shape[-1] / 2) + 3
    depths = (views - maximum_filter1d(minimum_filter1d(views, width), width)).max(-1)
    return float(np.median(depths.reshape(-1, depths.shape[-1]).max(0)))


def _usual_attenuation(image: np.ndarray) -> float:
    """Half of the object's mass is less dense. Metal counts as no denser than the top 5%."""
    values = np.sort(np.clip(image, 1e-12, max(np.quantile(image, 0.95), 1e-12)), None)
    mass = np.cumsum(values, dtype=float)
    return float(np.interp(mass[-1] / 2, mass, values))


def _bridged(sinogram: np.ndarray, share: np.ndarray) -> np.ndarray:
    """With straight lines across the shadow, as a string would lie that is pinned outside it."""
    from scipy.linalg import solveh_banded

    bridged, pins = np.empty_like(sinogram), 1e3 * (1 - share) + np.float32(1e-6)
    for at in np.ndindex(sinogram.shape[:-2]):
        ties = np.ones(sinogram.shape[-2:])
        ties[:, 0] = 0  # one view is not tied to the next
        bands = [-ties.ravel(), (pins[at] + ties + np.roll(ties, -1, 1)).ravel()]
        bridged[at] = solveh_banded(bands, (pins[at] * sinogram[at]).ravel()).reshape(ties.shape)
    return bridged
