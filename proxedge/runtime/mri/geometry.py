"""A Cartesian MRI scanner once its mask and coils are known."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.mri.coil_scanner import CoilGeometry, complex_maps, outer_noise
from proxedge.runtime.mri.coils import centre_of, require_centre
from proxedge.runtime.mri.masked import Cartesian
from proxedge.runtime.mri.sense import Sense
from proxedge.runtime.problem import Problem
from proxedge.runtime.scan import Scan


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

    @cached_property
    def k_space(self) -> Cartesian:
        return Cartesian.of(self.mask)

    def new_operator(self) -> Operator:
        if self.estimates_maps and not self.direct_filter:
            require_centre(self.mask)
        return super().new_operator()

    def operator_for(self, **inputs: Array) -> Operator:
        if "mask" not in inputs:
            return super().operator_for(**inputs)
        return Sense(self.k_space.within(inputs["mask"]), complex_maps(inputs))

    def problem(self, data: np.ndarray, **references: np.ndarray) -> Problem:
        data = data * self.mask
        if self.direct_filter or not self.mask_varies:
            return super().problem(data, **references)
        mask = self._own_mask(data)
        if self.estimates_maps:
            require_centre(mask)
        problem = super().problem(data, **references)
        return replace(problem, inputs={**problem.inputs, "mask": mask[None].astype(np.float32)})

    def _own_mask(self, data: np.ndarray) -> np.ndarray:
        """Where each slice has its own, it is wherever that slice's data are not 0."""
        return np.asarray(data.any(0)) if self.mask_varies and data.any() else self.mask

    def _centre(self, data: np.ndarray) -> np.ndarray:
        return data[..., *centre_of(self._own_mask(data))]

    def estimated_noise(self, data: np.ndarray) -> float:
        mask = self._own_mask(data)
        noise = outer_noise(data[:, mask], radius(mask.shape)[mask])
        return min(noise, _in_the_dark(data)) if self.sees_background else noise

    def project(self, images: np.ndarray) -> np.ndarray:
        return self.k_space.fourier(self.coil_images(images))

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return super().add_noise(data, rng) * self.mask

    def simulated(self, scan: Scan) -> Scan:
        return replace(super().simulated(scan), mask=self.mask)
