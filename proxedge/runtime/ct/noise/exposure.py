"""The photons that a protocol or a scan says are sent along each ray, and their readings."""

from dataclasses import dataclass, replace

import numpy as np

from proxedge.runtime.ct.noise.variance import NoiseModel
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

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


def beam_references(scan: Scan, weighting: str) -> dict[str, Stack]:
    """What a corrected scan states of its beam, as `CtGeometry.problem` takes it."""
    rows, _, columns = scan.data.shape
    curves = {}
    if weighting == "variance" and (profile := scan.air_profile):
        binning = len(profile) // columns
        curves["flat_field"] = np.reshape(profile[: binning * columns], (1, columns, -1)).mean(-1)
    if weighting == "variance" and scan.tube_current:
        curves["tube_current"] = np.reshape(scan.tube_current, (-1, 1))
    found = {name: Stack.of(np.broadcast_to(x, (rows, *x.shape))) for name, x in curves.items()}
    if weighting != "even" and "counts" in scan.notes and scan.flats:
        found["flat_field"] = scan.flats
    return found


def counted(sinogram: np.ndarray, model: NoiseModel, rng: np.random.Generator) -> np.ndarray:
    """Noisy line integrals from exact ones. A reading under half a photon is stored as a half."""
    counts = rng.poisson(model.sent * np.exp(-np.maximum(sinogram, -1).astype(float)))
    if model.electronic:
        counts = rng.normal(counts, model.electronic)
    return -np.log(np.maximum(counts, 0.5) / model.sent).astype(np.float32)
