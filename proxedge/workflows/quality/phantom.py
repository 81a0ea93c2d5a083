"""The simulated phantom: a body of water with four sections. Lengths are in pixels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.workflows.quality.regions import Ellipse

INSERTS_HU = {"air": -1000, "fat": -100, "soft tissue": 25, "acrylic": 120, "bone": 900}
EDGES = ("soft tissue", "acrylic", "bone")
"""The inserts whose TTF is measured. The first stands for the lesion's."""
STRONG = ("air", "bone")
"""These have a section of their own, since their streaks would swamp a faint edge."""
LESION_HU = -20
FINER = 2

_LESION_MM = 6
_LESION_PIXELS = (3, 16)
_LEAST_LESION_PIXELS = 2
_LESIONS_A_RADIUS = 8  # then the inserts' profiles stay clear of each other and of the air
_RING = 0.55


@dataclass(frozen=True)
class Phantom:
    shape: tuple[int, int]
    pixel_mm: float
    body: Ellipse
    lesion: float
    """A lesion's diameter. An insert is four times as wide."""

    @classmethod
    def on(cls, shape: tuple[int, int], pixel_mm: float, radii: tuple[float, float]) -> "Phantom":
        """Lesions are 6 mm wide, unless the pixels or the body are too large or small for that."""
        lesion = min(np.clip(_LESION_MM / pixel_mm, *_LESION_PIXELS), radii[0] / _LESIONS_A_RADIUS)
        if lesion < _LEAST_LESION_PIXELS:
            raise ProxedgeError(
                "The field of view has too few pixels for a phantom with inserts. Use a grid and "
                "a detector that are at least 64 pixels wide."
            )
        centre = (shape[0] - 1) / 2, (shape[1] - 1) / 2
        return cls(shape, pixel_mm, Ellipse(centre, radii), float(lesion))

    @property
    def inserts(self) -> dict[str, Ellipse]:
        ring = Ellipse.circle(self.body.centre, min(self.body.radii))
        angles = 2 * np.pi * (np.arange(len(INSERTS_HU)) + 0.1) / len(INSERTS_HU)
        rods = (Ellipse.circle(ring.towards(angle, _RING), 2 * self.lesion) for angle in angles)
        return dict(zip(INSERTS_HU, rods, strict=True))

    @property
    def patch(self) -> int:
        """The side of the square around each lesion. It is odd, so a pixel is in its middle."""
        return 2 * int(1.75 * self.lesion) + 1

    @property
    def patches(self) -> list[tuple[int, int]]:
        return self.body.squares(self.patch, self.patch)

    def sections(self) -> np.ndarray:
        """In HU, on a grid that is `FINER`: uniform, faint inserts, strong ones, and lesions."""
        half = self.patch // 2
        lesions = [Ellipse.circle((r + half, c + half), self.lesion / 2) for r, c in self.patches]
        water = self._painted([(self.body, 1000)]) - 1000
        rods = {name: (rod, INSERTS_HU[name]) for name, rod in self.inserts.items()}
        faint = self._painted(rod for name, rod in rods.items() if name not in STRONG)
        strong = self._painted(rods[name] for name in STRONG)
        spots = self._painted((lesion, LESION_HU) for lesion in lesions)
        return np.stack([water, water + faint, water + strong, water + spots])

    def _painted(self, shapes: Iterable[tuple[Ellipse, float]]) -> np.ndarray:
        """A pixel on an edge has about the share of it that lies inside."""
        rows, columns = ((np.arange(FINER * side) + 0.5) / FINER - 0.5 for side in self.shape)
        image = np.zeros((len(rows), len(columns)), np.float32)
        for shape, hu in shapes:
            near = abs(rows - shape.centre[0]) < shape.radii[0] + 1
            depth = (1 - shape.reach(rows[near, None], columns)) * min(shape.radii)
            image[near] += hu * np.clip(FINER * depth + 0.5, 0, 1)
        return image
