"""Small CT-like subjects whose error grows at the bone."""

import numpy as np

from proxedge.calib import Case
from proxedge.calib.risk.shifts import Ends


def raw_ends(lower, upper, groups=None):
    """Intervals to which λ is added."""
    ones = np.ones_like(lower)
    return Ends(lower, upper, (lower + upper) / 2, ones, ones, groups)


def phantom(rng, slices=2, size=16):
    """`image`, `lower`, `upper` and `truth` of a square body with a lung and a bone, in HU."""
    clean = np.full((slices, size, size), -1000.0)
    clean[:, 2:-2, 2:-2] = 0
    clean[:, 4:6, 4:6] = -900
    clean[:, 8:12, 8:12] = 900
    noise = np.where(clean > 300, 100, np.where(clean > -1000, 10, 0)) * rng.uniform(0.8, 1.2)
    image = clean + rng.normal(size=clean.shape)
    truth = image + noise * rng.normal(size=clean.shape)
    arrays = {"image": image, "lower": image - 5, "upper": image + 5, "truth": truth}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def phantoms(count, seed=0, **shape):
    rng = np.random.default_rng(seed)
    return [Case(**phantom(rng, **shape), subject=f"s{index}") for index in range(count)]
