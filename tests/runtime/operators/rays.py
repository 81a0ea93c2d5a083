"""Exact CT data, from the positions of the source and of each detector cell."""

import numpy as np


def centres(shape, pixel):
    rows, columns = shape
    x, y = np.arange(columns) - (columns - 1) / 2, (rows - 1) / 2 - np.arange(rows)[:, None]
    return x * pixel, y * pixel


def distances(point, angles_deg, detectors, axis, pitch, fan=None, curved=False):
    """How far each ray passes from a point. `fan` holds the source's two distances."""
    along = np.exp(1j * np.radians(np.asarray(angles_deg, float)))[:, None]
    cells, point = (np.arange(detectors) - axis) * pitch, complex(*point)
    if fan is None:
        return cells - (point / along).real
    source = -1j * along * fan[0]
    rays = along * (1j * np.exp(-1j * cells / fan[1]) if curved else 1j * fan[1] + cells)
    return ((point - source) / (rays / abs(rays))).imag


def disc_chords(distance, radius=20, attenuation=0.02):
    return (2 * attenuation * np.sqrt(np.maximum(radius**2 - distance**2, 0))).astype(np.float32)
