"""Cone-beam CT."""

import math
from functools import cached_property

import numpy as np
import scipy.fft

from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.cone_rays import MOST_TRACED_ENTRIES, ConeRays, ConeTables
from proxedge.runtime.operators.fdk import Fdk
from proxedge.runtime.operators.orbit import Orbit, Voxels
from proxedge.runtime.operators.primitives import Linear
from proxedge.runtime.operators.ramp import Filter, Overlap, detector_filter


class ConeBeam(Operator):
    """Line integrals of a volume, as `[rows, views, columns]`. W is as for `FanBeam`, row by row.

    The unknowns go on for `margins` slices below and above those that are shown. An object that is
    longer than the field needs them: its ends would else have to explain all that rays meet there.
    """

    volumetric = True

    def __init__(
        self,
        orbit: Orbit,
        shown: Voxels,
        margins: tuple[int, int] = (0, 0),
        gain: float = 1.0,
        filter: Filter = "hann",
    ) -> None:
        self.orbit, self.margins, self.gain = orbit, margins, gain
        self.filter: Filter = filter
        self.voxels = shown.extended(*margins)
        self.image_shape, self.data_shape = self.voxels.sides, orbit.data_shape
        ratio, columns = shown.pixel_mm / orbit.pitch_mm, orbit.panel.columns
        self.overlap = Overlap.of_turn(np.radians(orbit.angles_deg), max(shown.sides[1:]), ratio)
        period = scipy.fft.next_fast_len(math.ceil(1.25 * columns), real=True)
        self.weight = detector_filter(columns, period, self.overlap.ramp(period, lowest=0.5))

    @cached_property
    def _tables(self) -> ConeTables:
        return ConeTables(self.orbit, self.voxels, self.gain)

    @cached_property
    def forward(self) -> Linear:  # type: ignore[override]
        return ConeRays(self._tables)

    @property
    def traceable(self) -> bool:  # type: ignore[override]
        """Not if its tables would outgrow an ONNX graph."""
        return self._tables.entries <= MOST_TRACED_ENTRIES

    def direct(self, data: np.ndarray) -> np.ndarray:
        fdk = Fdk(self.orbit, self.voxels, self.gain, self.filter)
        volumes = np.empty((*data.shape[:-3], *self.image_shape), np.float32)
        for index in np.ndindex(data.shape[:-3]):
            fdk(data[index], volumes[index])
        return volumes

    def shown(self, unknowns: np.ndarray) -> np.ndarray:
        return unknowns[..., self.margins[0] : self.image_shape[0] - self.margins[1], :, :]

    def unknowns(self, images: np.ndarray) -> np.ndarray:
        return np.pad(images, [*[(0, 0)] * (images.ndim - 3), self.margins, (0, 0), (0, 0)], "edge")
