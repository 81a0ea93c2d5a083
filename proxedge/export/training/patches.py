"""Random training patches, drawn subject by subject and at several resolutions."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

_SMALLEST_SIDE = 128


def _resolutions(slices: np.ndarray, side: int) -> list[np.ndarray]:
    """The slices, halved again and again down to 128 pixels, so that a model meets every scale."""
    levels = [slices]
    while min(slices.shape[2:]) >= 2 * max(_SMALLEST_SIDE, side):
        lead, rows, columns = slices.shape[:2], slices.shape[2] // 2, slices.shape[3] // 2
        slices = slices[..., : 2 * rows, : 2 * columns].reshape(*lead, rows, 2, columns, 2)
        slices = slices.mean(axis=(3, 5))
        levels.append(slices)
    return [_at_least(level, side, "constant") for level in levels]


class Patches:
    """Every subject is equally likely, however many slices it has. Empty patches are rare."""

    def __init__(self, subjects: Sequence[np.ndarray], side: int) -> None:
        self.side = side
        stacks = (slices if slices.ndim == 4 else slices[:, None] for slices in subjects)
        self.subjects = [_resolutions(slices, side) for slices in stacks]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `[count, channels, side, side]`, mirrored left to right half of the time."""
        return np.stack([self._one(rng) for _ in range(count)])

    def _one(self, rng: np.random.Generator) -> np.ndarray:
        levels = self.subjects[rng.integers(len(self.subjects))]
        slices = levels[rng.integers(len(levels))]
        while True:
            image = slices[rng.integers(len(slices))]
            row, column = (rng.integers(length - self.side + 1) for length in image.shape[1:])
            patch = image[:, row : row + self.side, column : column + self.side]
            if rng.random() < 0.03 + 3 * np.mean(patch > 0.03):
                return patch[..., ::-1] if rng.random() < 0.5 else patch


class Examples:
    """Patches of a refiner's examples, whose last two channels are what `refiner_loss` wants.

    Each group, such as a protocol's examples, is equally likely.
    """

    def __init__(self, groups: Sequence[np.ndarray], side: int) -> None:
        self.side = side
        self.groups = [_at_least(group, side, "edge") for group in groups]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `[count, channels, side, side]`, mirrored left to right half of the time."""
        return np.stack([self._one(rng) for _ in range(count)], dtype=np.float32)

    def _one(self, rng: np.random.Generator) -> np.ndarray:
        group = self.groups[rng.integers(len(self.groups))]
        while True:
            example = group[rng.integers(len(group))]
            row, column = (rng.integers(length - self.side + 1) for length in example.shape[1:])
            patch = example[:, row : row + self.side, column : column + self.side]
            if rng.random() < 0.03 + 2 * np.mean(patch[0, ::4, ::4] > -0.5):
                return patch[..., ::-1] if rng.random() < 0.5 else patch


def _at_least(images: np.ndarray, side: int, mode: Literal["constant", "edge"]) -> np.ndarray:
    if min(images.shape[-2:]) >= side:
        return images
    short = [(0, max(0, side - length)) for length in images.shape[-2:]]
    return np.pad(images, [(0, 0)] * (images.ndim - 2) + short, mode)
