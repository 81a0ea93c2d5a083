"""Exact helical scans of ellipsoids, with no voxel and no code of proxedge's."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Ellipsoid(NamedTuple):
    centre_mm: tuple[float, float, float]
    radii_mm: tuple[float, float, float]
    mu: float
    """What it adds to the attenuation per mm."""


def chords(phantom: Sequence[Ellipsoid], sources: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The line integrals between points, whose x, y and z are along the first axis."""
    paths = cells - sources
    lengths, total = np.linalg.norm(paths, axis=0), 0.0
    for centre, radii, mu in phantom:
        start = [(sources[n] - centre[n]) / radii[n] for n in range(3)]
        way = [paths[n] / radii[n] for n in range(3)]
        a, b = sum(x * x for x in way), sum(x * y for x, y in zip(start, way, strict=True))
        inside = b * b - a * (sum(x * x for x in start) - 1)
        total = total + 2 * mu * lengths * np.sqrt(np.maximum(inside, 0)) / a
    return np.asarray(total, np.float32)


def helical_sinogram(
    phantom: Sequence[Ellipsoid],
    scanner: Mapping[str, Any],
    angles_deg: np.ndarray,
    source_z_mm: np.ndarray,
    shifts: np.ndarray | None = None,
    rays_a_row: int = 1,
) -> np.ndarray:
    """`[rows, views, detectors]`. `shifts` of the focal spot are degrees, mm outwards and mm up."""
    near, far = scanner["source_to_axis_mm"], scanner["source_to_detector_mm"]
    t, z = np.radians(angles_deg)[:, None], np.asarray(source_z_mm)[:, None]
    turn, outward, up = np.zeros((3, 1, 1)) if shifts is None else shifts.T[..., None]
    spot, radius = t + np.radians(turn), near + outward
    sources = np.array([radius * np.sin(spot), -radius * np.cos(spot), z + up])
    along = (np.arange(scanner["detectors"]) - scanner["axis"]) * scanner["detector_mm"]
    side, depth = along, far - near
    if scanner["detector"] == "curved":
        side, depth = far * np.sin(along / far), far * np.cos(along / far) - near
    x, y = side * np.cos(t) - depth * np.sin(t), side * np.sin(t) + depth * np.cos(t)

    def row(at: float) -> np.ndarray:
        height = z + (at - scanner["centre_row"]) * scanner["row_mm"]
        return chords(phantom, sources, np.array(np.broadcast_arrays(x, y, height)))

    within = (np.arange(rays_a_row) + 0.5) / rays_a_row - 0.5
    return np.array([np.mean([row(r + x) for x in within], 0) for r in range(scanner["rows"])])
