"""The flattest patches of a CT slice's tissue, as cosine coefficients."""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from proxedge.runtime.ct.images.texture import TISSUE_HU

COARSE = 2
"""Coefficients up to this order, down plus across, show the anatomy. Patches are chosen by them."""
LEAST = 8
_FINE_PIXEL_MM = 1.0
_MOST_A_SIDE = 96


@dataclass(frozen=True, eq=False)
class Patches:
    energy: np.ndarray
    """`[patches, side, side]`: the squares of their orthonormal cosine transforms."""
    rows: np.ndarray
    columns: np.ndarray
    """Their centres."""

    @classmethod
    def of(cls, hu: np.ndarray, pixel_mm: float) -> "Patches":
        """Those that are mostly constant have been masked, clipped or drawn, and are left out."""
        side = min(12 if pixel_mm < _FINE_PIXEL_MM else 8, *hu.shape)
        stride = max(min(side // 2, min(hu.shape) // 16), min(hu.shape) // _MOST_A_SIDE, 1)
        windows = np.lib.stride_tricks.sliding_window_view(hu, (side, side))[::stride, ::stride]
        usable = (np.diff(windows) != 0).sum(axis=(2, 3)) > side**2 // 3
        is_tissue = usable & (windows.mean(axis=(2, 3)) > TISSUE_HU)
        rows, columns = np.nonzero(is_tissue if is_tissue.sum() >= LEAST else usable)
        cosines = scipy.fft.dctn(windows[rows, columns].astype(float), axes=(1, 2), norm="ortho")
        middle = (side - 1) / 2
        return cls(np.square(cosines), rows * stride + middle, columns * stride + middle)

    @property
    def orders(self) -> np.ndarray:
        each = np.arange(self.energy.shape[-1])
        return each[:, None] + each

    def flattest(self, share: float, variances: np.ndarray | float = 1.0) -> np.ndarray:
        """The indices of those with least coarse structure beside their noise's `variances`.

        That is nearly independent of the finer noise, so it hardly favours quiet patches.
        """
        coarse = self.energy[:, (self.orders > 0) & (self.orders <= COARSE)].sum(axis=1)
        return np.argsort(coarse / variances)[: max(4 * LEAST, round(share * len(coarse)))]
