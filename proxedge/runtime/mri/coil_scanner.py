"""What every MRI scanner has: coils, their maps and noise, and images of magnitude."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.tracing import Shape, Tensor
from proxedge.runtime.geometry import Geometry
from proxedge.runtime.grid import ImageTable
from proxedge.runtime.linear.masks import middle
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.linear.primitives import Complex, Parts
from proxedge.runtime.mri.coils import (
    coarse_images,
    espirit,
    normalised,
    ring_of_coils,
    whitening,
)
from proxedge.runtime.mri.sense import RootSumOfSquares, Sampling, Sense
from proxedge.runtime.problem import Problem
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanner import Scanner
from proxedge.runtime.stack import Stack
from proxedge.runtime.streams import stream
from proxedge.runtime.tuning import Tuning

MAX_SAMPLES = 2**25
TUNING = Tuning(prior_strength=0.7, tv_strength=0.25, mismatch=0.005, artefacts=0.08)


def by_coil(stack: Stack) -> Stack:
    if len(stack.shape) not in (3, 4):
        raise ProxedgeError(
            f"The k-space has shape {stack.shape}. Save it as [slices, coils, rows, columns]."
        )
    return stack.map(lambda one: np.asarray(one, np.complex64).reshape(-1, *stack.shape[-2:]))


def outer_noise(samples: np.ndarray, distance: np.ndarray) -> float:
    """In each of the real and imaginary parts, from the tenth that is furthest from the centre."""
    outer = samples[:, distance >= np.quantile(distance, 0.9)]
    return float(np.median(np.abs(outer))) / math.sqrt(math.log(4))  # Rayleigh


class CoilScanner(Scanner):
    coils: Annotated[int, Field(ge=1, le=128)] | None = None
    maps: Literal["espirit", "given"] | None = None
    acceleration: Annotated[float, Field(ge=1, le=64)] | None = None
    prewhiten: bool | None = None
    """Whether to make the coils' noise even and independent, by the scan's own noise scans."""
    least_noise: Annotated[float, Field(ge=1e-6, le=1)] | None = None
    """The noise that is assumed however clean the data are, as a share of the image's peak."""

    data_key: ClassVar[str] = "kspace"

    def image_for(self, image: ImageTable, scan: Scan | None = None) -> ImageTable:
        image = super().image_for(image, scan)
        if image.units == "HU":
            raise ProxedgeError("MRI does not measure HU. Use images of magnitude.")
        return image

    def with_coils(self, scan: Scan, sides: Shape) -> tuple[Self, dict[str, Stack]]:
        """The table with what a scan says of its coils, and each slice's references."""
        slices, coils = scan.data.shape[:2]
        if self.coils == slices == 1 < coils:
            raise ProxedgeError(
                f"The protocol has coils = 1, but the scan has {coils}. If those are slices, save "
                "them as [slices, 1, rows, columns]. Otherwise, leave coils out."
            )
        references = self._maps_of(scan, (slices, coils, *sides))
        whitens = scan.coil_noise is not None and self.prewhiten is not False
        scanner = self.filled_from({"coils": coils})
        scanner = scanner.replace(maps="given" if references else "espirit", prewhiten=whitens)
        if scan.coil_noise is not None and whitens:
            matrix = whitening(scan.coil_noise)
            references["coil_whitening"] = Stack.of(
                np.broadcast_to(matrix, (slices, *matrix.shape))
            )
        return scanner, references

    def _maps_of(self, scan: Scan, shape: Shape) -> dict[str, Stack]:
        if scan.maps is None and self.maps == "given":
            raise ProxedgeError(
                "The protocol has maps = \"given\", but the scan holds no 'maps'. Save them with "
                'it, or set maps = "espirit".'
            )
        if scan.maps is None or self.maps == "espirit":
            return {}
        if (maps := by_coil(scan.maps)).shape != shape:
            raise ProxedgeError(
                f"The maps have shape {scan.maps.shape}, and the scan needs {shape}. Give one map "
                'for each slice and coil, or set maps = "espirit".'
            )
        return {"coil_maps": maps}

    def settled(self, values: int, least_noise: float) -> Self:
        """With its defaults filled in, for so many `values` of each coil."""
        if (coils := self.coils or 1) * values > MAX_SAMPLES:
            raise ProxedgeError(
                f"{coils} coils of {values:,} values is over the limit of {MAX_SAMPLES:,} values a "
                "slice. Reduce the number of coils by coil compression."
            )
        return self.replace(
            coils=coils,
            maps=self.maps or "espirit",
            prewhiten=bool(self.prewhiten),
            least_noise=self.least_noise or least_noise,
        )


