"""A cone-beam scanner once its values are known."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.geometry import FINER, MEASURED_RAYS, CtGeometry
from proxedge.runtime.ct.noise.photons import uncorrected
from proxedge.runtime.ct.projectors.cone import ConeBeam
from proxedge.runtime.ct.projectors.fdk import Fdk, Slab
from proxedge.runtime.ct.projectors.orbit import Orbit, Voxels
from proxedge.runtime.ct.projectors.weighted import RayWeighted
from proxedge.runtime.estimates import Request
from proxedge.runtime.geometry import Acquisition
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.problem import Noise, Problem
from proxedge.runtime.records import Measured
from proxedge.runtime.resample import resample, restacked
from proxedge.runtime.scan import Block, Scan
from proxedge.runtime.stack import Stack, spread
from proxedge.runtime.volume_limits import MOST_BYTES, bytes_needed, excess

_LOOKED_AT_VIEWS = 36


@dataclass(frozen=True, eq=False)
class ConeGeometry(CtGeometry):
    """Its fields describe the detector as it is. Its operator takes the binned `rows` alone."""

    orbit: Orbit
    voxels: Voxels
    binning: int

    @cached_property
    def rows(self) -> range:
        """Those of the binned detector whose rays cross the volume."""
        if not (rows := self.orbit.binned(self.binning).rows_through(self.voxels)):
            raise ProxedgeError(
                f"No ray crosses slices at centre_mm = {self.voxels.centre_mm:g}. centre_mm is the "
                "slices' distance from the central ray, along the axis. Correct it under [image], "
                "or correct centre_row under [scanner]."
            )
        return rows

    @cached_property
    def _used(self) -> Orbit:
        orbit = self.orbit.binned(self.binning)
        return replace(orbit, panel=orbit.panel.only(self.rows))

    @property
    def rows_used(self) -> range:
        return range(self.binning * self.rows.start, self.binning * self.rows.stop)

    def bytes_for(self, runs: int) -> int:
        """FDK holds one slab, and a chunk of its views. Ring removal needs all the views."""
        if runs:
            voxels = self.voxels.extended(*self._used.margins(self.voxels))
            return bytes_needed(math.prod(voxels.sides), math.prod(self._used.data_shape), runs)
        slabs, (_, views, columns) = Slab.all_of(self._used, self.voxels), self._used.data_shape
        rays = max(len(slab.rows) for slab in slabs) * columns
        has_rings = getattr(self.scanner, "ring_width", None)
        voxels_held = len(slabs[0].slices) * math.prod(self.grid.size)
        return bytes_needed(voxels_held, rays * (views if has_rings else 1), 0)

    def volume_blocks(self, acquisition: Acquisition) -> Iterator[Block]:
        """FDK takes slabs, each with its own rows, which are not read yet."""
        if not self.direct_filter:
            yield from super().volume_blocks(acquisition)
            return
        data = acquisition.scan.data
        references = {"sampled_rays": _sampled_rays(data)}
        for slab in Slab.all_of(self._used, self.voxels):
            yield Block(slab.slices, data.part(slab.rows), references)

    def problem_of(self, block: Block, request: Request) -> Problem:
        """A slab is back-projected as its views are read. Its problem keeps only a sample of the
        whole volume's rays, by which their noise is measured."""
        if "sampled_rays" not in block.references:
            return super().problem_of(block, request)

        def worked(share: float) -> None:
            request.refuse_if_cancelled()
            if request.worked:
                request.worked(share * len(block.slices))

        data = block.data if isinstance(block.data, Stack) else Stack.of(block.data)
        slab, data, truncated = self._extended(Slab(self._used, self.voxels, block.slices), data)
        image = np.empty((len(block.slices), *self.grid.size), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            Fdk(slab, self.gain, self.direct_filter or "hann")(data, image, worked)
            image = self.scale.to_physical(image)
        if not np.isfinite(image).all():
            raise ProxedgeError(
                "The data are not all finite, or their image is beyond the range of float32. "
                "Correct the scan, or check its units."
            )
        rays, made = block.references["sampled_rays"], {"truncated": truncated} if truncated else {}
        return Problem(self, rays, Noise(0, 0), corrections=made, direct=image)

    def _extended(self, slab: Slab, data: Stack) -> tuple[Slab, Stack, float]:
        """On a wider detector, if some of its views show that the body is. Also how surely."""
        extension, (rows, views, _) = self._field.extension, data.shape
        data = data if data.splits else Stack.of(np.asarray(data))
        some = data.read(range(rows), spread(views, _LOOKED_AT_VIEWS))
        if not (share := max(map(extension.share, some))):
            return slab, data, 0.0
        wider = replace(slab, orbit=self._widened(extension.columns))
        # The ends of a tilted detector's wider rows reach further rows, for which the nearest do.
        nearest = np.clip(np.array(wider.rows) - slab.rows.start, 0, rows - 1).tolist()
        extended = data.part(nearest).map_frames(extension.extended)
        shape = (len(nearest), views, wider.orbit.panel.columns)
        return wider, replace(extended, shape=shape), share

    def measured(self, data: np.ndarray) -> Measured:
        return self._measured_in(data) if data.ndim == 2 else super().measured(data)

    @cached_property
    def _margins(self) -> tuple[int, int]:
        return (0, 0) if self.direct_filter else self._used.margins(self.voxels)

    def new_operator(self) -> Operator:
        filter = self.direct_filter or "hann"
        cone = ConeBeam(self._used, self.voxels, self._margins, self.gain, filter)
        return RayWeighted(cone, cone.overlap) if self._weighs_rays else cone

    @cached_property
    def as_read(self) -> Self:
        panel = self._used.panel
        beam = replace(self.beam, detector_mm=self.binning * self.beam.detector_mm)
        return replace(
            self, orbit=self._used, binning=1, beam=beam, detectors=panel.columns, axis=panel.axis
        )

    def on_grid(self, size: tuple[int, int], pixel_mm: float) -> Self:
        voxels = replace(self.voxels, sides=(self.voxels.sides[0], *size), pixel_mm=pixel_mm)
        return replace(super().on_grid(size, pixel_mm), voxels=voxels)

    def with_columns(self, added: tuple[int, int]) -> Operator:
        filter = self.direct_filter or "hann"
        return ConeBeam(self._widened(added), self.voxels, self._margins, self.gain, filter)

    def _widened(self, added: tuple[int, int]) -> Orbit:
        panel = self._used.panel
        wider = replace(panel, columns=panel.columns + sum(added), axis=panel.axis + added[0])
        return replace(self._used, panel=wider)

    def slices_of(self, unknowns: np.ndarray, other: Self) -> np.ndarray:
        below, above = np.subtract(other._margins, self._margins)
        return unknowns[below : len(unknowns) - above]

    @property
    def _photons_a_ray(self) -> float | None:
        return self.exposure.binned(self.binning).photons if self.exposure else None

    def to_image(self, unknowns: np.ndarray) -> np.ndarray:
        below = self._margins[0]
        return unknowns[..., below : below + self.voxels.sides[0], :, :]

    def to_unknowns(self, images: np.ndarray) -> np.ndarray:
        widths = [*[(0, 0)] * (images.ndim - 3), self._margins, (0, 0), (0, 0)]
        return np.pad(images, widths, "edge")

    def noise_level(self, data: np.ndarray) -> float:
        is_stated = self.exposure is not None or self.scanner.noise_std is not None
        return super().noise_level(data) / (self.binning if is_stated else 1)

    def project(self, images: np.ndarray, span: float | None = None) -> np.ndarray:
        """By way of a finer volume, as for a slice. The grid covers the middle `span` images.

        Rays cross the images beyond it too, and then air.
        """
        slices, span = self.voxels.sides[0], span or len(images)
        beyond = math.ceil(max(len(images) / span - 1, 0) * slices / 2)
        margin = min(beyond, max(self.orbit.margins(self.voxels)))
        voxels, orbit = self.voxels.extended(margin, margin).finer(FINER), self.orbit.finer(FINER)
        needed = bytes_needed(math.prod(voxels.sides), math.prod(orbit.data_shape), 0)
        if needed > MOST_BYTES:
            raise ProxedgeError(
                f"This simulation {excess(needed)}. Use a coarser grid or detector."
            )
        span *= 1 + 2 * margin / slices
        stack = restacked(self.scale.to_working(images), voxels.sides[0], span)
        volume = np.empty(voxels.sides, np.float32)
        for fine, one in zip(volume, stack, strict=True):
            fine[...] = resample(one, fine.shape)
        rays = ConeBeam(orbit, voxels, gain=self.gain).forward(volume)
        rows, views, columns = self.orbit.data_shape
        binned = rays.reshape(rows, FINER, views, columns, FINER).mean((1, 4))
        return uncorrected(binned, self.hardening)

    def simulated(self, scan: Scan) -> Scan:
        panel, scan = self.orbit.panel, super().simulated(scan)
        own = {"kind": "ct-cone", "centre_row": panel.centre_row, "tilt_deg": panel.tilt_deg}
        return replace(scan, scanner={**scan.scanner, **own})

    @property
    def place(self) -> dict[str, Any]:
        """A result's `source`, where its scan lies in no patient."""
        voxels = self.voxels
        return {
            "size": list(self.grid.size),
            "spacing": [voxels.pixel_mm, voxels.pixel_mm, voxels.slice_mm],
            "heights": voxels.heights.tolist(),
            "thickness": voxels.slice_mm,
        }


def _sampled_rays(data: Stack) -> np.ndarray:
    """The lines of cells that `measured` would take from all of `[rows, views, columns]`."""
    rows, views, columns = data.shape
    lines = np.arange(0, rows * views, math.ceil(rows * views * columns / MEASURED_RAYS))
    row_of, view_of = np.divmod(lines, views)
    some_rows, some_views = np.unique(row_of).tolist(), np.unique(view_of).tolist()
    places = np.searchsorted(some_views, view_of)
    read = zip(some_rows, data.read(some_rows, some_views), strict=True)
    return np.concatenate([one[places[row_of == row]] for row, one in read], dtype=np.float32)
