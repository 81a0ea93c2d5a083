"""Cone-beam scans of balls, from the exact length of each ray's chord."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

NEAR, FAR, CELL = 120.0, 180.0, 1.5
DISTANCES = {"source_to_axis_mm": NEAR, "source_to_detector_mm": FAR, "detector_mm": CELL}
BALLS = (((1, -1, 0), 12, 0.02), ((5, 2, 4), 4, 0.02), ((-5, -4, -5), 3.5, -0.02))
IMAGE = {"size": 32, "slices": 28, "pixel_mm": 1.0, "units": "magnitude"}
TURN = np.arange(0, 360, 6.0)


@dataclass(frozen=True)
class Detector:
    rows: int = 36
    columns: int = 44
    centre_row: float = 17.5
    axis: float = 21.5
    tilt_deg: float = 0.0


def chords(angles_deg=TURN, detector=None, balls=BALLS):
    """`[views, rows, columns]`."""
    own = detector or Detector()
    row, column = np.ogrid[: own.rows, : own.columns]
    cell = (column - own.axis + 1j * (row - own.centre_row)) * CELL
    cell = cell * np.exp(-1j * np.radians(own.tilt_deg))
    turn = np.exp(1j * np.radians(angles_deg))[:, None, None]
    source, flat = -1j * NEAR * turn, (cell.real + 1j * FAR) * turn
    length = np.hypot(abs(flat), cell.imag)
    total = 0
    for (x, y, z), radius, mu in balls:
        offset = x + 1j * y - source
        along = ((offset * flat.conj()).real + z * cell.imag) / length
        inside = radius**2 - (abs(offset) ** 2 + z**2 - along**2)
        total = total + 2 * mu * np.sqrt(np.maximum(inside, 0))
    return total.astype(np.float32)


def volume(balls=BALLS, slices=28, side=32):
    z, down, x = (a - (a.size - 1) / 2 for a in np.ogrid[:slices, :side, :side])
    return sum(
        mu * np.clip(radius + 0.5 - np.sqrt((x - a) ** 2 + (down + b) ** 2 + (z - c) ** 2), 0, 1)
        for (a, b, c), radius, mu in balls
    )


def error(image, truth=None):
    """Blurred, so that a filter's own softening of edges hardly counts."""
    truth = volume() if truth is None else truth
    return np.linalg.norm(gaussian_filter(image - truth, 1.5)) / np.linalg.norm(truth)
