"""A Cartesian MRI scanner once its mask and coils are known."""

import math
from dataclasses import dataclass, replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.operators.coils import LEAST_CENTRE, centre_of, ring_of_coils
from proxedge.runtime.operators.mri import CartesianMri, ZeroFilled, centred_fourier
from proxedge.runtime.operators.ramp import Filter
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Block, Scan
from proxedge.runtime.scanners.base import Geometry
from proxedge.runtime.stack import Stack
from proxedge.runtime.streams import stream


def radius(shape: Shape) -> np.ndarray:
    """The distance from zero frequency, which is 1 at the edge of k-space."""
    steps = np.meshgrid(*((np.arange(n) - n // 2) / (n / 2) for n in shape), indexing="ij")
    return np.linalg.norm(steps, axis=0)


@dataclass(frozen=True, eq=False)
class MriGeometry(Geometry):
    mask: np.ndarray
    coils: int
    maps_given: bool

    @property
    def _ring(self) -> np.ndarray:
        return ring_of_coils(self.coils, self.mask.shape)

    def new_operator(self) -> CartesianMri:
        centre = self.mask[centre_of(self.mask)].shape
        if not self.maps_given and self.coils != 1 and min(centre) < LEAST_CENTRE:
            raise ProxedgeError(
                f"The fully sampled centre of k-space is {centre[0]} × {centre[1]}, and estimating "
                f"coil maps takes {LEAST_CENTRE} × {LEAST_CENTRE}. Save 'maps' with the scan."
            )
        return CartesianMri(self.mask, self._ring, self.grid.size)

    def direct_operator(self, filter: Filter) -> ZeroFilled:
        return ZeroFilled(self.mask, self._ring, self.grid.size)

    def for_slices(self, scan: Scan) -> Scan:
        """With `maps = "given"`, an entry is the k-space stacked on its maps."""
        if (maps := scan.maps) is None:
            return scan
        shape = (len(maps), 2, *maps.shape[1:])
        pairs = Stack(shape, lambda: map(np.stack, zip(scan.data, maps, strict=True)))
        return replace(scan, data=pairs, corrected=True)

    def block(self, index: int, entry: np.ndarray) -> Block:
        if not self.maps_given:
            return super().block(index, entry)
        return replace(super().block(index, entry[0]), beside={"maps": entry[-1]})

    def estimated_noise(self, data: np.ndarray) -> float:
        """In each of the real and imaginary parts, from the outermost tenth of the samples."""
        distance = radius(self.mask.shape)
        outer = self.mask & (distance >= np.quantile(distance[self.mask], 0.9))
        return float(np.median(np.abs(data[:, outer]))) / math.sqrt(math.log(4))  # Rayleigh

    def measure(self, images: np.ndarray) -> np.ndarray:
        """Each slice gets a random smooth phase of its own, which no scan's file reveals."""
        images = resample(images, self.grid.size)
        knots = stream(0, images, 0, "phase").normal(0, 0.7, (*images.shape[:-2], 4, 4))
        images = images * np.exp(1j * resample(knots, self.grid.size))
        return centred_fourier(self.mask)(images[..., None, :, :] * self._ring)

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return super().add_noise(data, rng) * self.mask

    def simulated(self, scan: Scan) -> Scan:
        maps = Stack.of(np.broadcast_to(self._ring, scan.data.shape)) if self.maps_given else None
        return replace(scan, scanner={"kind": self.scanner.kind}, mask=self.mask, maps=maps)
