"""Radial and spiral MRI. A scan holds `[slices, coils, readouts, samples]` and their trajectory."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.geometry import Acquisition
from proxedge.runtime.grid import ImageTable
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.mri.coil_scanner import (
    TUNING,
    CoilGeometry,
    CoilScanner,
    by_coil,
    outer_noise,
)
from proxedge.runtime.mri.gridding import Gridding
from proxedge.runtime.mri.trajectories import Pattern, Trajectory, TrajectoryKey, designed
from proxedge.runtime.scan import Scan

MAX_POINTS = 2**21
MAX_SIDE = 1024


class NonCartesian(CoilScanner):
    kind: Literal["mri-noncartesian"] = "mri-noncartesian"
    pattern: Pattern | None = None
    trajectory: TrajectoryKey | None = None
    """The file of one, for scans that hold none, and to simulate with."""

    def open(self, scan: Scan, image: ImageTable) -> Acquisition:
        image = self.image_for(image, scan)
        own = None if scan.trajectory is None else Trajectory.of(scan.trajectory)
        if own is None and not (self.trajectory or self.pattern):
            raise ProxedgeError(
                "The scan holds no 'trajectory'. Save one with it, name its file as trajectory "
                'under [scanner], or set kind = "mri-cartesian".'
            )
        if own and self.trajectory not in (None, own):
            raise ProxedgeError(
                "The scan's trajectory is not the one that the protocol names. Correct the "
                "protocol, or leave trajectory out of it."
            )
        scan = replace(scan, data=by_coil(scan.data), mask=None)
        scanner, references = self.with_coils(scan, _size(image))
        geometry = scanner.replace(trajectory=own or self.trajectory).geometry(image)
        if (points := geometry.trajectory).shape[:2] != scan.data.shape[2:]:
            raise ProxedgeError(
                f"The k-space has shape {scan.data.shape}, and its trajectory {points.shape}. "
                "Save [slices, coils, readouts, samples] and [readouts, samples, 2]."
            )
        _check_order(next(iter(scan.data)), points)
        scan = replace(scan, maps=references.get("coil_maps"), trajectory=points)
        return Acquisition(geometry, scan, references)

    def geometry(self, image: ImageTable) -> "NonCartesianGeometry":
        size = _size(image := self.image_for(image))
        if isinstance(self.trajectory, str):
            raise ProxedgeError("The trajectory was not read. Use proxedge.load_protocol.")
        pattern, acceleration = self.pattern or "radial", self.acceleration or 1
        trajectory = self.trajectory or Trajectory.of(designed(pattern, max(size), acceleration))
        if (points := math.prod(trajectory.shape[:2])) > MAX_POINTS:
            raise ProxedgeError(
                f"The trajectory has {points:,} samples, over the limit of {MAX_POINTS:,} a "
                "slice. Remove the readout's oversampling, or use fewer readouts."
            )
        filled = self.settled(max(points, 4 * math.prod(size)), TUNING.mismatch)
        return NonCartesianGeometry(
            filled.replace(pattern=None, acceleration=None, trajectory=trajectory),
            image.grid("magnitude"),
            replace(TUNING, mismatch=self.least_noise or TUNING.mismatch),
            trajectory.array,
        )


def _size(image: ImageTable) -> tuple[int, ...]:
    if image.size is None or max(image.size) > MAX_SIDE:
        raise ProxedgeError(
            f"A trajectory needs the image's size, of at most {MAX_SIDE} a side, which sets the "
            "field of view. Give size under [image]."
        )
    return image.size


def _check_order(kspace: np.ndarray, trajectory: np.ndarray) -> None:
    """Any object's signal is strongest near the centre of k-space."""
    energy, radius = np.square(np.abs(kspace)).sum(0), np.linalg.norm(trajectory, axis=-1)
    strongest = energy > 15 * energy.mean(dtype=float)
    if strongest.sum() > 3 and np.median(radius[strongest]) > 0.45 * radius.max():
        raise ProxedgeError(
            "The strongest samples lie far from the trajectory's centre, so the two do not match. "
            "Save both with their readouts and samples in the same order, and with zero frequency "
            "at 0."
        )


@dataclass(frozen=True, eq=False)
class NonCartesianGeometry(CoilGeometry):
    trajectory: np.ndarray

    @cached_property
    def k_space(self) -> Gridding:
        return Gridding(self.trajectory, self.grid.size)

    def new_operator(self) -> Operator:
        if self.estimates_maps and not self.direct_filter:
            self.k_space.require_centre()
        return super().new_operator()

    def _centre(self, data: np.ndarray) -> np.ndarray:
        return self.k_space.centre(data)

    def estimated_noise(self, data: np.ndarray) -> float:
        return outer_noise(data, np.linalg.norm(self.trajectory, axis=-1))

    def project(self, images: np.ndarray) -> np.ndarray:
        return self.k_space.fourier(self.coil_images(images).astype(np.complex64))

    def simulated(self, scan: Scan) -> Scan:
        return replace(super().simulated(scan), trajectory=self.trajectory)
