"""The noise of a lower dose, adjusted to a site's real scans, and the traits that compare them."""

import math
from dataclasses import dataclass

import numpy as np

from proxedge.runtime.ct.images.measured_noise import water_diameter
from proxedge.runtime.ct.images.own_noise import OwnNoise
from proxedge.runtime.ct.images.patches import COARSE, LEAST, Patches
from proxedge.runtime.ct.images.streaks import ANGLES, Rays
from proxedge.runtime.ct.images.texture import FREQUENCIES, Spectrum, tissue_of
from proxedge.runtime.streams import stream

_FLATTEST = 0.3
_LEAST_DOSE = 0.01
_CLIPPED_HU = -1024


@dataclass(frozen=True)
class Adjustment:
    """With the defaults, it is what `simulate` adds for a quarter of the dose."""

    dose: float = 0.25
    """The share of the routine dose, in a slice of `size_mm`."""
    size_mm: float = 280
    size_power: float = 0
    """The dose follows this power of a slice's water-equivalent diameter."""
    finer: float = 0
    """The logarithm of the factor on its frequencies."""
    central: float = 0
    """The logarithm of its gain on the axis. The gain is 1 at the tissue's mean radius."""
    lateral: float = 0

    def lowered(self, hu: np.ndarray, pixel_mm: float, own: OwnNoise, seed: int) -> np.ndarray:
        """The slice at the lower dose, rounded and clipped below, as a scanner saves it."""
        if not own.spectrum.std:
            return hu
        size = max(water_diameter(hu, pixel_mm) / self.size_mm, 0.1)
        dose = min(max(self.dose * size**self.size_power, _LEAST_DOSE), 1)
        shape = np.interp(FREQUENCIES * math.exp(-self.finer), FREQUENCIES, own.spectrum.power)
        spectrum = Spectrum(shape).with_std(own.spectrum.std * math.sqrt(1 / dose - 1))
        rng = stream(seed, hu, 0, "measurement")
        noise = OwnNoise(own.rays, spectrum, own.lateral + self.lateral).drawn(rng)
        radii = _radii(hu.shape, *np.indices(hu.shape))
        gain = np.exp(self.central * (1 - np.minimum(radii / radii[tissue_of(hu)].mean(), 2)))
        return np.maximum(np.rint(hu + gain * noise), min(hu.min(), _CLIPPED_HU)).astype(np.float32)


def traits(hu: np.ndarray, pixel_mm: float) -> dict[str, float]:
    """Four of the noise in the flattest tissue, and four of the body. None, with little tissue.

    They assume no shape of the spectrum. Anatomy biases them, but real and simulated ones alike.
    """
    patches = Patches.of(hu, pixel_mm)
    is_fine = patches.orders > COARSE
    if (
        len(patches.energy) < 4 * LEAST
        or not is_fine.any()
        or not (size := water_diameter(hu, pixel_mm))
    ):
        return {}
    rays = Rays.through(hu, pixel_mm)
    by_view = rays.each(patches.rows, patches.columns)
    variances = by_view.mean(axis=1)
    flat = patches.flattest(_FLATTEST, variances)
    energy = patches.energy[flat][:, is_fine] / variances[flat, None] + 1e-6
    down, across = np.nonzero(is_fine)
    levels = np.log(energy.mean(axis=1)) / 2
    inner, outer = np.array_split(
        levels[np.argsort(_radii(hu.shape, patches.rows, patches.columns)[flat])], 2
    )
    each = {
        "level": levels,
        "frequency": np.log(energy @ np.hypot(down, across) / energy.sum(axis=1)),
        "centre": np.median(inner) - np.median(outer),
        "streaks": np.log(energy @ (down > across) / (energy @ (down < across))) / 2,
        "size": math.log(size),
        "pixel": math.log(pixel_mm),
        "starvation": math.log(rays.starvation),
        "oblong": by_view[flat] @ np.cos(2 * ANGLES) / by_view[flat].sum(axis=1),
    }
    return {name: float(np.median(values)) for name, values in each.items()}


def _radii(shape: tuple[int, ...], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.hypot(rows - (shape[0] - 1) / 2, columns - (shape[1] - 1) / 2)
