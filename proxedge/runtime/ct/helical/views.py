"""A helical scan's views as line integrals, a few at a time, and how noisy they are."""

from collections.abc import Callable, Iterator

import numpy as np

from proxedge.runtime.ct.geometry import CtGeometry
from proxedge.runtime.ct.helical.helix import Helix
from proxedge.runtime.ct.noise.variance import NoiseModel, ray_variances, transmission
from proxedge.runtime.stack import Indices, Stack, as_index

_RUNS_A_TURN = 8
_SHORTEST_RUN = 64


def made_by(function: Callable[[int], np.ndarray], shape: tuple[int, ...]) -> Stack:
    """The stack of which this function gives each entry."""

    def read(entries: Indices, frames: Indices) -> Iterator[np.ndarray]:
        return (function(entry)[as_index(frames)] for entry in entries)

    return Stack.read_by(read, shape, splits=False)


class Window:
    """Reads views in runs, and keeps only those that the latest call needed."""

    def __init__(self, read: Callable[[range], np.ndarray], helix: Helix) -> None:
        count, length = len(helix.angles), max(helix.views_a_turn // _RUNS_A_TURN, _SHORTEST_RUN)
        self._starts = np.linspace(0, count, max(count // length, 1) + 1).astype(int).tolist()
        self._read = read
        self._held: dict[int, np.ndarray] = {}

    def __call__(self, views: range) -> list[np.ndarray]:
        starts = self._starts
        runs = (np.searchsorted(starts, views, "right") - 1).tolist()
        self._held = held = {at: x for at, x in self._held.items() if runs[0] <= at <= runs[-1]}
        for at in sorted(set(runs) - set(held)):
            held[at] = self._read(range(starts[at], starts[at + 1]))
        return [held[at][view - starts[at]] for at, view in zip(runs, views, strict=True)]


def raw_variances(
    geometry: CtGeometry, helix: Helix, sinogram: np.ndarray, views: range
) -> np.ndarray:
    """Of one reading in each column of these views: as the protocol says, or the scan, or else as
    their own roughness shows."""
    if (noise_std := geometry.scanner.noise_std) is not None:
        return np.full_like(sinogram, noise_std**2)
    if geometry.exposure:
        offsets = np.arange(geometry.detectors) - geometry.axis
        model = geometry.exposure.model(helix.angles_deg[views], offsets, helix.air_profile)
    elif helix.photons is not None and helix.air_profile is not None:
        model = NoiseModel(np.outer(helix.photons[views], helix.air_profile))
    else:
        profile = 1.0 if helix.air_profile is None else helix.air_profile
        return ray_variances(sinogram, profile, turns=np.ptp(helix.angles[views]) / (2 * np.pi))
    return model.variances(transmission(sinogram))
