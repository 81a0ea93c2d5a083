"""Where in a phantom's image things are measured. Places are rows and columns, in pixels."""

from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

import numpy as np

Place: TypeAlias = tuple[float, float]

INTERIOR = 0.85
"""The share of a phantom's radius that is clear of its wall."""


@dataclass(frozen=True)
class Ellipse:
    centre: Place
    radii: tuple[float, float]
    """Down and across."""

    @classmethod
    def circle(cls, centre: Place, radius: float) -> "Ellipse":
        return cls(centre, (radius, radius))

    def reach(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """How far out these places are: 0 at its centre, and 1 on its edge."""
        down, across = rows - self.centre[0], columns - self.centre[1]
        return np.hypot(down / self.radii[0], across / self.radii[1])

    def mask(self, shape: tuple[int, ...], share: float = 1) -> np.ndarray:
        return self.reach(*np.ogrid[: shape[-2], : shape[-1]]) <= share

    def towards(self, angle: float, share: float) -> Place:
        """That share of the way to its edge, clockwise from the top."""
        down, across = -self.radii[0] * np.cos(angle), self.radii[1] * np.sin(angle)
        return self.centre[0] + share * down, self.centre[1] + share * across

    def squares(self, side: int, step: int) -> list[tuple[int, int]]:
        """The first pixel of each square of a lattice that lies wholly in its interior."""
        count = int(max(self.radii) / step)
        offsets = step * np.arange(-count, count + 1) - (side - 1) / 2
        firsts = product(*(np.floor(middle + offsets).astype(int) for middle in self.centre))
        ends = np.array([0, side - 1])
        return [
            (row, column)
            for row, column in firsts
            if self.reach(row + ends[:, None], column + ends).max() <= INTERIOR
        ]


def cut(images: np.ndarray, squares: list[tuple[int, int]], side: int) -> np.ndarray:
    """`[..., squares, side, side]`."""
    return np.stack([images[..., r : r + side, c : c + side] for r, c in squares], axis=-3)


def means_in(images: np.ndarray, region: Ellipse) -> np.ndarray:
    return images[..., region.mask(images.shape)].mean(axis=-1, dtype=float)


def less_quadratic(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """`values` `[..., pixels]` of the mask `inside`, less the quadratic surface that fits best."""
    down, across = (at / len(inside) for at in np.nonzero(inside))
    terms = [np.ones_like(down), down, across, down**2, down * across, across**2]
    basis = np.linalg.qr(np.stack(terms, axis=1))[0]
    return values - values @ basis @ basis.T
