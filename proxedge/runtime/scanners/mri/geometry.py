"""A Cartesian MRI scanner once its mask and coils are known."""

from dataclasses import dataclass, replace

import numpy as np

from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.operators.coils import require_centre
from proxedge.runtime.operators.mri import (
    CartesianMri,
    EachSliceMasked,
    ZeroFilled,
    centred_fourier,
)
from proxedge.runtime.operators.ramp import Filter
from proxedge.runtime.scan import Block, Scan
from proxedge.runtime.scanners.mri.base import CoilGeometry, outer_noise
from proxedge.runtime.stack import Stack


def radius(shape: Shape) -> np.ndarray:
    """The distance from zero frequency, which is 1 at the edge of k-space."""
    steps = np.meshgrid(*((np.arange(n) - n // 2) / (n / 2) for n in shape), indexing="ij")
    return np.linalg.norm(steps, axis=0)


def _in_the_dark(kspace: np.ndarray) -> float:
    """The noise of fully sampled data, from the quietest squares of the coils' images."""
    power = np.abs(np.fft.ifft2(kspace, norm="ortho")) ** 2 / 2
    rows, columns = (side // 4 for side in power.shape[1:])
    squares = power[:, : 4 * rows, : 4 * columns].reshape(-1, rows, 4, columns, 4).mean((2, 4))
    return 1.3 * float(np.quantile(squares, 0.02)) ** 0.5  # 1.3 makes pure noise come out right


@dataclass(frozen=True, eq=False)
class MriGeometry(CoilGeometry):
    mask: np.ndarray
    sees_background: bool
    """Whether the noise may be read from the image too, where clean data have only signal."""
    mask_varies: bool

    @property
    def sides(self) -> Shape:
        return self.mask.shape

    def new_operator(self) -> CartesianMri:
        if self.estimates_maps:
            require_centre(self.mask)
        kind = EachSliceMasked if self.mask_varies else CartesianMri
        return kind(self.mask, self.ring, self.grid.size)

    def direct_operator(self, filter: Filter) -> ZeroFilled:
        return ZeroFilled(self.mask, self.ring, self.grid.size)

    def for_slices(self, scan: Scan) -> Scan:
        """With `maps = "given"`, an entry is the k-space stacked on its maps."""
        if (maps := scan.maps) is None:
            return scan
        shape = (len(maps), 2, *maps.shape[1:])
        pairs = Stack(shape, lambda: map(np.stack, zip(scan.data, maps, strict=True)))
        return replace(scan, data=pairs, corrected=True)

    def block(self, index: int, entry: np.ndarray) -> Block:
        if self.scanner.maps != "given":
            return super().block(index, entry)
        return replace(super().block(index, entry[0]), beside={"maps": entry[-1]})

    def estimated_noise(self, data: np.ndarray) -> float:
        mask = data.any(0) if self.mask_varies and data.any() else self.mask
        noise = outer_noise(data[:, mask], radius(mask.shape)[mask])
        return min(noise, _in_the_dark(data)) if self.sees_background else noise

    def measure(self, images: np.ndarray) -> np.ndarray:
        return centred_fourier(self.mask)(self.coil_images(images))

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return super().add_noise(data, rng) * self.mask

    def simulated(self, scan: Scan) -> Scan:
        return replace(super().simulated(scan), mask=self.mask)