def complex_maps(inputs: Mapping[str, Array]) -> Array:
    real, imag = inputs["maps_real"], inputs["maps_imag"]
    return Parts(real, imag) if isinstance(real, Tensor) else real + 1j * imag


@dataclass(frozen=True, eq=False)
class CoilGeometry(Geometry):
    scanner: CoilScanner

    @property
    def sides(self) -> Shape:
        """Of the image that is solved for."""
        return self.grid.size

    @property
    def ring(self) -> np.ndarray:
        return ring_of_coils(self.scanner.coils or 1, self.sides)

    @property
    def estimates_maps(self) -> bool:
        return self.scanner.maps != "given" and self.scanner.coils != 1

    @property
    @abstractmethod
    def k_space(self) -> Sampling: ...

    @abstractmethod
    def _centre(self, data: np.ndarray) -> np.ndarray:
        """The middle of a slice's k-space, on a Cartesian grid."""

    def new_operator(self) -> Operator:
        return (RootSumOfSquares if self.direct_filter else Sense)(self.k_space, self.ring)

    def operator_for(self, **inputs: Array) -> Operator:
        return Sense(self.k_space, complex_maps(inputs)) if inputs else self.operator

    @property
    def input_size(self) -> int:
        return 2 * (self.scanner.coils or 1) * math.prod(self.sides)

    def problem(self, data: np.ndarray, **references: np.ndarray) -> Problem:
        """Without `coil_maps`, they are estimated. `coil_whitening` mixes the coils."""
        maps, gain = None, np.ones(self.sides, np.float32)
        if "coil_maps" in references:
            maps, gain = normalised(references["coil_maps"])
        if self.direct_filter:
            return replace(super().problem(data), gain=gain[self._crop])
        centre = self._centre(data := data.astype(np.complex64))
        if maps is None:
            is_alone = len(data) == 1
            maps = np.ones((1, *self.sides), "c8") if is_alone else espirit(centre, self.sides)
        phase = np.angle((maps.conj() * coarse_images(centre, self.sides)).sum(0))
        if "coil_whitening" in references:
            data, maps = (np.tensordot(references["coil_whitening"], x, 1) for x in (data, maps))
            maps, factor = normalised(maps)
            gain = gain * factor
        maps = maps * np.exp(1j * phase)
        inputs = {"maps_real": maps.real, "maps_imag": maps.imag}
        return replace(super().problem(data), inputs=inputs, gain=gain[self._crop])

    @property
    def _crop(self) -> Any:
        return ..., *map(middle, self.sides, self.grid.size)

    def to_image(self, unknowns: np.ndarray) -> np.ndarray:
        return np.abs(Complex()(unknowns))[self._crop]

    def to_unknowns(self, images: np.ndarray) -> np.ndarray:
        whole = np.zeros((*images.shape[:-2], *self.sides), np.float32)
        whole[self._crop] = images
        return Complex().adjoint(whole)

    def coil_images(self, images: np.ndarray) -> np.ndarray:
        """Each slice gets a random smooth phase of its own, which no scan's file reveals."""
        images = resample(images, self.grid.size)
        knots = stream(0, images, 0, "phase").normal(0, 0.7, (*images.shape[:-2], 4, 4))
        images = images * np.exp(1j * resample(knots, self.grid.size))
        return images[..., None, :, :] * self.ring

    def simulated(self, scan: Scan) -> Scan:
        maps = Stack.of(np.broadcast_to(self.ring, (len(scan.data), *self.ring.shape)))
        is_given = self.scanner.maps == "given"
        return replace(scan, scanner={"kind": self.scanner.kind}, maps=maps if is_given else None)
