"""Scanners whose measurements are degraded images, in grey or colour."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from proxedge.errors import ProxedgeError
from proxedge.runtime.operators.imaging import Binned, Blurred, Masked, RandomProjections, Unchanged
from proxedge.runtime.operators.masks import Mask, ResolvedMask, fixed_uniform, lowest, middle
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.base import Scanner, operator_of
from proxedge.runtime.scanners.tuning import Tuning
from proxedge.runtime.settings import Grid, Seed

_MAX_KERNEL = 255


class Imaging(Scanner):
    colour: ClassVar[bool] = True
    geometry: ClassVar[tuple[str, ...]] = ()
    """The keys that a simulated scan states."""

    def resolved(self, grid: Grid, scan: Scan | None) -> tuple[Self, Grid]:
        scanner = self.filled_from(dict(scan.scanner)) if scan and self.geometry else self
        if scan is not None:
            shape = scanner._image_shape(scan.data.shape[1:], grid)
            found = grid.replace(size=shape[-2:], channels=3 if len(shape) == 3 else None)
            for key in ("size", "channels"):
                if getattr(grid, key) not in (None, there := getattr(found, key) or 1):
                    raise ProxedgeError(
                        f"The protocol has {key} = {getattr(grid, key)}, but the scan has {there}. "
                        f"Leave {key} out."
                    )
            grid = found
        grid = grid.replace(units=grid.units or "image")
        return scanner._completed(grid, scan), grid

    def _image_shape(self, data: tuple[int, ...], grid: Grid) -> tuple[int, ...]:
        """The shape of the image that gives one slice's data of this shape."""
        if len(data) < 2 or data[:-2] not in ((), (3,)):
            raise ProxedgeError(
                f"A slice of the scan has shape {data}. Save the images as [slices, rows, "
                "columns], or [slices, 3, rows, columns] for colour."
            )
        return data

    def _completed(self, grid: Grid, scan: Scan | None) -> Self:
        """This table with its defaults, checked against a resolved grid."""
        return self

    def _needs(self, *keys: str) -> None:
        if all(getattr(self, key) is None for key in keys):
            wanted = " or ".join(keys)
            raise ProxedgeError(f"The protocol gives no {wanted}. Add it under [scanner].")

    def stated(self) -> dict[str, Any]:
        return self.model_dump(include={"kind", *self.geometry}, exclude_none=True)


class Identity(Imaging):
    kind: Literal["identity"] = "identity"

    tuning: ClassVar[Tuning] = Tuning(tv=0.7)

    def operator(self, grid: Grid) -> Unchanged:
        return Unchanged(grid.shape)


