"""The photons that a protocol says are sent along each ray, and the readings that they give."""

from dataclasses import dataclass, replace

import numpy as np

from proxedge.runtime.ct.variance import NoiseModel

_THICKEST = 0.75  # of the way to the detector's end, from where a bowtie filter grows no thicker


@dataclass(frozen=True)
class Exposure:
    photons: float
    """Of the central ray through air, at the tube current's geometric mean."""
    bowtie: float = 1.0
    """How many times as many that ray has as the outermost ones."""
    modulation: float = 1.0
    """How many times as strong the current is from the sides as from the front and back."""
    electronic_noise: float = 0.0

    def binned(self, side: int) -> "Exposure":
        """That of `side` x `side` cells together."""
        return replace(
            self, photons=self.photons * side**2, electronic_noise=self.electronic_noise * side
        )

    def model(
        self,
        angles_deg: np.ndarray,
        offsets: np.ndarray,
        flat_field: np.ndarray | None = None,
        tube_current: np.ndarray | None = None,
    ) -> NoiseModel:
        """For these views, and columns so far from the axis. What a scan states of the beam's shape
        takes the place of the bowtie or the modulation, and `photons` is then its mean."""
        outward = np.minimum(abs(offsets) / (_THICKEST * abs(offsets).max()), 1)
        profile = self.bowtie ** -np.square(np.sin(np.pi / 2 * outward))
        current = self.modulation ** (-np.cos(2 * np.radians(angles_deg))[:, None] / 2)
        profile = profile if flat_field is None else flat_field / flat_field.mean()
        current = current if tube_current is None else tube_current / tube_current.mean()
        return NoiseModel(self.photons * current * profile, self.electronic_noise)


def counted(sinogram: np.ndarray, model: NoiseModel, rng: np.random.Generator) -> np.ndarray:
    """Noisy line integrals from exact ones. A reading under half a photon is stored as a half."""
    counts = rng.poisson(model.sent * np.exp(-np.maximum(sinogram, -1).astype(float)))
    if model.electronic:
        counts = rng.normal(counts, model.electronic)
    return -np.log(np.maximum(counts, 0.5) / model.sent).astype(np.float32)
