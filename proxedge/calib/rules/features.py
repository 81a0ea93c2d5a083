"""What a pixel's surroundings say about its error. They come from the result, never the truth.

A stored spread names the features that it takes, so no name here ever changes its meaning.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from proxedge.calib.cases import Case, by_slice

BASIC = (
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
"""The raw interval's two sides come first. A spread that names no features takes these."""
_FROM_THE_IMAGE = ("rise", "fall", "from_zero")
_FROM_THE_SCAN = {
    "direct": ("removed", "near_removed", "streaks"),
    "misfit": ("misfit", "near_misfit", "misfit_size"),
}
INTENSITIES = ("intensity", "far_intensity")
"""The other features are differences, of any magnitude."""


def usable_features(lacking: Collection[str]) -> tuple[str, ...]:
    """Those of the optional arrays that are not `lacking` come with more of the image's own."""
    groups = [names for array, names in _FROM_THE_SCAN.items() if array not in lacking]
    return tuple(chain(BASIC, _FROM_THE_IMAGE, *groups)) if groups else BASIC


def arrays_needed(names: Collection[str]) -> list[str]:
    return [array for array, own in _FROM_THE_SCAN.items() if not set(own).isdisjoint(names)]


def features(case: Case, names: Sequence[str], at: np.ndarray | slice) -> list[np.ndarray]:
    """The named features, for the pixels at these flat positions."""
    features = FeatureMaps(case)
    return [getattr(features, name).ravel()[at] for name in names]


class FeatureMaps:
    """Each feature as an image. Only those that are asked for are worked out."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self.intensity = self.from_zero = case.reconstruction  # a spread takes the second's log

    @property
    def below(self) -> np.ndarray:
        return self.intensity - self._case.lower

    @property
    def above(self) -> np.ndarray:
        return self._case.upper - self.intensity

    @cached_property
    def near_width(self) -> np.ndarray:
        return _blurred(self._case.upper - self._case.lower, 1)

    @property
    def far_width(self) -> np.ndarray:
        return _blurred(self.near_width, 3)

    @cached_property
    def _near(self) -> np.ndarray:
        return _blurred(self.intensity, 1)

    @cached_property
    def far_intensity(self) -> np.ndarray:
        return _blurred(self._near, 3)

    @property
    def detail(self) -> np.ndarray:
        return self.intensity - self._near

    @property
    def coarse_detail(self) -> np.ndarray:
        return self._near - self.far_intensity

    @cached_property
    def roughness(self) -> np.ndarray:
        return _blurred(np.abs(self.detail), 1)

    @property
    def rise(self) -> np.ndarray:
        """To the brightest neighbour."""
        return _around(self.intensity, 1, np.maximum) - self.intensity

    @property
    def fall(self) -> np.ndarray:
        return self.intensity - _around(self.intensity, 1, np.minimum)

    @cached_property
    def removed(self) -> np.ndarray:
        """What the method took out of the direct image."""
        return self._case.array("direct") - self.intensity

    @property
    def near_removed(self) -> np.ndarray:
        return _blurred(self.removed, 1)

    @property
    def streaks(self) -> np.ndarray:
        return _blurred(_blurred(np.abs(self.removed), 1), 3)

    @property
    def misfit(self) -> np.ndarray:
        return self._case.array("misfit")

    @property
    def near_misfit(self) -> np.ndarray:
        return _blurred(self.misfit, 1)

    @property
    def misfit_size(self) -> np.ndarray:
        return _blurred(_blurred(np.abs(self.misfit), 1), 3)


def slice_values(case: Case, values: np.ndarray, at: np.ndarray | slice) -> np.ndarray:
    """Each slice's value at its pixels, with 1 in place of 0."""
    values = np.where(values > 1e-30, values, 1).astype(np.float32)
    return np.repeat(values, case.lower[0].size)[at]


def brightness(case: Case, at: np.ndarray | slice) -> np.ndarray:
    return slice_values(case, by_slice(np.abs(case.reconstruction)).mean(axis=1, dtype=float), at)


def _blurred(images: np.ndarray, reach: int) -> np.ndarray:
    return _around(images, reach, np.add) * np.float32(1 / 9)


def _around(images: np.ndarray, reach: int, combine: np.ufunc) -> np.ndarray:
    """Combine the 3 × 3 pixels that lie `reach` apart. The border is repeated."""
    for _ in range(2):
        images = images.swapaxes(-1, -2)
        total = images.copy(order="K")
        for part, others in (
            (total[..., reach:], images[..., :-reach]),
            (total[..., :reach], images[..., :1]),
            (total[..., :-reach], images[..., reach:]),
            (total[..., -reach:], images[..., -1:]),
        ):
            combine(part, others, out=part)
        images = total
    return images
