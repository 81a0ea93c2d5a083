"""Filtered back-projection for a parallel beam whose detector does not span the image."""

import math
from functools import cached_property

import numpy as np

from proxedge.runtime.ct.projectors.parallel import ParallelBeam
from proxedge.runtime.ct.projectors.ramp import ray_shares, view_shares


class NarrowParallelBeam(ParallelBeam):
    """A filtered projection goes on past the detector's ends, and with the axis off centre a full
    turn measures some lines twice and others once. So `direct` weighs each ray, and back-projects
    from a detector that is wide enough."""

    @cached_property
    def _wide(self) -> tuple[ParallelBeam, np.ndarray, tuple[int, int]]:
        detectors = self.data_shape[1]
        reach = math.hypot(*self.image_shape) / 2 * self.ratio
        left = max(0, math.ceil(reach - self.axis))
        right = max(0, math.ceil(reach + self.axis + 1 - detectors))
        wide = ParallelBeam(
            self.image_shape,
            angles_deg=np.degrees(self.angles),
            detectors=left + detectors + right,
            detector_mm=1 / self.ratio,
            axis=left + self.axis,
            gain=self.gain / self.ratio,
            filter=self.filter,
        )
        weights = np.ones(self.data_shape, np.float32)
        # Up to half a turn no line is measured twice, and the plain weights are exact.
        if view_shares(self.angles, 2 * np.pi).sum() > 1.1 * np.pi:
            shares = ray_shares(self.angles, np.zeros(detectors), self.axis)
            weights *= shares / view_shares(self.angles)[:, None]
        return wide, weights, (left, right)

    def _direct(self, data: np.ndarray) -> np.ndarray:
        if self.sees_everything:
            return super()._direct(data)
        wide, weights, margins = self._wide
        return wide.direct(np.pad(data * weights, [(0, 0)] * (data.ndim - 1) + [margins]))
