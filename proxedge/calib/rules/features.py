"""What a pixel's surroundings say about its error. They come from the result, never the truth."""

import numpy as np

from proxedge.calib.cases import Case, by_slice

FEATURES = (
    "below",
    "above",
    "near_width",
    "far_width",
    "detail",
    "coarse_detail",
    "roughness",
    "intensity",
    "far_intensity",
)
SIZES = 7
"""The first so many are differences, of any magnitude. The others are intensities."""


def features(case: Case, at: np.ndarray | slice) -> list[np.ndarray]:
    """`FEATURES`, for the pixels at these flat positions."""
    image = case.reconstruction
    near_width, near = _blurred(case.upper - case.lower, 1), _blurred(image, 1)
    far, detail = _blurred(near, 3), image - near
    planes = (
        image - case.lower,
        case.upper - image,
        near_width,
        _blurred(near_width, 3),
        detail,
        near - far,
        _blurred(np.abs(detail), 1),
        image,
        far,
    )
    return [plane.ravel()[at] for plane in planes]


def slice_values(case: Case, values: np.ndarray, at: np.ndarray | slice) -> np.ndarray:
    """Each slice's value at its pixels, with 1 in place of 0."""
    values = np.where(values > 1e-30, values, 1).astype(np.float32)
    return np.repeat(values, case.lower[0].size)[at]


def brightness(case: Case, at: np.ndarray | slice) -> np.ndarray:
    return slice_values(case, by_slice(np.abs(case.reconstruction)).mean(axis=1, dtype=float), at)


def _blurred(images: np.ndarray, reach: int) -> np.ndarray:
    """The mean of 3 × 3 pixels that lie `reach` apart. The border is repeated."""
    for _ in range(2):
        images = images.swapaxes(-1, -2)
        total = images.copy(order="K")
        total[..., reach:] += images[..., :-reach]
        total[..., :reach] += images[..., :1]
        total[..., :-reach] += images[..., reach:]
        total[..., -reach:] += images[..., -1:]
        images = total
    return images * np.float32(1 / 9)