class Blur(Imaging):
    kind: Literal["blur"] = "blur"
    blur_px: Annotated[float, Field(ge=0.1, le=_MAX_KERNEL // 8)] | None = None
    """The standard deviation of a Gaussian kernel."""
    kernel: tuple[tuple[float, ...], ...] | None = None

    geometry: ClassVar[tuple[str, ...]] = ("blur_px", "kernel")
    tuning: ClassVar[Tuning] = Tuning(prior=0.5, tv=0.25, artefacts=0.05)

    @model_validator(mode="after")
    def _one_usable_kernel(self) -> Self:
        if self.kernel is None:
            return self
        if self.blur_px is not None:
            raise ValueError("has both blur_px and kernel. Keep one.")
        widths = {len(row) for row in self.kernel}
        sides = (len(self.kernel), *widths)
        if len(widths) != 1 or any(side % 2 == 0 or side > _MAX_KERNEL for side in sides):
            raise ValueError(
                f"kernel must be a rectangle with odd sides of at most {_MAX_KERNEL}, so that it "
                "has a centre. Pad it with zeros."
            )
        if np.sum(self.kernel) <= 1e-3 * np.abs(self.kernel).sum():
            raise ValueError("kernel must have a positive sum. Give the image of a point.")
        return self

    def _completed(self, grid: Grid, scan: Scan | None) -> Self:
        self._needs("blur_px", "kernel")
        return self

    def operator(self, grid: Grid) -> Blurred:
        kernel = np.array(self.kernel)
        if self.blur_px is not None:
            reach = math.ceil(4 * self.blur_px)
            line = np.exp(-0.5 * (np.arange(-reach, reach + 1) / self.blur_px) ** 2)
            kernel = np.outer(line, line)
        return Blurred(grid.shape, kernel / kernel.sum())

    def measure(self, images: np.ndarray, grid: Grid) -> np.ndarray:
        operator = operator_of(self, grid)
        assert isinstance(operator, Blurred)
        return operator.forward(operator.extended(resample(images, grid.shape[-2:])))


class Inpaint(Imaging):
    kind: Literal["inpaint"] = "inpaint"
    missing: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of pixels that is lost at random."""
    hole_px: Annotated[int, Field(ge=1)] | None = None
    """The side of a square that is lost in the middle."""
    pattern_seed: Seed | None = None
    mask: ResolvedMask | None = None

    tuning: ClassVar[Tuning] = Tuning(prior=0.7, tv=0.15, artefacts=0.04)

    def _completed(self, grid: Grid, scan: Scan | None) -> Self:
        size = grid.shape[-2:]
        if scan is not None and scan.mask is not None:
            seen = scan.mask
        elif self.mask is not None:
            seen = self.mask.array
        elif self.missing is None and self.hole_px is None:
            raise ProxedgeError(
                "Nothing says which pixels were seen. Save a 'mask' with the scan, or give missing "
                "or hole_px under [scanner]."
            )
        else:
            keys = fixed_uniform(size, "pixels", self.pattern_seed or 0)
            seen = ~lowest(keys, round((self.missing or 0) * keys.size))
            seen[tuple(middle(n, min(n, self.hole_px or 0)) for n in size)] = False
        return self.replace(mask=Mask.of(seen, size), missing=None, hole_px=None, pattern_seed=None)

    def operator(self, grid: Grid) -> Masked:
        assert self.mask is not None
        return Masked(grid.shape, self.mask.array)

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        assert self.mask is not None
        return super().add_noise(data, rng) * self.mask.array

    def noise_level(self, data: np.ndarray) -> float:
        assert self.mask is not None
        return super().noise_level(data[..., self.mask.array])

    def simulated(self, scan: Scan, grid: Grid) -> Scan:
        assert self.mask is not None
        return replace(scan, mask=self.mask.array)


class Downsample(Imaging):
    kind: Literal["downsample"] = "downsample"
    factor: Annotated[int, Field(ge=1, le=32)] | None = None

    geometry: ClassVar[tuple[str, ...]] = ("factor",)
    tuning: ClassVar[Tuning] = Tuning(prior=0.75, tv=0.25, artefacts=0.015)

    def prepared(self, scan: Scan, grid: Grid) -> Scan:
        """An image file describes its own pixels, and the result's are finer."""
        factor, size = self.factor or scan.scanner.get("factor"), scan.data.shape[-2:]
        if not factor or tuple(np.resize(scan.image.get("size", size), 2)) != size:
            return scan
        finer: dict[str, Any] = {"size": [factor * n for n in size]}
        if pixel_mm := scan.image.get("pixel_mm"):
            finer["pixel_mm"] = pixel_mm / factor
        return replace(scan, image={**scan.image, **finer})

    def _image_shape(self, data: tuple[int, ...], grid: Grid) -> tuple[int, ...]:
        self._needs("factor")
        assert self.factor is not None
        *channels, rows, columns = super()._image_shape(data, grid)
        return (*channels, rows * self.factor, columns * self.factor)

    def _completed(self, grid: Grid, scan: Scan | None) -> Self:
        self._needs("factor")
        assert self.factor is not None
        if any(n % self.factor for n in grid.shape[-2:]):
            raise ProxedgeError(
                f"Images of size {grid.size} cannot be binned by {self.factor}. Set size under "
                f"[image] to a multiple of {self.factor}."
            )
        return self

    def operator(self, grid: Grid) -> Binned:
        assert self.factor is not None
        return Binned(grid.shape, self.factor)


class CompressedSensing(Imaging):
    kind: Literal["compressed-sensing"] = "compressed-sensing"
    rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """Measurements for each pixel."""
    pattern_seed: Seed | None = None

    geometry: ClassVar[tuple[str, ...]] = ("rate", "pattern_seed")
    tuning: ClassVar[Tuning] = Tuning(
        prior=0.7, tv=0.2, mismatch=0.007, artefacts=0.07, steps=100, tv_steps=400
    )

    def _count(self, grid: Grid) -> int:
        self._needs("rate")
        assert self.rate is not None
        return max(1, round(self.rate * math.prod(grid.shape[-2:])))

    def _image_shape(self, data: tuple[int, ...], grid: Grid) -> tuple[int, ...]:
        if grid.size is None:
            raise ProxedgeError("The scan does not say how large its images are. Add [image] size.")
        count = self._count(grid)
        if data not in ((1, count), (3, count)):
            raise ProxedgeError(
                f"A slice of the scan has shape {data}, and this rate and size give {count} values "
                f"for each channel. Correct them, or save the data as [slices, 1 or 3, {count}]."
            )
        return grid.size if data[0] == 1 else (3, *grid.size)

    def _completed(self, grid: Grid, scan: Scan | None) -> Self:
        self._needs("rate")
        return self.replace(pattern_seed=self.pattern_seed or 0)

    def operator(self, grid: Grid) -> RandomProjections:
        assert self.pattern_seed is not None
        return RandomProjections(grid.shape, self._count(grid), self.pattern_seed)

    def noise_level(self, data: np.ndarray) -> float:
        """Random projections look like noise themselves, so none can be estimated."""
        return self.noise_std or 0.0


SCANNERS = (Blur, CompressedSensing, Inpaint, Downsample, Identity)
