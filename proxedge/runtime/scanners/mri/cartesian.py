"""Cartesian MRI. A scan holds centred k-space, on the scale of the unitary DFT."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.grid import ImageTable
from proxedge.runtime.operators.coils import LARGEST_CENTRE, LEAST_CENTRE, whitening
from proxedge.runtime.operators.masks import Mask, ResolvedMask, fixed_uniform, lowest, middle
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.base import Acquisition, Scanner
from proxedge.runtime.scanners.mri.checks import check_centre, check_origin, sampled
from proxedge.runtime.scanners.mri.geometry import MriGeometry, radius
from proxedge.runtime.settings import Seed
from proxedge.runtime.stack import Stack
from proxedge.runtime.tuning import Tuning

MAX_SAMPLES = 2**25
_PATTERN_KEYS = ("acceleration", "pattern", "centre", "pattern_seed")
_TUNING = Tuning(prior=0.7, tv=0.25, mismatch=0.005, artefacts=0.08)
_WHEN_FULL = 2e-4  # with all of k-space there is nothing for a prior to fill in


def _by_coil(stack: Stack) -> Stack:
    return stack.map(lambda one: np.asarray(one, np.complex64).reshape(-1, *stack.shape[-2:]))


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
    mask_varies: bool | None = None
    """Set from the scan: each slice has its own mask, and `mask` is their union."""
    prewhiten: bool | None = None
    """Whether to make the coils' noise even and independent, by the scan's own noise scans."""
    least_noise: Annotated[float, Field(ge=1e-6, le=1)] | None = None
    """The noise that is assumed however clean the data are, as a share of the image's peak."""

    earlier: ClassVar[Mapping[str, Any]] = {"least_noise": _TUNING.mismatch, "prewhiten": False}
    data_key: ClassVar[str] = "kspace"

    def open(self, scan: Scan, image: ImageTable) -> Acquisition:
        image = self.image_for(image, scan)
        if scan.corrected:  # by `for_slices`
            scan = replace(scan, data=scan.data.map(lambda pair: pair[0]), corrected=False)
        if len(scan.data.shape) not in (3, 4):
            raise ProxedgeError(
                f"The k-space has shape {scan.data.shape}. Save it as [slices, coils, rows, "
                "columns]."
            )
        data, shape = _by_coil(scan.data), scan.data.shape[-2:]
        measured, varies = sampled(data, shape) if scan.mask is None else (scan.mask, False)
        mask = Mask.of(measured, shape)
        check_centre(first := next(iter(data)) * mask.array)
        check_origin(first)
        beside = self._maps_of(scan)
        notes = {**scan.notes, "sampled": round(float(mask.array.mean()), 4)}
        scan = replace(
            scan,
            data=data,
            mask=None if varies else mask.array,
            maps=beside.get("maps"),
            notes=notes,
        )
        scanner = self._with_data(data, mask, varies=varies).replace(
            maps="given" if beside else "espirit"
        )
        whitens = scan.coil_noise is not None and self.prewhiten is not False
        scanner = scanner.replace(mask_varies=varies or None, prewhiten=whitens)
        if scan.coil_noise is not None and whitens:
            matrix = whitening(scan.coil_noise)
            beside["whitening"] = Stack.of(np.broadcast_to(matrix, (len(data), *matrix.shape)))
        return Acquisition(scanner.geometry(image), scan, beside)

    def _maps_of(self, scan: Scan) -> dict[str, Stack]:
        if scan.maps is None and self.maps == "given":
            raise ProxedgeError(
                "The protocol has maps = \"given\", but the scan holds no 'maps'. Save them with "
                'it, or set maps = "espirit".'
            )
        if scan.maps is None or self.maps == "espirit":
            return {}
        if scan.maps.shape != scan.data.shape:
            raise ProxedgeError(
                f"The maps have shape {scan.maps.shape}, and the k-space {scan.data.shape}. "
                'Give one map for each slice and coil, or set maps = "espirit".'
            )
        return {"maps": _by_coil(scan.maps)}

    def _with_data(self, data: Stack, mask: Mask, *, varies: bool) -> Self:
        share, coils = mask.array.mean(), data.shape[1]
        if (
            self.acceleration
            and not varies
            and not 0.7 < self._pattern(mask.shape).mean() / share < 1.4
        ):
            raise ProxedgeError(
                f"The protocol has acceleration = {self.acceleration:g}, but the scan has "
                f"{1 / share:.2g}. Correct the protocol, or leave acceleration out of it."
            )
        if self.coils == len(data) == 1 < coils:
            raise ProxedgeError(
                f"The protocol has coils = 1, but the scan has {coils}. If those are slices, save "
                "them as [slices, 1, rows, columns]. Else leave coils out."
            )
        return self.filled_from({"coils": coils}).replace(mask=mask)

    def geometry(self, image: ImageTable) -> MriGeometry:
        image = self.image_for(image)
        if image.units == "HU":
            raise ProxedgeError("MRI does not measure HU. Use images of magnitude.")
        mask = self.mask or Mask.of(self._pattern(image.shape), image.shape)
        coils, size = self.coils or 1, image.size or mask.shape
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
        settled = {"mask": mask, "coils": coils, "maps": self.maps or "espirit"}
        settled["prewhiten"] = bool(self.prewhiten)
        is_full = bool(mask.array.all()) and not self.mask_varies
        least = self.least_noise or (_WHEN_FULL if is_full else _TUNING.mismatch)
        filled = self.replace(**dict.fromkeys(_PATTERN_KEYS), **settled, least_noise=least)
        grid = image.replace(size=size).grid("magnitude")
        tuning = replace(_TUNING, mismatch=least)
        is_exact = is_full and least < _TUNING.mismatch
        return MriGeometry(
            filled,
            grid,
            tuning,
            mask.array,
            coils,
            self.maps == "given",
            is_exact,
            bool(self.mask_varies),
        )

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
            keys = fixed_uniform(axes, "k-space", self.pattern_seed or 0) * (0.15 + radius(axes))
            keys[block] = 0
            mask = lowest(keys, count)
        return np.broadcast_to(mask, shape)
