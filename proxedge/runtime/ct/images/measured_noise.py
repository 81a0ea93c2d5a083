"""How strong and how fine a CT image's noise is, to compare one scan with others.

Both come from diagonal details of the flattest soft tissue, at three scales. Edges that
cross a few of those hardly move the result, so it serves for small and busy images too.
"""

import math

import numpy as np

from proxedge.runtime.records import Measured

_SOFT_TISSUE_HU = (-250, 400)
_MOST_SQUARES = 2**14
_LEAST_SQUARES = 32
_THIRD_DIFFERENCE = np.array([1, -3, 3, -1], np.float32) / 20**0.5
_ROUNDING_HU = 0.3  # whole numbers carry this much noise, and less than that means nothing


def measured_noise(hu: np.ndarray, pixel_mm: float) -> Measured:
    """Nothing, if the slice has too little soft tissue.

    >>> white = np.random.default_rng(0).normal(0, 20, (128, 128))
    >>> {name: round(value, 1) for name, value in measured_noise(white, 1.0).items()}["sharpness"]
    1.0
    """
    if min(hu.shape) < 4:
        return {}
    stride = math.ceil(math.sqrt(hu.size / _MOST_SQUARES))
    squares = np.lib.stride_tricks.sliding_window_view(hu, (4, 4))[::stride, ::stride]
    squares = squares.reshape(-1, 4, 4).astype(np.float32)
    binned = squares.reshape(-1, 2, 2, 2, 2).sum(axis=(2, 4)) / 2
    mean, down, across, coarse = _haar(binned)
    fine = _haar(squares[:, 1:3, 1:3])[3]
    low, high = _SOFT_TISSUE_HU
    tissue = np.flatnonzero((mean / 4 > low) & (mean / 4 < high))
    if len(tissue) < 2 * _LEAST_SQUARES:
        return {}
    # Noise in these slopes is independent of that in the diagonal details, so choosing by them
    # leaves out anatomy, and does not favour quiet noise.
    flattest = tissue[np.argsort(np.hypot(down, across)[tissue])[: len(tissue) // 2]]
    fine_std, coarse_std = _robust_std(fine[flattest]), _robust_std(coarse[flattest])
    finest_std = _robust_std(_THIRD_DIFFERENCE @ squares[flattest] @ _THIRD_DIFFERENCE)
    return {
        "noise": math.hypot(fine_std, coarse_std) / math.sqrt(2),
        "sharpness": fine_std / coarse_std,
        "grain": finest_std / fine_std,
        "finest_noise": finest_std,
        "size": water_diameter(hu, pixel_mm),
    }


def water_diameter(hu: np.ndarray, pixel_mm: float) -> float:
    """In mm: that of the disc of water which absorbs as much."""
    water = np.maximum(hu / 1000 + 1, 0)[hu > -900].sum(dtype=float)
    return 2 * pixel_mm * math.sqrt(water / math.pi)


def _haar(squares: np.ndarray) -> tuple[np.ndarray, ...]:
    """The orthonormal transform of each 2 × 2 square."""
    (a, b), (c, d) = squares.transpose(1, 2, 0) / 2
    return a + b + c + d, a + b - c - d, a - b + c - d, a - b - c + d


def _robust_std(values: np.ndarray) -> float:
    """From the smallest four fifths. A median would jump between the steps of whole numbers."""
    smallest = np.sort(np.abs(values))[: 4 * len(values) // 5]
    return math.hypot(float(smallest.mean()) / 0.5586, _ROUNDING_HU)
