"""`noise_model = "patches"`: the noise of CT images as stored calibrations have it.

Its estimate takes some of the anatomy for noise, and its lower dose is too coarse and too central.
"""

import math
from functools import lru_cache

import numpy as np
import scipy.fft

from proxedge.runtime.ct.images.texture import FREQUENCIES, TISSUE_HU, Spectrum, at_level
from proxedge.runtime.ct.projectors.parallel import ParallelBeam
from proxedge.runtime.units import HU

_FLATTEST = 0.2
_LEAST_PATCHES = 8
_ANATOMY_CYCLES = 2  # a patch's lowest frequencies are mostly not noise
_MU_WATER = 0.02
_BOWTIE = 0.4  # the share of the body's attenuation that a scanner's filter evens out


def estimated(hu: np.ndarray) -> Spectrum:
    """From the flattest patches of a slice's tissue. Air is left out, since scanners clip it."""
    side = min(16, *hu.shape)
    patches = _flat_patches(hu, side)
    window = np.outer(*[np.hanning(side + 2)[1:-1]] * 2)
    periodograms = np.abs(scipy.fft.fft2(patches * window)) ** 2 / np.square(window).sum()
    cycles = scipy.fft.fftfreq(side, 1 / side)
    rings = np.rint(np.hypot(cycles[:, None], cycles)).astype(int).ravel()
    power = np.bincount(rings, periodograms.mean(axis=0).ravel()) / np.bincount(rings)
    known = np.arange(len(power)) >= min(_ANATOMY_CYCLES, len(power) - 1)
    frequencies = np.flatnonzero(known) / side
    return Spectrum(np.interp(FREQUENCIES, np.r_[0, frequencies], np.r_[0, power[known]]))


def _flat_patches(hu: np.ndarray, side: int) -> np.ndarray:
    """Patches less their own tilt, chosen for having least coarse structure beside their noise."""
    stride = max(side // 4, min(hu.shape) // 64, 1)
    windows = np.lib.stride_tricks.sliding_window_view(hu, (side, side))[::stride, ::stride]
    patches = windows.reshape(-1, side, side).astype(np.float32)
    patches = patches[np.ptp(patches, axis=(1, 2)) > 0] if np.ptp(patches) else patches[:1]
    is_tissue = patches.mean(axis=(1, 2)) > TISSUE_HU
    if is_tissue.sum() >= _LEAST_PATCHES:
        patches = patches[is_tissue]
    cosines = scipy.fft.dctn(patches, axes=(1, 2), norm="ortho")
    cosines[:, [0, 0, 1], [0, 1, 0]] = 0
    energy = np.square(cosines)
    score = energy[:, :4, :4].mean(axis=(1, 2)) + 4 * energy.mean(axis=(1, 2))
    flattest = np.argsort(score)[: max(_LEAST_PATCHES, round(_FLATTEST * len(score)))]
    return scipy.fft.idctn(cosines[flattest], axes=(1, 2), norm="ortho")


def noise(
    hu: np.ndarray, pixel_mm: float, rng: np.random.Generator, wanted: Spectrum
) -> np.ndarray:
    """Photon noise for each ray, reconstructed, with the `wanted` spectrum and level."""
    projector = _projector(hu.shape, pixel_mm)
    rays = np.minimum(projector.forward(np.maximum(HU.to_working(hu), 0)), 12)
    drawn = np.exp((1 - _BOWTIE) * rays / 2) * rng.standard_normal(rays.shape, np.float32)
    down, across = scipy.fft.fftfreq(hu.shape[0]), scipy.fft.rfftfreq(hu.shape[1])
    gain = np.sqrt(wanted.on(down, across) / np.maximum(np.hypot(down[:, None], across), 1e-6))
    shaped = scipy.fft.irfft2(scipy.fft.rfft2(projector.direct(drawn)) * gain, hu.shape)
    return at_level(shaped, hu, wanted.std)


@lru_cache(maxsize=1)
def _projector(size: tuple[int, int], pixel_mm: float) -> ParallelBeam:
    return ParallelBeam(
        size,
        angles_deg=np.linspace(0, 180, min(max(size), 720), endpoint=False),
        detectors=2 * math.ceil(math.hypot(*size) / 2),
        gain=_MU_WATER * HU.span / 1000 * pixel_mm,
        filter="ramp",
    )
