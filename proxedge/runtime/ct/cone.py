"""Cone-beam CT: a circular orbit and a flat detector with square cells."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, InstanceOf, model_validator

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.cone_geometry import ConeGeometry
from proxedge.runtime.ct.fan import FanCT
from proxedge.runtime.ct.geometry import CtGeometry
from proxedge.runtime.ct.projectors.orbit import Orbit, Panel, Voxels
from proxedge.runtime.ct.raw.axis import Rays
from proxedge.runtime.ct.raw.binning import LARGE_SCAN, binned, in_memory, without_dead_rows
from proxedge.runtime.ct.raw.defaults import with_defaults
from proxedge.runtime.ct.raw.flex import Flex, Steadying
from proxedge.runtime.ct.raw.rotation import Band
from proxedge.runtime.ct.raw.tilt import find_tilted_axis, is_full_turn, mirror_line
from proxedge.runtime.ct.tomograph import (
    LIMITED_ARC,
    Findable,
    check_on_detector,
    number_of,
)
from proxedge.runtime.geometry import Acquisition
from proxedge.runtime.grid import MAX_SIDE, VOLUME_KEYS, ImageTable
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Indices
from proxedge.runtime.tuning import Tuning
from proxedge.runtime.volume_limits import MOST_BYTES, excess

MOST_BINNING = 32
_MOST_TILT_DEG = 15
_BANDS, _BAND_ROWS = 9, 8
_FEWEST_COLUMNS = 8
_MOST_SLICES, _MOST_SLICES_A_ROW = 4 * MAX_SIDE, 16
_MIRRORED_SIDE = 256
_SEARCHED_VIEWS = 360
_RESULT_BYTES = 8  # a voxel, while slices are joined into one array
_SPARSE = 0.2  # of the views that would leave no gap


class ConeCT(FanCT):
    """Its keys count the detector's own cells, whatever the `binning`."""

    kind: Literal["ct-cone"] = "ct-cone"  # type: ignore[assignment]
    rows: Annotated[int, Field(ge=1, le=8192)] | None = None
    centre_row: float | None = None
    tilt_deg: Findable = None
    binning: Annotated[int, Field(ge=1, le=MOST_BINNING)] = 1
    flex: InstanceOf[Flex] | None = Field(None, exclude=True)
    """From the scan's `offsets_mm`. It is no key of a protocol."""

    volumetric: ClassVar[bool] = True
    findable: ClassVar[tuple[str, ...]] = ("axis", "tilt_deg")

    @model_validator(mode="after")
    def _flat_panel(self) -> Self:
        if self.detector == "curved":
            raise ValueError(
                "has a curved detector, and a cone beam's must be flat. Rebin the radiographs onto "
                "a flat detector."
            )
        if self.disc_mu is not None:
            raise ValueError("has disc_mu, which is for single slices. Leave it out.")
        if abs(tilt := number_of(self.tilt_deg, 0)) > _MOST_TILT_DEG:
            raise ValueError(
                f"has tilt_deg = {tilt:g}, over the limit of {_MOST_TILT_DEG}. Turn the "
                "radiographs so that the axis is upright."
            )
        return self

    def planned(self, scan: Scan, image: ImageTable) -> ConeGeometry:
        """From the scan's header alone, with whatever is "auto" at its default."""
        scanner = with_defaults(self, scan)._with_scan(scan)
        if self.view_step and not scan.corrected:
            scanner = scanner._every(self.view_step)
        return scanner._geometry(self.image_for(image, scan), measured=True)

    def check_size(self, scan: Scan, image: ImageTable, runs: int) -> None:
        self._check_bytes(scan, image, lambda geometry: geometry.bytes_for(runs))

    def check_held(self, scan: Scan, image: ImageTable) -> None:
        streams = " `reconstruct` writes any volume to a file, slab by slab."
        self._check_bytes(scan, image, lambda x: _RESULT_BYTES * math.prod(x.grid.sides), streams)

    def _check_bytes(
        self, scan: Scan, image: ImageTable, size: Callable[[ConeGeometry], int], hint: str = ""
    ) -> None:
        def geometry(binning: int) -> ConeGeometry:
            return self.replace(binning=binning).planned(scan, image)

        if (needed := size(geometry(self.binning))) <= MOST_BYTES:
            return
        rows, _, columns = self._raw_shape(scan)
        coarser = range(self.binning + 1, min(MOST_BINNING, rows, columns // _FEWEST_COLUMNS) + 1)
        enough = next((b for b in coarser if size(geometry(b)) <= MOST_BYTES), None)
        remedy = (
            f"Set binning = {enough} under [scanner]"
            if enough
            else "Check size, pixel_mm, slices and slice_mm under [image]"
        )
        sides = " x ".join(map(str, geometry(self.binning).grid.sides))
        raise ProxedgeError(
            f"A volume of {sides} from this scan {excess(needed)}. {remedy}, or pick a slab "
            f"with slices and centre_mm under [image].{hint}"
        )

    def open(self, scan: Scan, image: ImageTable) -> Acquisition:
        opened = super().open(scan, image)
        assert isinstance(opened.geometry, ConeGeometry)
        source = dict(scan.source or {})
        source = source if "planes" in source else source | opened.geometry.place
        return replace(opened, scan=replace(opened.scan, source=source))

    def _with_scan(self, scan: Scan) -> Self:
        """A file that states a source's distances does not say whether its rows are slices."""
        if scan.origin == "measured" and scan.scanner.get("kind") == "ct-fan":
            scan = replace(scan, scanner={**scan.scanner, "kind": self.kind})
        scanner = super()._with_scan(scan)
        if "offsets_mm" not in scan.scanner:
            return scanner
        # An axis or a row that is given or found is where the central ray falls on average.
        flex = Flex.of(scan.scanner["offsets_mm"], len(scanner._angles()))
        means = {"mean_column": self.gives("axis"), "mean_row": self.gives("centre_row")}
        return scanner.replace(flex=flex.about(**means))

    def _every(self, step: int) -> Self:
        flex = self.flex and self.flex.every(step)
        return self.replace(angles_deg=self._angles()[::step], views=None, flex=flex)

    def _thinned(self, scan: Scan) -> Scan:
        scan = super()._thinned(scan)
        if (offsets := scan.scanner.get("offsets_mm")) is None:
            return scan
        return replace(scan, scanner={**scan.scanner, "offsets_mm": offsets[:: self.view_step]})

    def _turned(self) -> tuple[float, ...]:
        if not (self.flex and self.source_to_axis_mm):
            return super()._turned()
        sideways, _ = self.flex.source_mm(number_of(self.tilt_deg, 0))
        turns = np.degrees(np.arctan(sideways / self.source_to_axis_mm))
        return tuple(np.add(super()._turned(), turns).tolist())

    def _raw_shape(self, scan: Scan) -> tuple[int, ...]:
        if not scan.corrected:
            return scan.data.shape
        return scan.scanner["rows"], scan.data.shape[-2], scan.scanner["detectors"]

    def _typical(self, scan: Scan) -> np.ndarray:
        return scan.data.middle()

    def _corrected(self, scan: Scan, image: ImageTable) -> Scan:
        """Only the rows that the volume needs are corrected, and they are read as they are used."""
        scan = self._thinned(scan)
        rows, _, detectors = scan.data.shape
        stated = {**scan.scanner, "rows": rows, "detectors": detectors}
        given = self._with_scan(replace(scan, scanner=stated, corrected=True))
        found = given._searched(scan, image) if scan.origin == "measured" or self._to_find else {}
        geometry = given.replace(**found)._geometry(image, measured=True)
        scan = given._steady_rows(scan, geometry, geometry.rows)
        notes = {**scan.notes, **found}
        found.pop("reverse", None)
        return replace(scan, scanner=stated | found, notes=notes, corrected=True)

    def _searched(self, scan: Scan, image: ImageTable) -> dict[str, Any]:
        """What is "auto", and `reverse` if the data turn the other way. A large scan shows them
        well enough in some of its views."""
        given, (rows, views, _) = self, scan.data.shape
        if math.prod(scan.data.shape) > LARGE_SCAN and (step := views // _SEARCHED_VIEWS):
            scan = replace(scan, data=scan.data.part(range(rows), range(0, views, step)))
            given = self._every(step)
        geometry = given._geometry(image, measured=True)
        bands, sense = given._bands(scan, geometry), {}
        if scan.origin == "measured":
            about = partial(given._about_axis, bands, geometry)
            notes = given._with_sense(scan, about, given._rays(geometry)).notes
            sense = {"reverse": notes["reverse"]} if "reverse" in notes else {}
        return sense | (
            given.replace(**sense)._found(scan, bands, geometry) if self._to_find else {}
        )

    def _steady_rows(
        self, scan: Scan, geometry: ConeGeometry, rows: Indices, *, held: bool = False
    ) -> Scan:
        """These rows of the binned detector, as line integrals, and as if it had not flexed."""
        if not self.flex:
            return self._rows(scan, rows, held)
        cell_mm = self.binning * geometry.beam.detector_mm
        steadying = Steadying(self.flex, geometry.orbit.binned(self.binning), cell_mm)
        scan = self._rows(scan, real := steadying.rows_for(rows), held)
        flats = scan.flats and scan.flats.part(np.searchsorted(real, rows).tolist())
        return replace(scan, data=steadying.steadied(scan.data, rows), flats=flats)

    def _rows(self, scan: Scan, rows: Indices, held: bool) -> Scan:
        scan, narrower = binned(scan, rows, self.binning), self
        if held:
            scan = in_memory(scan, self.binning)
        if scan.counts or self.counts:
            scan = without_dead_rows(scan)
        if self.air_columns:
            air = [n and max(n // self.binning, 1) for n in self.air_columns]
            narrower = narrower.replace(air_columns=air)
        if self.ring_width:
            narrower = narrower.replace(ring_width=math.ceil(self.ring_width / self.binning))
        return narrower._mended(narrower._line_integrals(scan))

    def _rays(self, geometry: ConeGeometry) -> Rays:
        return replace(geometry.beam, detector_mm=self.binning * geometry.beam.detector_mm).rays

    def _bands(self, scan: Scan, geometry: ConeGeometry) -> dict[float, np.ndarray]:
        """Sinograms along the whole detector, by how many rows they lie past the central one."""
        panel = geometry.orbit.panel.binned(self.binning)
        height = int(np.clip(panel.rows // _BANDS, 1, _BAND_ROWS))
        starts = np.unique(
            np.linspace(0.05, 0.95, _BANDS) * (panel.rows - height) // height * height
        )
        rows = (starts[:, None] + np.arange(height)).astype(int)
        with warnings.catch_warnings(action="ignore"):  # the volume's own rows will tell
            sinograms = iter(
                self._steady_rows(scan, geometry, rows.ravel().tolist(), held=True).data
            )
        bands = [np.mean(list(islice(sinograms, height)), 0, float) for _ in rows]
        return dict(zip(rows.mean(1) - panel.centre_row, bands, strict=True))

    def _line(
        self, bands: Mapping[float, np.ndarray], geometry: ConeGeometry, angles: np.ndarray
    ) -> tuple[float, float]:
        """The axis's column on the binned detector, and its tilt."""
        panel = geometry.orbit.panel.binned(self.binning)
        if not self._to_find:
            return panel.axis, panel.tilt_deg
        tilt = None if "tilt_deg" in self._to_find else panel.tilt_deg
        return find_tilted_axis(bands, angles, self._rays(geometry), tilt)

    def _about_axis(
        self, bands: Mapping[float, np.ndarray], geometry: ConeGeometry, angles: np.ndarray
    ) -> list[Band]:
        axis, tilt = self._line(bands, geometry, angles)
        slope, central = math.tan(math.radians(tilt)), min(bands, key=abs)
        return [Band(band, axis - slope * row, row == central) for row, band in bands.items()]

    def _found(
        self, scan: Scan, bands: Mapping[float, np.ndarray], geometry: ConeGeometry
    ) -> dict[str, float]:
        angles = np.array(self._turned())
        axis, tilt = self._line(bands, geometry, angles)
        axis = self.binning * (axis + 0.5) - 0.5
        if "tilt_deg" in self._to_find and is_full_turn(angles):
            guess = replace(geometry.orbit.panel, axis=axis, tilt_deg=tilt)
            axis, tilt = self._mirrored(scan, geometry, guess)
        found = {"axis": round(axis, 2), "tilt_deg": tilt}
        return {key: found[key] for key in self._to_find}

    def _mirrored(self, scan: Scan, geometry: ConeGeometry, guess: Panel) -> tuple[float, float]:
        """The axis and the tilt, from a coarse copy of the whole scan."""
        binning = math.ceil(math.sqrt(guess.rows * guess.columns) / _MIRRORED_SIDE)
        coarse, coarser = guess.binned(binning), self.replace(binning=binning)
        with warnings.catch_warnings(action="ignore"):
            data = coarser._steady_rows(scan, geometry, range(coarse.rows), held=True).data
        line = mirror_line(np.asarray(data), np.array(self._turned()), coarse)
        return binning * (line.axis + 0.5) - 0.5, line.tilt_deg

    def _geometry(self, image: ImageTable, *, measured: bool) -> ConeGeometry:
        beam = self._beam(image.pixel_mm, measured=measured)
        pixel_mm = image.pixel_mm or self.binning * beam.pitch_mm
        flat = image.replace(pixel_mm=pixel_mm, **dict.fromkeys(VOLUME_KEYS))
        plane = super()._geometry(flat, measured=measured)
        slice_mm, centre_mm = image.slice_mm or pixel_mm, image.centre_mm or 0.0
        if self.rows is None and image.slices is None:
            raise ProxedgeError("The protocol gives no height. Add `slices` under [image].")
        # By default the detector sees every slice, out to the image's edge.
        nearest = 1 - pixel_mm * max(plane.grid.size) / (2 * beam.source_to_axis_mm)
        reach_mm = (abs(centre_mm) + (image.slices or 0) * slice_mm / 2) / nearest
        rows = self.rows or 2 * math.ceil(reach_mm / beam.pitch_mm)
        centre_row = (rows - 1) / 2 if self.centre_row is None else self.centre_row
        check_on_detector("centre_row", centre_row, "row", rows)
        if rows < self.binning or plane.detectors < _FEWEST_COLUMNS * self.binning:
            raise ProxedgeError(
                f"binning = {self.binning} leaves too little of {rows} x {plane.detectors} cells. "
                "Lower it."
            )
        seen_mm = beam.pitch_mm * (2 * max(centre_row, rows - 1 - centre_row) + 1)
        slices = image.slices or max(round(seen_mm / slice_mm), 1)
        _check_slices(slices, slice_mm, beam.pitch_mm if image.slice_mm else None)
        voxels = Voxels((slices, *plane.grid.size), pixel_mm, slice_mm, centre_mm)
        panel = Panel(rows, plane.detectors, centre_row, plane.axis, number_of(self.tilt_deg, 0.0))
        cell = beam.detector_mm / beam.source_to_detector_mm
        rises = self.flex.source_mm(panel.tilt_deg)[1].tolist() if self.flex else []
        rises_mm = tuple(rises) if any(rises) else ()
        orbit = Orbit(beam.source_to_axis_mm, cell, plane.angles_deg, panel, rises_mm)
        spacing = (slice_mm, pixel_mm, pixel_mm)
        whole = replace(
            plane,
            scanner=plane.scanner.replace(
                rows=rows, centre_row=centre_row, tilt_deg=self.tilt_deg or 0.0
            ),
            grid=replace(
                plane.grid, sides=voxels.sides, spacing_mm=spacing, centre_mm=centre_mm or None
            ),
            tuning=_tuning(plane, pixel_mm / slice_mm),
        )
        return ConeGeometry(**vars(whole), orbit=orbit, voxels=voxels, binning=self.binning)


def _check_slices(slices: int, slice_mm: float, row_mm: float | None) -> None:
    """`row_mm` is a detector row's height at the axis, if the protocol gives `slice_mm`."""
    if row_mm and slice_mm * _MOST_SLICES_A_ROW < row_mm:
        raise ProxedgeError(
            f"slice_mm = {slice_mm:g} is far thinner than a detector row, which is {row_mm:.3g} mm "
            f"at the axis. Give at least {row_mm / _MOST_SLICES_A_ROW:.2g}, in mm, or leave it out."
        )
    if slices > _MOST_SLICES:
        raise ProxedgeError(
            f"The detector sees {slices:,} slices of {slice_mm:g} mm, over the limit of "
            f"{_MOST_SLICES:,}. Check slice_mm and pixel_mm, or give slices, under [image]."
        )


def _tuning(plane: CtGeometry, slices_a_pixel: float) -> Tuning:
    """A cone's W evens its spectrum less well than a fan's, so PGD needs more momentum."""
    tuning = plane.tuning
    steps = 40 if plane.sampling < _SPARSE else 28
    return replace(
        tuning,
        planes=3,
        slice_weight=min(slices_a_pixel, 1),
        steps=tuning.steps if plane.arc_deg < np.degrees(LIMITED_ARC) else steps,
        momentum=max(tuning.momentum, 0.88),
        artefacts=0.8 * tuning.artefacts,
        tv_strength=tuning.tv_strength / 2,
    )
