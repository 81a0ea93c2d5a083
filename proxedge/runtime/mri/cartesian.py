"""Cartesian MRI. A scan holds centred k-space, on the scale of the unitary DFT."""

import math
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.geometry import Acquisition
from proxedge.runtime.grid import ImageTable
from proxedge.runtime.linear.masks import Mask, ResolvedMask, fixed_uniform, lowest, middle
from proxedge.runtime.mri.checks import check_centre, check_origin, sampled
from proxedge.runtime.mri.coil_scanner import TUNING, CoilScanner, by_coil
from proxedge.runtime.mri.coils import LARGEST_CENTRE, LEAST_CENTRE
from proxedge.runtime.mri.geometry import MriGeometry, radius
from proxedge.runtime.scan import Scan
from proxedge.runtime.settings import Seed

_PATTERN_KEYS = ("acceleration", "pattern", "centre", "pattern_seed")
_WHEN_FULL = 2e-4  # with all of k-space there is nothing for a prior to fill in


class Mri(CoilScanner):
    kind: Literal["mri-cartesian"] = "mri-cartesian"
    pattern: Literal["random", "equispaced", "points"] | None = None
    centre: Annotated[int, Field(ge=0)] | None = None
    """How many lines about zero frequency are all sampled."""
    pattern_seed: Seed | None = None
    mask: ResolvedMask | None = None
    mask_varies: bool | None = None
    """Set from the scan: each slice has its own mask, and `mask` is their union."""

    def open(self, scan: Scan, image: ImageTable) -> Acquisition:
        if scan.trajectory is not None:
            raise ProxedgeError('The scan has a trajectory. Set kind = "mri-noncartesian".')
        image = self.image_for(image, scan)
        data, shape = by_coil(scan.data), scan.data.shape[-2:]
        measured, varies = sampled(data, shape) if scan.mask is None else (scan.mask, False)
        mask = Mask.of(measured, shape)
        check_centre(first := next(iter(data)) * mask.array)
        check_origin(first)
        if not varies:
            self._check_acceleration(mask)
        notes = {**scan.notes, "sampled": round(float(mask.array.mean()), 4)}
        scan = replace(scan, data=data, mask=None if varies else mask.array, notes=notes)
        scanner, references = self.with_coils(scan, shape)
        geometry = scanner.replace(mask=mask, mask_varies=varies or None).geometry(image)
        return Acquisition(geometry, replace(scan, maps=references.get("coil_maps")), references)

    def _check_acceleration(self, mask: Mask) -> None:
        """K-space that was zero-filled to a finer image is judged without its margin too."""
        if not self.acceleration:
            return
        share, wanted = mask.array.mean(), self._pattern(mask.shape).mean()
        inner = mask.array.sum() / math.prod(np.ptp(np.nonzero(mask.array), axis=1) + 1)
        if not any(0.7 < wanted / own < 1.4 for own in (share, inner)):
            raise ProxedgeError(
                f"The protocol has acceleration = {self.acceleration:g}, but the scan has "
                f"{1 / inner:.2g}. Correct the protocol, or leave acceleration out of it."
            )

    def geometry(self, image: ImageTable) -> MriGeometry:
        image = self.image_for(image)
        mask = self.mask or Mask.of(self._pattern(image.shape), image.shape)
        size = image.size or mask.shape
        if any(np.greater(size, mask.shape)):
            raise ProxedgeError(
                f"The protocol has size = {size}, but the k-space has only {mask.shape}. Leave "
                "size out, or give a smaller one to crop the image."
            )
        is_full = bool(mask.array.all()) and not self.mask_varies
        least = self.least_noise or (_WHEN_FULL if is_full else TUNING.mismatch)
        filled = self.settled(math.prod(mask.shape), least)
        return MriGeometry(
            filled.replace(**dict.fromkeys(_PATTERN_KEYS), mask=mask),
            image.replace(size=size).grid("magnitude"),
            replace(TUNING, mismatch=least),
            mask.array,
            sees_background=is_full and least < TUNING.mismatch,
            mask_varies=bool(self.mask_varies),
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
                f"A fully sampled centre of {centre} does not fit in {shape} at acceleration = "
                f"{acceleration:g}. Lower centre or acceleration under [scanner]."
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
