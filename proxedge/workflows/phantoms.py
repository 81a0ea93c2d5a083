"""Random head, chest and abdomen phantoms for the demo."""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter


def phantom(rng: np.random.Generator, side: int) -> np.ndarray:
    """One slice in HU: a body of random size and tilt, with fat, organs, bones and air."""
    axis = np.linspace(-1, 1, side)
    tilt = rng.normal(0, 0.15)
    points = (axis + 1j * axis[:, None] - rng.normal(0, 0.03, 2) @ [1, 1j]) * np.exp(1j * tilt)
    kind = rng.choice(["head", "chest", "abdomen"])
    width, height = rng.uniform(0.7, 0.9), rng.uniform(0.5, 0.7)
    if kind == "head":
        width, height = height, 0.9 * width
    body = points.real / width + 1j * points.imag / height
    hu = np.full((side, side), -1000.0)

    def paint(centre: complex, radii: Any, value: float, turn: float = 0) -> None:
        local = (body - centre) * np.exp(1j * turn)
        hu[np.hypot(local.real / radii[0], local.imag / radii[1]) < 1] = value

    def anywhere(radius: float) -> complex:
        return radius * np.sqrt(rng.random()) * np.exp(2j * np.pi * rng.random())

    paint(0, (1, 1), rng.uniform(-110, -70))
    inner = rng.uniform(0.8, 0.93)
    if kind == "head":
        paint(0, (inner, inner), rng.uniform(700, 1300))
        inner -= rng.uniform(0.07, 0.12)
    paint(0, (inner, inner), rng.uniform(25, 55))
    for _ in range(rng.integers(3, 9)):
        paint(anywhere(0.4), rng.uniform(0.05, 0.3, 2), rng.uniform(-90, 160), rng.uniform(0, 3))
    if kind == "chest":
        for sign in (-1, 1):
            paint(sign * 0.38, rng.uniform([0.2, 0.4], [0.3, 0.58]), rng.uniform(-880, -720))
    for _ in range(rng.integers(2, 10)):
        value = rng.choice([-950, 40, 250, 600])
        paint(anywhere(0.6), rng.uniform(0.02, 0.07, 2), value, rng.uniform(0, 3))
    if kind != "head":
        paint(0.52j, (0.13, 0.17), rng.uniform(500, 1000))
        paint(0.52j, (0.09, 0.12), rng.uniform(150, 300))
        for angle in rng.uniform(0, 2 * np.pi, rng.integers(4, 12)):
            paint(0.9 * inner * np.exp(1j * angle), (0.03, 0.07), rng.uniform(400, 900), -angle)
    texture = gaussian_filter(rng.normal(0, rng.uniform(30, 90), hu.shape), side / 128)
    return gaussian_filter(hu + texture * (hu > -1000), side / 256).astype(np.float32)
