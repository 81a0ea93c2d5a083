"""Fan-beam CT."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.geometry import Beam
from proxedge.runtime.ct.projectors.fan import Fan, FanBeam
from proxedge.runtime.ct.raw.axis import Rays, find_axis
from proxedge.runtime.ct.raw.line_integrals import noted
from proxedge.runtime.ct.raw.rotation import Band, turns_the_other_way
from proxedge.runtime.ct.tomograph import Tomograph, number_of
from proxedge.runtime.engine.tracing import Shape
from proxedge.runtime.grid import ImageTable
from proxedge.runtime.scan import Scan
from proxedge.runtime.settings import Length


@dataclass(frozen=True)
class FanRays(Beam):
    source_to_axis_mm: float
    source_to_detector_mm: float
    detector: Literal["flat", "curved"]
    rebins: bool = False

    @property
    def _fan(self) -> Fan:
        cell = self.detector_mm / self.source_to_detector_mm
        return Fan(self.source_to_axis_mm, cell, self.detector == "curved")

    @property
    def pitch_mm(self) -> float:
        return self.detector_mm / (self.source_to_detector_mm / self.source_to_axis_mm)

    def rays(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angles = self._fan.angle(offsets)
        return angles, np.sin(angles) / self._fan.cell

    def cells_across(self, diagonal_mm: float) -> float:
        corner = diagonal_mm / 2
        if corner > 0.95 * self.source_to_axis_mm:
            raise ProxedgeError(
                f"The image's corners, {corner:.4g} mm from the axis, reach the source. Check "
                "size, pixel_mm and source_to_axis_mm."
            )
        return 2 * float(self._fan.offset(np.tan(np.arcsin(corner / self.source_to_axis_mm))))

    def check_span(self, detectors: int) -> None:
        if self.detector == "curved" and detectors * self._fan.cell > np.pi / 2:
            raise ProxedgeError(
                f"The detector spans {np.degrees(detectors * self._fan.cell):.0f}°, over the "
                "limit of 90°. detector_mm is a cell's length along the arc, not an angle."
            )

    def projector(self, shape: Shape, **options: Any) -> FanBeam:
        return FanBeam(shape, self._fan, rebins=self.rebins, **options)

    def stated(self) -> Mapping[str, Any]:
        return {"kind": "ct-fan"} | {key: x for key, x in asdict(self).items() if key != "rebins"}


class FanCT(Tomograph):
    kind: Literal["ct-fan"] = "ct-fan"
    source_to_axis_mm: Length | None = None
    source_to_detector_mm: Length | None = None
    detector: Literal["flat", "curved"] = "flat"
    reverse: bool = False
    projector: Literal["linogram", "rebinning"] | None = None
    """With even weights. The slower `rebinning` is what earlier calibrations were made with."""

    usual_arc_deg: ClassVar[float] = 360
    misplaced: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("rows", "detector_rows"), 'A detector with several takes kind = "ct-cone", and rows.'
    ) | dict.fromkeys(
        ("pitch", "helical_pitch", "table_feed", "row_mm"), 'A helix takes kind = "ct-helical".'
    )

    def described(self) -> dict[str, Any]:
        """A fan's first fingerprints had no `reverse`, and a cone's did."""
        table = super().described()
        if not (self.reverse or self.volumetric):
            del table["reverse"]
        return table

    def _turned(self) -> tuple[float, ...]:
        return tuple(-angle if self.reverse else angle for angle in self._angles())

    def _with_scan(self, scan: Scan) -> Self:
        """The sense that the data showed goes before any that was stated."""
        scanner = super()._with_scan(scan)
        return scanner.replace(reverse=scan.notes.get("reverse", scanner.reverse))

    def _aligned(self, scan: Scan, image: ImageTable) -> Scan:
        if scan.origin == "measured":
            given, (slices, _, detectors) = self._with_scan(scan), scan.data.shape
            rays = given._beam(image.pixel_mm, measured=True).rays
            sinograms = np.asarray(scan.data.only({slices * n // 4 for n in (1, 2, 3)}), float)

            def bands(angles: np.ndarray) -> list[Band]:
                axis = number_of(given.axis, (detectors - 1) / 2)
                axis = find_axis(sinograms.sum(0), angles, rays) if self._to_find else axis
                return [Band(sinogram, axis) for sinogram in sinograms]

            scan = given._with_sense(scan, bands, rays)
        return super()._aligned(scan, image)

    def _with_sense(
        self, scan: Scan, bands: Callable[[np.ndarray], list[Band]], rays: Rays
    ) -> Scan:
        """With a note of `reverse`, if the data clearly turn the other way than this table says.

        `bands` takes the angles from which to find the axis. The wrong ones may show none.
        """
        angles = np.array(self._turned())
        for tried in (angles, -angles):
            with suppress(ProxedgeError):
                if turns_the_other_way(bands(tried), angles, rays):
                    break
                return scan
        else:
            return scan
        warnings.warn(
            "The views clearly fit the other sense of rotation than was stated, so that sense is "
            f"used. Set reverse = {str(not self.reverse).lower()} under [scanner], since another "
            "scan may not show its sense so clearly. If the detector's columns were flipped, the "
            "image is mirrored.",
            stacklevel=2,
        )
        return noted(scan, "reverse", not self.reverse)

    def _with_weighting(self, weighting: str) -> Self:
        has_choice = weighting == "even" and "projector" in self.earlier
        projector = (self.projector or "linogram") if has_choice else None
        return self.replace(weighting=weighting, projector=projector)

    def _beam(self, pixel_mm: float | None, *, measured: bool) -> FanRays:
        near, far = self.source_to_axis_mm, self.source_to_detector_mm
        if near is None or far is None:
            raise ProxedgeError(
                f"A {self.kind} scan needs source_to_axis_mm and source_to_detector_mm, and if it "
                "was measured, detector_mm. Add them under [scanner], from the scanner's log."
            )
        if far < near:
            raise ProxedgeError(
                f"source_to_detector_mm = {far:g} is less than source_to_axis_mm = {near:g}. "
                "Measure both from the source."
            )
        rebins = self.projector == "rebinning"
        if self.detector_mm:
            return FanRays(self.detector_mm, near, far, self.detector, rebins)
        if measured or pixel_mm is None:
            raise ProxedgeError(
                f"A {self.kind} scan needs the width of a cell. Add detector_mm under [scanner]."
            )
        return FanRays(pixel_mm * (far / near), near, far, self.detector, rebins)
