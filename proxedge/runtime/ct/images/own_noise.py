"""A CT slice's own noise, told from its anatomy, and more noise like it.

A patch's power is K(|f|) · (|f| · v + b · |f|⁻³): the kernel K, over the ramp of the noise and the
falling spectrum of the anatomy. The rays give each patch's v. Its b is unknown: 0 in some patches,
and of any size in the others. K is fitted by expectation and maximisation over that mixture, so a
patch with texture says little of the noise at low frequencies.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.fft
from scipy.special import softmax

from proxedge.runtime.ct.images.patches import COARSE, Patches
from proxedge.runtime.ct.images.streaks import ANGLES, Rays, share_of, views_of
from proxedge.runtime.ct.images.texture import FREQUENCIES, Spectrum

_FLATTEST = 0.14
_TEXTURES = np.r_[0, 3.0 ** np.arange(6)]
"""The values of b, as the anatomy's power over the noise's at 0.1 cycles a pixel."""
_CHANCES = np.r_[0.7, np.full(6, 0.043)]
_FLOOR = 0.01  # of the highest power. What is fainter than that need not be fitted closely
_PENALTIES = np.diag([1e-6, 0.01, 1, 30])
_STEPS, _STEPS_AS_IF_FLAT = 12, 5
_AXIS = (np.arange(48) - 23.5) / 48


@dataclass(frozen=True, eq=False)
class OwnNoise:
    rays: Rays
    spectrum: Spectrum
    """Its level is that of the tissue as a whole."""
    lateral: float = 0.0
    """By how much, as a logarithm, the views from the sides are noisier than the rays say, and
    those from the front quieter. A tube that modulates its current makes it negative."""

    @classmethod
    def of(cls, hu: np.ndarray, pixel_mm: float) -> "OwnNoise":
        rays, patches = Rays.through(hu, pixel_mm), Patches.of(hu, pixel_mm)
        is_fine = patches.orders > COARSE
        if not patches.energy[:, is_fine].any():
            return cls(rays, Spectrum(np.zeros_like(FREQUENCIES)))
        by_view = rays.each(patches.rows, patches.columns)
        variances = by_view.mean(axis=1, keepdims=True)
        flat = patches.flattest(_FLATTEST, variances[:, 0])
        energy = patches.energy[flat][:, is_fine] / variances[flat]
        response = _response(len(is_fine))[is_fine.ravel()]
        *kernel, lateral = _fitted(energy, response, (by_view / variances)[flat].mean(axis=0))
        return cls(rays, Spectrum(FREQUENCIES * np.exp(_terms(FREQUENCIES) @ kernel)), lateral)

    def drawn(self, rng: np.random.Generator) -> np.ndarray:
        """Other noise of this kind."""
        rows, columns = self.rays.shape
        down, across = scipy.fft.fftfreq(rows), scipy.fft.rfftfreq(columns)
        power = self.spectrum.on(down, across) * np.exp(self.lateral * _sideways(down, across))
        return self.rays.noise(rng.standard_normal((rows, columns), np.float32), power)


def _terms(frequency: np.ndarray) -> np.ndarray:
    """Those of the logarithm of K."""
    return (np.minimum(frequency, 0.6)[..., None] / 0.3) ** np.array([0, 2, 3])


def _sideways(down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """From 1 at the frequencies that horizontal rays measure, to −1 at those of vertical ones."""
    return -np.cos(2 * ANGLES[1] * views_of(down, across))


@cache
def _response(side: int) -> np.ndarray:
    """`[coefficients, frequencies]`: the share of each one's power in each one's variance."""
    waves = np.exp(2j * np.pi * np.outer(np.arange(side), _AXIS))
    along_one_axis = np.abs(scipy.fft.dct(waves, axis=0, norm="ortho")) ** 2 / len(_AXIS)
    return np.kron(along_one_axis, along_one_axis)


def _fitted(energy: np.ndarray, response: np.ndarray, by_view: np.ndarray) -> list[float]:
    """The weights of K's terms, then `lateral`, from `energy[patches, coefficients]`."""
    frequency, views = np.hypot(_AXIS[:, None], _AXIS).ravel(), views_of(_AXIS, _AXIS).ravel()
    ramp = frequency * sum(x * share_of(view, views) for view, x in enumerate(by_view))
    falling = 0.1 * (np.hypot(frequency, 0.02) / 0.1) ** -3
    noise_terms = np.c_[_terms(frequency), _sideways(_AXIS, _AXIS).ravel()]
    anatomy_terms = noise_terms * [1, 1, 1, 0]

    def expected(power: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each coefficient's variance, and its derivatives by the weights."""
        power = power * np.exp(terms @ weights)
        return response @ power, response @ (power[:, None] * terms)

    unit = np.median(energy, axis=0).max() / 0.455 or energy.max() or 1.0  # the median of χ²
    energy, weights = energy / unit + _FLOOR, np.array([2, -0.5, 0, 0])
    for step in range(_STEPS):
        (noise, noise_slopes), (anatomy, anatomy_slopes) = (
            expected(ramp, noise_terms),
            expected(falling, anatomy_terms),
        )
        textures = _TEXTURES[: 1 if step < _STEPS_AS_IF_FLAT else None, None]
        variances = noise + textures * anatomy + _FLOOR
        likelihoods = -(energy @ (1 / variances).T + np.log(variances).sum(axis=1)) / 2
        members = softmax(likelihoods + np.log(_CHANCES[: len(textures)]), axis=1) + 1e-12
        counts = members.sum(axis=0)[:, None]
        # A Gauss-Newton step on the logarithms. Patches overlap, so each counts for a half.
        errors = np.log(members.T @ energy / counts / variances)
        slopes = (noise_slopes + textures[..., None] * anatomy_slopes) / variances[..., None]
        weighted = (slopes * counts[..., None] / 4).reshape(errors.size, -1).T
        curvature = weighted @ slopes.reshape(errors.size, -1) + _PENALTIES
        change = np.linalg.solve(curvature, weighted @ errors.ravel() - _PENALTIES @ weights)
        weights = weights + change / max(1, np.abs(change).max() / 2)
    return list(weights + np.array([np.log(unit), 0, 0, 0]))
