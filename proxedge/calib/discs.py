"""Means over discs."""

import math
from functools import lru_cache

import numpy as np

SOFT_HU = (-200, 250)
_FINER = 8


@lru_cache(maxsize=32)
def disc_weights(diameter: float) -> np.ndarray:
    """The share of each pixel that lies in a disc of so many pixels, about the middle one's centre.

    >>> disc_weights(2).round(2)
    array([[0.02, 0.47, 0.02],
           [0.47, 1.  , 0.47],
           [0.02, 0.47, 0.02]], dtype=float32)
    """
    side = 2 * math.ceil(diameter / 2 - 0.5) + 1
    points = (np.arange(side * _FINER) + 0.5) / _FINER - side / 2
    inside = np.hypot(points[:, None], points) <= max(diameter / 2, 0.1)
    return inside.reshape(side, _FINER, side, _FINER).mean(axis=(1, 3), dtype=np.float32)
