"""The keys of `ct-helical`, and the steps from its views to a fan's sinogram for each slice."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.fan import FanCT
from proxedge.runtime.ct.helical.checks import check_accuracy, check_opposite_rays
from proxedge.runtime.ct.helical.geometry import HelicalGeometry
from proxedge.runtime.ct.helical.helix import Gantry, Helix
from proxedge.runtime.ct.helical.placement import placed, slice_heights
from proxedge.runtime.ct.helical.rebinning import Rebinner, margin_mm
from proxedge.runtime.ct.helical.views import Window, made_by, raw_variances
from proxedge.runtime.ct.raw.axis import find_axis
from proxedge.runtime.ct.raw.defaults import with_defaults
from proxedge.runtime.ct.raw.line_integrals import with_line_integrals
from proxedge.runtime.geometry import Acquisition
from proxedge.runtime.grid import VOLUME_KEYS, ImageTable
from proxedge.runtime.scan import Scan
from proxedge.runtime.settings import Length
from proxedge.runtime.stack import Stack

_SLICES_KEPT = 8  # so that a few slices and their variances are rebinned only once
_LOOKED_AT = 256  # views
_THINNEST = 0.25  # of a row
_THICKEST = 32  # times the collimation


class HelicalCT(FanCT):
    """`views` are those of one turn. The angles of its geometry are those of the rebinned fan."""

    kind: Literal["ct-helical"] = "ct-helical"  # type: ignore[assignment]
    rows: Annotated[int, Field(ge=1, le=1024)] | None = None
    row_mm: Length | None = None
    centre_row: float | None = None
    pitch: float | None = None
    """The table's feed in a turn over the collimation, for scans that do not state their path."""

    rebins: ClassVar[bool] = True
    misplaced: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("source_z_mm", "table_feed", "table_feed_mm", "feed_mm"),
        "Give pitch, or save source_z_mm with the scan.",
    )

    @model_validator(mode="after")
    def _whole_turns(self) -> Self:
        if self.arc_deg not in (None, 360) or self.endpoint:
            raise ValueError(
                "has arc_deg or endpoint, and a helix has whole turns. Leave both keys out."
            )
        return self

    def described(self) -> dict[str, Any]:
        """The pitch is read from the table's positions, which differ a little from scan to scan.
        So the verdict compares it, with the rest of the acquisition."""
        return {key: x for key, x in super().described().items() if key != "pitch"}

    def open(self, scan: Scan, image: ImageTable) -> Acquisition:
        scan = self.sliced(scan, image)
        self._check_same_slices(scan, image, ("slice_mm",))
        scanner = self.replace(axis="auto") if self.axis is None and "axis" in scan.notes else self
        opened = super(HelicalCT, scanner).open(scan, image)
        return replace(
            opened, references={"ray_variance": scan.variances} if scan.variances else {}
        )

    def sliced(self, scan: Scan, image: ImageTable) -> Scan:
        """Rebinned. A slice's views are read when it is."""
        if scan.corrected:
            return scan
        if scan.truth or scan.labels:
            self._check_same_slices(scan, image, VOLUME_KEYS)
        image, scan = self.image_for(image, scan), self._by_view(scan)
        given = with_defaults(self, scan)._with_views(scan)
        helix = given._helix(scan)
        given = given.replace(views=helix.views_a_turn, angles_deg=None)
        helix = replace(helix, angles_deg=-helix.angles_deg) if given.reverse else helix
        gantry = given._gantry(given.detectors or 0, 0.0, measured=True)
        given = given.replace(pitch=round(helix.feed_mm / gantry.collimation_mm, 3))

        scan, helix = given._with_beam(scan, helix)
        window = Window(partial(given._line_integrals_of, scan), helix)
        found = {"axis": given._found_axis(helix, window, image)} if given._to_find else {}
        geometry = given.replace(**found)._geometry(image, measured=True)
        gantry, slice_mm = geometry.gantry, geometry.slice_mm
        margin = margin_mm(gantry, helix.feed_mm, slice_mm)
        heights = slice_heights(helix, margin, image.replace(slice_mm=slice_mm))
        if scan.origin == "measured":
            tried = np.unique(heights[len(heights) * np.array([1, 3, 5]) // 6])
            check_opposite_rays(helix, gantry, window, tried.tolist())

        angles = geometry.angles_deg[:: self.view_step]
        rebinner = Rebinner(
            helix, gantry, slice_mm, window, partial(raw_variances, geometry, helix)
        )
        rebinned = lru_cache(_SLICES_KEPT)(lambda index: rebinner.sinogram(heights[index], angles))
        shape = (len(heights), len(angles), gantry.columns)
        stated = given.model_dump(include={"rows", "pitch", "detectors"})
        stated |= {"axis": geometry.axis, "angles_deg": angles}
        taken = {"slices": len(heights), "centre_mm": float(heights.mean())}
        thinned = self.model_dump(include={"view_step"}, exclude_none=True)
        acquisition = {**scan.notes.get("acquisition", {}), "pitch": given.pitch}
        return replace(
            scan,
            data=made_by(lambda index: rebinned(index)[0], shape),
            variances=made_by(lambda index: rebinned(index)[1], shape),
            scanner={**scan.scanner, **stated, **found},
            image={**scan.image, "slice_mm": slice_mm},
            source=placed(scan.source or {}, geometry, heights),
            notes={**scan.notes, **found, **thinned, "rebinned": taken, "acquisition": acquisition},
            corrected=True,
            counts=False,
            flats=None,
            darks=None,
            defaults={},
            helix=None,
        )

    def _check_same_slices(self, scan: Scan, image: ImageTable, keys: tuple[str, ...]) -> None:
        stated = {"centre_mm": 0.0, **scan.image}
        for key in filter(image.gives, keys):
            if key in stated and not math.isclose(getattr(image, key), stated[key], rel_tol=1e-3):
                raise ProxedgeError(
                    f"The protocol has {key} = {getattr(image, key):g}, but the scan was made for "
                    f"{stated[key]:g}. Leave {key} out of the protocol."
                )

    def _by_view(self, scan: Scan) -> Scan:
        """A scan that states no helix is `[rows, views, detectors]`, like any other sinogram."""
        if scan.helix:
            return scan
        if "angles_deg" in scan.scanner or self.pitch is None or self.views is None:
            raise ProxedgeError(
                "The scan does not say where its source was. Save angles_deg and source_z_mm with "
                "it, for each view. For a bare array, give views and pitch under [scanner]."
            )
        return replace(scan, data=Stack.of(np.asarray(scan.data).swapaxes(0, 1)))

    def _with_views(self, scan: Scan) -> Self:
        """This table with what a scan that is not yet rebinned states."""
        stated = {**scan.scanner, "rows": scan.data.shape[1], "detectors": scan.data.shape[2]}
        unknown = ("kind", *self._to_find)
        return self.filled_from({key: x for key, x in stated.items() if key not in unknown})

    def _helix(self, scan: Scan) -> Helix:
        collimation_mm = self._gantry(scan.data.shape[2], 0.0, measured=True).collimation_mm
        feed_mm = (self.pitch or 0) * collimation_mm
        helix = scan.helix or Helix.even(len(scan.data), self.views or 1, feed_mm)
        helix.check(len(scan.data))
        if self.pitch and not math.isclose(abs(feed_mm), helix.feed_mm, rel_tol=0.02):
            raise ProxedgeError(
                f"The protocol has pitch = {self.pitch:g}, but the scan has "
                f"{helix.feed_mm / collimation_mm:.3g}. Correct row_mm, or leave pitch out."
            )
        if self.views not in (None, helix.views_a_turn) and not self.view_step:
            warnings.warn(
                f"The protocol has views = {self.views}, but the scan has {helix.views_a_turn} a "
                "turn, and the scan's are used. Leave views out of the protocol. To keep fewer "
                "views, set view_step.",
                stacklevel=2,
            )
        return helix

    def _rows_of(self, scan: Scan, views: range) -> Scan:
        """These views, as the sinogram of each row."""
        return replace(scan, data=Stack.of(np.asarray(scan.data.part(views)).swapaxes(0, 1)))

    def _with_beam(self, scan: Scan, helix: Helix) -> tuple[Scan, Helix]:
        """Its middle turn is looked at for mistakes, and shows the beam if it holds counts."""
        if scan.origin == "simulated":
            return scan, helix
        middle = helix.within(float(helix.source_z_mm.mean()), helix.feed_mm / 2)
        seen = self._line_integrals(
            self._rows_of(scan, middle[:: math.ceil(len(middle) / _LOOKED_AT)])
        )
        if "counts" in seen.notes and scan.flats and seen.flats:
            helix = replace(helix, air_profile=np.asarray(seen.flats).mean((0, 1)))
        return replace(scan, counts="counts" in seen.notes, notes=seen.notes), helix

    def _line_integrals_of(self, scan: Scan, views: range) -> np.ndarray:
        some = self._rows_of(scan, views)
        with warnings.catch_warnings(action="ignore"):  # the middle turn has told
            rows = self._mended(with_line_integrals(some) if scan.counts else some).data
        return np.asarray(rows, np.float32).swapaxes(0, 1)

    def _found_axis(self, helix: Helix, window: Window, image: ImageTable) -> float:
        """From one turn, along the rays that cross its middle plane at the axis."""
        geometry, z_mm = self._geometry(image, measured=True), float(helix.source_z_mm.mean())
        gantry, near = geometry.gantry, helix.within(z_mm, helix.feed_mm / 2)
        spots = len(helix.spots)
        views = near[-near.start % spots :: spots]
        rows = gantry.centre_row + (z_mm - helix.source_z_mm[views]) / gantry.row_at_axis_mm
        rows = np.rint(rows).astype(int).clip(0, gantry.rows - 1)
        held = window(near)[views.start - near.start :: spots]
        sinogram = np.array([view[row] for view, row in zip(held, rows, strict=True)], float)
        return find_axis(sinogram, helix.angles_deg[views], geometry.beam.rays)

    def _turned(self) -> tuple[float, ...]:
        return self._angles()

    def _with_scan(self, scan: Scan) -> Self:
        stated = {key: x for key, x in scan.scanner.items() if key != "kind"}
        return super(HelicalCT, self.replace(pitch=None))._with_scan(replace(scan, scanner=stated))

    def _raw_shape(self, scan: Scan) -> tuple[int, ...]:
        return scan.scanner["rows"], *scan.data.shape[1:]

    def _gantry(self, columns: int, axis: float, *, measured: bool) -> Gantry:
        beam = self._beam(None, measured=measured)
        if self.rows is None:
            raise ProxedgeError("The protocol gives no rows. Add `rows` under [scanner].")
        if self.row_mm is None and measured:
            raise ProxedgeError(
                "A helical scan needs the height of a row at the detector. Add row_mm under "
                "[scanner]."
            )
        return Gantry(
            beam.source_to_axis_mm,
            beam.source_to_detector_mm,
            beam.detector == "curved",
            columns,
            beam.detector_mm,
            axis,
            self.rows,
            self.row_mm or beam.detector_mm,
            (self.rows - 1) / 2 if self.centre_row is None else self.centre_row,
        )

    def _geometry(self, image: ImageTable, *, measured: bool) -> HelicalGeometry:
        fan = super()._geometry(image.replace(**dict.fromkeys(VOLUME_KEYS)), measured=measured)
        scanner = fan.scanner
        assert isinstance(scanner, HelicalCT)
        gantry = scanner._gantry(fan.detectors, fan.axis, measured=measured)
        pitch = 1.0 if self.pitch is None else self.pitch
        check_accuracy(gantry, abs(pitch))
        slice_mm = image.slice_mm or float(f"{gantry.row_at_axis_mm:.3g}")
        least, most = _THINNEST * gantry.row_at_axis_mm, _THICKEST * gantry.collimation_mm
        if not least <= slice_mm <= most:
            raise ProxedgeError(
                f"slice_mm = {slice_mm:g} does not suit rows of {gantry.row_at_axis_mm:.3g} mm at "
                f"the axis. Give from {least:.2g} to {most:.3g} mm."
            )
        filled = scanner.replace(row_mm=gantry.row_mm, centre_row=gantry.centre_row, pitch=pitch)
        fan = replace(fan, scanner=filled, grid=replace(fan.grid, thickness_mm=slice_mm))
        return HelicalGeometry(**vars(fan), gantry=gantry, slice_mm=slice_mm, pitch=pitch)
