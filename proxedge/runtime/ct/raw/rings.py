"""Removing the stripes of a sinogram, which become rings in the image."""

import numpy as np


def without_stripes(sinogram: np.ndarray, width: int) -> np.ndarray:
    """Take out stripes up to `width` columns wide, even ones that vary with the intensity.

    Each column is sorted and compared with the median of its neighbours, rank by rank (Vo, Atwood
    and Drakopoulos, 2018). The differences are averaged over nearby ranks before they are taken
    off, so that noise and fine detail stay. A thin ring in the object itself goes too.
    """
    from scipy.ndimage import median_filter, uniform_filter1d

    order = np.argsort(sinogram, 0, kind="stable")
    ranked = np.take_along_axis(sinogram, order, 0)
    excess = ranked - median_filter(ranked, (1, 2 * width + 1), mode="nearest")
    stripes = np.empty_like(sinogram)
    np.put_along_axis(stripes, order, uniform_filter1d(excess, len(ranked) // 8 + 1, 0), 0)
    return sinogram - stripes
