"""Cartesian MRI. A scan holds centred k-space, on the scale of the unitary DFT."""

import math
import warnings
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.operators.coils import LARGEST_CENTRE, LEAST_CENTRE, centre_of, ring_of_coils
from proxedge.runtime.operators.masks import Mask, ResolvedMask, fixed_uniform, lowest, middle
from proxedge.runtime.operators.mri import CartesianMri, ZeroFilled, centred_fourier
from proxedge.runtime.operators.ramp import Filter
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.base import Scanner
from proxedge.runtime.scanners.tuning import Tuning
from proxedge.runtime.settings import Grid, Seed
from proxedge.runtime.stack import Stack
from proxedge.runtime.streams import stream

MAX_SAMPLES = 2**25
_PATTERN_KEYS = ("acceleration", "pattern", "centre", "pattern_seed")


def _radius(shape: Shape) -> np.ndarray:
    """The distance from zero frequency, which is 1 at the edge of k-space."""
    steps = np.meshgrid(*((np.arange(n) - n // 2) / (n / 2) for n in shape), indexing="ij")
    return np.linalg.norm(steps, axis=0)


def _sampled(data: Stack, shape: Shape) -> np.ndarray:
    """The entries that are not exactly 0, which must be the same in every slice."""
    union, counts = np.zeros(shape, bool), []
    for kspace in data:
        union |= (found := kspace.any(0))
        counts.append(int(found.sum()))
    if any(0 < count < 0.98 * union.sum() for count in counts):
        raise ProxedgeError(
            "The slices are not sampled alike: their zeros differ. Save each sampling pattern in "
            "a file of its own, or save a 'mask' if the zeros were measured."
        )
    return union


def _check_centre(kspace: np.ndarray) -> None:
    energy = np.abs(kspace).sum(0)
    peak = tuple(map(int, np.unravel_index(energy.argmax(), energy.shape)))
    centre = tuple(n // 2 for n in energy.shape)
    far = any(abs(a - b) > max(2, b / 8) for a, b in zip(peak, centre, strict=True))
    if far and energy[peak] > 5 * np.median(energy[energy > 0]):
        warnings.warn(
            f"The k-space peaks at {peak}, far from its centre at {centre}. Check where zero "
            "frequency was saved: the image may be wrong.",
            stacklevel=2,
        )


def _check_origin(kspace: np.ndarray) -> None:
    """Neighbouring samples alternate in sign if the object lies in the image's corners."""
    k = kspace.astype(complex)
    along = np.vdot(k[:, 1:], k[:, :-1]).real, np.vdot(k[..., 1:], k[..., :-1]).real
    if max(along) < -0.25 * np.vdot(k, k).real:
        warnings.warn(
            "The k-space puts the object in the image's corners. Make it with "
            "fftshift(fft2(ifftshift(image))), or change the sign of every other row and column.",
            stacklevel=2,
        )


class Mri(Scanner):
    kind: Literal["mri-cartesian"] = "mri-cartesian"
    coils: Annotated[int, Field(ge=1, le=128)] | None = None
    maps: Literal["espirit", "given"] | None = None
    acceleration: Annotated[float, Field(ge=1, le=64)] | None = None
    pattern: Literal["random", "equispaced", "points"] | None = None
    centre: Annotated[int, Field(ge=0)] | None = None
    """How many lines about zero frequency are all sampled."""
    pattern_seed: Seed | None = None
    mask: ResolvedMask | None = None

    data_key: ClassVar[str] = "kspace"
    tuning: ClassVar[Tuning] = Tuning(prior=0.7, tv=0.25, mismatch=0.005, artefacts=0.08)

    def prepared(self, scan: Scan, grid: Grid) -> Scan:
        """Find the mask, and stack each slice's k-space on its maps if those are to be used."""
        if "sampled" in scan.notes:
            return scan
        if len(scan.data.shape) not in (3, 4):
            raise ProxedgeError(
                f"The k-space has shape {scan.data.shape}. Save it as [slices, coils, rows, "
                "columns]."
            )
        shape = scan.data.shape[-2:]
        data = scan.data.map(lambda one: np.asarray(one, np.complex64).reshape(-1, *shape))
        mask = Mask.of(_sampled(data, shape) if scan.mask is None else scan.mask, shape).array
        _check_centre(first := next(iter(data)) * mask)
        _check_origin(first)
        if scan.maps is not None and self.maps != "espirit":
            if scan.maps.shape != scan.data.shape:
                raise ProxedgeError(
                    f"The maps have shape {scan.maps.shape}, and the k-space {scan.data.shape}. "
                    'Give one map for each slice and coil, or set maps = "espirit".'
                )
            kspace, maps, entry = data, scan.maps, (2, *data.shape[1:])
            data = Stack(
                (len(data), *entry),
                lambda: (
                    np.stack([one, own.reshape(one.shape)], dtype=np.complex64)
                    for one, own in zip(kspace, maps, strict=True)
                ),
            )
        notes = {**scan.notes, "sampled": round(float(mask.mean()), 4)}
        return replace(scan, data=data, mask=mask, maps=None, notes=notes)

    def resolved(self, grid: Grid, scan: Scan | None) -> tuple[Self, Grid]:
        if grid.units == "HU":
            raise ProxedgeError("MRI does not measure HU. Use images of magnitude.")
        scanner = self if scan is None else self._with_scan(self.prepared(scan, grid))
        mask = scanner.mask or Mask.of(scanner._pattern(grid.shape), grid.shape)
        coils, size = scanner.coils or 1, grid.size or mask.shape
        if any(np.greater(size, mask.shape)):
            raise ProxedgeError(
                f"The protocol has size = {size}, but the k-space has only {mask.shape}. Leave "
                "size out, or give a smaller one to crop the image."
            )
        if coils * math.prod(mask.shape) > MAX_SAMPLES:
            raise ProxedgeError(
                f"{coils} coils of {mask.shape} is over the limit of {MAX_SAMPLES:,} values a "
                "slice. Compress the coils."
            )
        settled = {"mask": mask, "coils": coils, "maps": scanner.maps or "espirit"}
        scanner = scanner.replace(**dict.fromkeys(_PATTERN_KEYS), **settled)
        return scanner, grid.replace(size=size, units=grid.units or "magnitude")

    def _with_scan(self, scan: Scan) -> Self:
        assert scan.mask is not None
        given = len(scan.data.shape) == 5
        if self.maps == "given" and not given:
            raise ProxedgeError(
                "The protocol has maps = \"given\", but the scan holds no 'maps'. Save them with "
                'it, or set maps = "espirit".'
            )
        share = scan.mask.mean()
        if self.acceleration and not 0.7 < self._pattern(scan.mask.shape).mean() / share < 1.4:
            raise ProxedgeError(
                f"The protocol has acceleration = {self.acceleration:g}, but the scan has "
                f"{1 / share:.2g}. Correct the protocol, or leave acceleration out of it."
            )
        if self.coils == len(scan.data) == 1 < scan.data.shape[-3]:
            raise ProxedgeError(
                f"The protocol has coils = 1, but the scan has {scan.data.shape[-3]}. If those are "
                "slices, save them as [slices, 1, rows, columns]. Else leave coils out."
            )
        scanner = self.filled_from({"coils": scan.data.shape[-3]})
        mask = Mask.of(scan.mask, scan.mask.shape)
        return scanner.replace(mask=mask, maps="given" if given else "espirit")

    def _pattern(self, shape: Shape) -> np.ndarray:
        """Whole columns, or single points as in a slice of a 3-D scan. Both favour the centre."""
        acceleration = self.acceleration or 1
        axes = shape if self.pattern == "points" else shape[1:]
        count = max(1, round(math.prod(axes) / acceleration))
        centre = self.centre
        if centre is None:
            centre = round((count / 3) ** (1 / len(axes)))
            centre = min(max(centre, LEAST_CENTRE), LARGEST_CENTRE, *axes)
        if centre > min(axes) or (centre ** len(axes) > count and self.pattern != "equispaced"):
            raise ProxedgeError(
                f"A centre of {centre} does not fit in {shape} at acceleration = {acceleration:g}. "
                "Lower one of them."
            )
        block = tuple(middle(n, centre) for n in axes)
        if self.pattern == "equispaced":
            mask = (np.arange(shape[1]) - shape[1] // 2) % acceleration < 1
            mask[block] = True
        else:
            keys = fixed_uniform(axes, "k-space", self.pattern_seed or 0) * (0.15 + _radius(axes))
            keys[block] = 0
            mask = lowest(keys, count)
        return np.broadcast_to(mask, shape)

    def _built(self, kind: type[CartesianMri], grid: Grid) -> CartesianMri:
        assert self.mask and self.coils and grid.size
        maps, given = ring_of_coils(self.coils, self.mask.shape), self.maps == "given"
        return kind(self.mask.array, maps, grid.size, maps_given=given)

    def operator(self, grid: Grid) -> CartesianMri:
        assert self.mask is not None
        centre = self.mask.array[centre_of(self.mask.array)].shape
        if self.maps == "espirit" and self.coils != 1 and min(centre) < LEAST_CENTRE:
            raise ProxedgeError(
                f"The fully sampled centre of k-space is {centre[0]} × {centre[1]}, and estimating "
                f"coil maps takes {LEAST_CENTRE} × {LEAST_CENTRE}. Save 'maps' with the scan."
            )
        return self._built(CartesianMri, grid)

    def direct_operator(self, grid: Grid, filter: Filter) -> CartesianMri:
        return self._built(ZeroFilled, grid)

    def measure(self, images: np.ndarray, grid: Grid) -> np.ndarray:
        """Each slice gets a random smooth phase of its own, which no scan's file reveals."""
        assert self.mask and self.coils and grid.size
        images = resample(images, grid.size)
        knots = stream(0, images, 0, "phase").normal(0, 0.7, (*images.shape[:-2], 4, 4))
        images = images * np.exp(1j * resample(knots, grid.size))
        maps = ring_of_coils(self.coils, grid.size)
        return centred_fourier(self.mask.array)(images[..., None, :, :] * maps)

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        assert self.mask is not None
        return super().add_noise(data, rng) * self.mask.array

    def noise_level(self, data: np.ndarray) -> float:
        """In each of the real and imaginary parts, from the outermost tenth of the samples."""
        if self.noise_std is not None:
            return self.noise_std
        assert self.mask is not None
        mask, radius = self.mask.array, _radius(self.mask.shape)
        outer = mask & (radius >= np.quantile(radius[mask], 0.9))
        return float(np.median(np.abs(data[:, outer]))) / math.sqrt(math.log(4))  # Rayleigh

    def stated(self) -> dict[str, Any]:
        return {"kind": self.kind}

    def simulated(self, scan: Scan, grid: Grid) -> Scan:
        assert self.mask and self.coils
        maps = np.broadcast_to(ring_of_coils(self.coils, self.mask.shape), scan.data.shape)
        given = Stack.of(maps) if self.maps == "given" else None
        return replace(scan, mask=self.mask.array, maps=given)
