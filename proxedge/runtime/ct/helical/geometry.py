"""A helical scanner once its values are known. To a solver it is a fan."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from proxedge.runtime.ct.geometry import FINER, CtGeometry
from proxedge.runtime.ct.helical.helix import Gantry, Helix
from proxedge.runtime.ct.helical.projection import Volume, project
from proxedge.runtime.ct.helical.rebinning import margin_mm
from proxedge.runtime.ct.helical.views import made_by
from proxedge.runtime.ct.noise.photons import uncorrected
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.runtime.streams import stream

_FINE_SLICES_KEPT = 64


@dataclass(frozen=True, eq=False)
class HelicalGeometry(CtGeometry):
    gantry: Gantry
    slice_mm: float
    pitch: float
    """It is negative if a simulated source is to move towards falling z."""

    def helix_over(self, slices: int, centre_mm: float) -> Helix:
        """One that is just long enough for so many slices."""
        feed_mm, a_turn = self.pitch * self.gantry.collimation_mm, len(self.angles_deg)
        margin = margin_mm(self.gantry, abs(feed_mm), self.slice_mm)
        turns = ((slices - 1) * self.slice_mm + 2 * margin) / abs(feed_mm)
        return Helix.even(math.ceil(turns * a_turn) + 2, a_turn, feed_mm, centre_mm)

    def scanned(
        self,
        image_at: Callable[[int], np.ndarray],
        count: int,
        step_mm: float,
        helix: Helix,
        seed: int,
    ) -> Stack:
        """Noisy `[views, rows, detectors]` of `count` images, which lie about the helix's middle.

        They are made a turn at a time, as they are read, from a grid twice as fine.
        """
        a_turn, views = len(self.angles_deg), len(helix.angles)
        sense = -1 if self.scanner.model_dump()["reverse"] else 1
        fine = tuple(FINER * side for side in self.grid.size)

        @lru_cache(_FINE_SLICES_KEPT)
        def attenuation(index: int) -> np.ndarray:
            return resample(self.scale.to_working(image_at(index)), fine) * np.float32(self.gain)

        centre_mm = float(helix.source_z_mm.mean())
        volume = Volume(attenuation, count, self.pixel_mm / FINER, step_mm, centre_mm)

        @lru_cache(2)
        def turn(number: int) -> np.ndarray:
            own = slice(number * a_turn, (number + 1) * a_turn)
            exact = project(volume, self.gantry, sense * helix.angles[own], helix.source_z_mm[own])
            rng = stream(seed, exact, number, "measurement")
            whole = np.pad(exact, [(0, a_turn - len(exact)), (0, 0), (0, 0)])
            rows = uncorrected(whole, self.hardening).swapaxes(0, 1)
            return np.stack([self.add_noise(row, rng) for row in rows], 1)

        shape = (views, self.gantry.rows, self.detectors)
        return made_by(lambda view: turn(view // a_turn)[view % a_turn], shape)

    def simulated(self, scan: Scan) -> Scan:
        own = self.scanner.model_dump(include={"kind", "row_mm", "centre_row"})
        turning = self.scanner.model_dump(include={"reverse"}, exclude_defaults=True)
        return replace(scan, scanner={**self.beam.stated(), "axis": self.axis, **own, **turning})
