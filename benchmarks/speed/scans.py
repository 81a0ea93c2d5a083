"""The scans that both sides reconstruct."""

import math
from dataclasses import replace

import numpy as np

from benchmarks.scoring import Tables, joined, simulated
from benchmarks.subjects import subjects
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.simulation import simulate_scan
from proxedge.runtime.stack import Stack
from proxedge.runtime.units import HU
from proxedge.workflows.phantoms import phantom

_MU_WATER = 0.02


def phantom_scan(tables: Tables, slices: int) -> Scan:
    """For work whose time does not depend on the image."""
    rng = np.random.default_rng(0)
    images = np.stack([phantom(rng, tables["image"]["size"]) for _ in range(slices)])
    scan = simulate_scan(images, "HU", Protocol.from_tables(tables))
    return replace(scan, data=Stack.of(np.asarray(scan.data)))


def real_scan(tables: Tables, role: str) -> Scan:
    """The middle slice of the first tcga and the first sbu subject with this role."""
    return joined(simulated([subjects(role, source)[0] for source in ("tcga", "sbu")], tables, 1))


def for_deepinv(scan: Scan, tables: Tables, recentred: bool = True) -> np.ndarray:
    """The same noisy data as `[slices, 1, detectors, views]`, in pixels and on the working scale.

    deepinv's detector has its own length, and its centre of rotation may be half a pixel off the
    image's. A phase ramp moves each view there, and keeps the noise white.
    """
    size, data = tables["image"]["size"], np.asarray(scan.data)
    views, ours = data.shape[1:]
    theirs = math.ceil(2**0.5 * size)
    off_centre = (theirs - size) / 2 - (theirs // 2 - size // 2) if recentred else 0
    angles = np.arange(views)[:, None] * np.pi / views
    shift = (ours - theirs) / 2 + off_centre * (np.cos(angles) - np.sin(angles))
    period = 2 * ours + 1
    ramp = np.exp(2j * np.pi * np.fft.rfftfreq(period) * shift)
    moved = np.fft.irfft(np.fft.rfft(data, period) * ramp, period)[..., :theirs]
    unit = tables["image"]["pixel_mm"] * _MU_WATER * HU.span / 1000
    return np.ascontiguousarray(moved.transpose(0, 2, 1)[:, None] / unit, np.float32)


def psnr(working: np.ndarray, scan: Scan) -> float:
    """The mean over slices, with a peak of 2000 HU."""
    truth = HU.to_working(np.asarray(scan.truth))
    return float(
        np.mean(-10 * np.log10(np.square(working.reshape(truth.shape) - truth).mean((1, 2))))
    )
