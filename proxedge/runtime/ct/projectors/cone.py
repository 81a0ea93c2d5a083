"""Cone-beam CT."""

import math
from functools import cached_property

import numpy as np
import scipy.fft

from proxedge.runtime.ct.projectors.cone_rays import MOST_TRACED_ENTRIES, ConeRays, ConeTables
from proxedge.runtime.ct.projectors.fdk import Fdk, Slab
from proxedge.runtime.ct.projectors.orbit import Orbit, Voxels
from proxedge.runtime.ct.projectors.ramp import Filter, Overlap, detector_filter
from proxedge.runtime.linear.lanczos import largest_eigenvalue
from proxedge.runtime.linear.operator import Operator
from proxedge.runtime.linear.primitives import Linear
from proxedge.runtime.stack import Stack


class ConeBeam(Operator):
    """Line integrals of a volume, as `[rows, views, columns]`. W is as for `FanBeam`, row by row.

    The unknowns go on for `margins` slices below and above those of the `result`. An object that is
    longer than the field needs them: its ends would else have to explain all that rays meet there.
    """

    def __init__(
        self,
        orbit: Orbit,
        result: Voxels,
        margins: tuple[int, int] = (0, 0),
        gain: float = 1.0,
        filter: Filter = "hann",
    ) -> None:
        self.orbit, self.margins, self.gain = orbit, margins, gain
        self.filter: Filter = filter
        self.voxels = result.extended(*margins)
        self.image_shape, self.data_shape = self.voxels.sides, orbit.data_shape
        ratio, columns = result.pixel_mm / orbit.pitch_mm, orbit.panel.columns
        self.overlap = Overlap.of_turn(np.radians(orbit.angles_deg), max(result.sides[1:]), ratio)
        period = scipy.fft.next_fast_len(math.ceil(1.25 * columns), real=True)
        self.weight = detector_filter(columns, period, self.overlap.ramp(period, lowest=0.5))

    @cached_property
    def _tables(self) -> ConeTables:
        return ConeTables(self.orbit, self.voxels, self.gain)

    @cached_property
    def _matrix(self) -> Linear:  # type: ignore[override]
        return ConeRays(self._tables)

    @property
    def traceable(self) -> bool:  # type: ignore[override]
        """Not if its tables would outgrow an ONNX graph, or differ for each view's rows."""
        return self._tables.entries <= MOST_TRACED_ENTRIES and not self.orbit.rises_mm

    def _direct(self, data: np.ndarray) -> np.ndarray:
        volumes = np.empty((*data.shape[:-3], *self.image_shape), np.float32)
        for slab in Slab.all_of(self.orbit, self.voxels):
            fdk, own = Fdk(slab, self.gain, self.filter), slice(slab.slices.start, slab.slices.stop)
            for index in np.ndindex(data.shape[:-3]):
                fdk(Stack.of(data[index]).part(slab.rows), volumes[index][own], lambda _: None)
        return volumes

    def norm_of(self, gram: Linear) -> float:
        return largest_eigenvalue(gram, self.image_shape)
