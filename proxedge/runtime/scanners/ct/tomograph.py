"""What every CT scanner has. A sinogram holds line integrals of μ = mu_water × (1 + HU/1000)."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    Field,
    InstanceOf,
    NonNegativeInt,
    PositiveFloat,
    field_serializer,
    field_validator,
    model_validator,
)

from proxedge.errors import ProxedgeError
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.disc import InDisc
from proxedge.runtime.operators.ramp import Filter, view_shares
from proxedge.runtime.resample import resample
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.base import Scanner, operator_of
from proxedge.runtime.scanners.ct import mistakes
from proxedge.runtime.scanners.ct.axis import find_axis
from proxedge.runtime.scanners.ct.counts import less_air
from proxedge.runtime.scanners.ct.raw import corrected, noted, with_line_integrals
from proxedge.runtime.scanners.ct.rings import without_stripes
from proxedge.runtime.scanners.tuning import CT, Tuning
from proxedge.runtime.settings import MAX_SIDE, Grid, Length
from proxedge.runtime.units import HU, Scale

MAX_RAYS = 2**23
_FINER = 2
_LIMITED_ARC = np.radians(150)


@dataclass(frozen=True)
class FoundAxis:
    """The column that `axis = "auto"` came to. It belongs to one scan, not to the recipe, so it is
    written as "auto" and scans whose axis drifts share a fingerprint."""

    column: float


class Tomograph(Scanner):
    """The keys and steps that parallel and fan beams share."""

    views: Annotated[int, Field(ge=1, le=8192)] | None = None
    arc_deg: Annotated[float, Field(gt=0, le=360)] | None = None
    endpoint: bool | None = None
    angles_deg: tuple[float, ...] | None = None
    view_step: Annotated[int, Field(ge=1, le=8192)] | None = None
    detectors: Annotated[int, Field(ge=2, le=8192)] | None = None
    detector_mm: Length | None = None
    axis: float | Literal["auto"] | InstanceOf[FoundAxis] | None = None
    mu_water: PositiveFloat = 0.02
    photons: Annotated[float, Field(ge=1, le=1e15)] | None = None
    counts: bool | None = None
    air_columns: tuple[NonNegativeInt, NonNegativeInt] | None = None
    ring_width: Annotated[int, Field(ge=1, le=100)] | None = None
    hardening: Annotated[float, Field(ge=0, le=10)] | None = None
    disc_mu: Annotated[float, Field(ge=1e-9, le=1e9)] | None = None

    data_key: ClassVar[str] = "sinogram"
    usual_arc_deg: ClassVar[float]

    @abstractmethod
    def _rays(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `axis.Rays`."""

    @abstractmethod
    def _beam(self, grid: Grid, **options: Any) -> Operator: ...

    @abstractmethod
    def _cells_across(self, grid: Grid) -> float:
        """How many detector cells the image's diagonal covers."""

    @property
    def _magnification(self) -> float:
        return 1.0

    @model_validator(mode="before")
    @classmethod
    def _slice_by_slice(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            mistakes.refuse_volumetric(key)
        return table

    @field_validator("air_columns", mode="before")
    @classmethod
    def _both_sides(cls, columns: Any) -> Any:
        return columns if columns is None or isinstance(columns, list | tuple) else (columns,) * 2

    @field_validator("axis", mode="before")
    @classmethod
    def _column_or_auto(cls, axis: Any) -> Any:
        if isinstance(axis, str) and axis != "auto":
            raise ValueError(f'has axis = {axis!r:.60}. Give a column, without quotes, or "auto".')
        return axis

    @field_serializer("axis")
    def _axis_of_the_recipe(self, axis: Any) -> Any:
        return "auto" if isinstance(axis, FoundAxis) else axis

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.photons is not None and self.noise_std is not None:
            raise ValueError("has both noise_std and photons. Keep one.")
        if self.air_columns == (0, 0):
            raise ValueError("has air_columns = 0. Give at least one column, or leave it out.")
        if self.angles_deg == ():
            raise ValueError("has no angle in angles_deg. Give one for each view.")
        return self

    @property
    def tuning(self) -> Tuning:  # type: ignore[override]
        """What a limited arc misses is filled in slowly, so it gets more steps and momentum."""
        if (
            self.angles_deg
            and view_shares(np.radians(self.angles_deg), 2 * np.pi).sum() < _LIMITED_ARC
        ):
            return replace(CT, steps=300, tv_steps=300, momentum=0.95)
        return CT

    def prepared(self, scan: Scan, grid: Grid) -> Scan:
        scanner = self._with_scan(scan)
        if self.view_step and "view_step" not in scan.notes:
            kept, angles = slice(None, None, self.view_step), scanner._angles()
            stated = {**scan.scanner, "angles_deg": angles[kept]}
            data = scan.data.map(lambda one: one[kept])
            scan = noted(scan, "view_step", self.view_step, data=data, scanner=stated)
        scan = self._corrected(scan)
        if self.usual_arc_deg == 180 and scanner.angles_deg is None and self.arc_deg is None:
            mistakes.refuse_full_turn(next(iter(scan.data)))
        if self._finds_axis and "axis" not in scan.notes:
            # Slices share the axis, and their sum is the sinogram of the sum of their images.
            total = sum(np.asarray(one, float) for one in scan.data)
            angles = self._with_scan(scan)._angles()
            rays = scanner._with_pitch(grid, scan)._rays
            scan = noted(scan, "axis", find_axis(np.asarray(total), np.array(angles), rays))
        return scan

    def _corrected(self, scan: Scan) -> Scan:
        air, width, hardening = self.air_columns or (0, 0), self.ring_width, self.hardening
        if sum(air) >= scan.data.shape[2]:
            raise ProxedgeError(
                f"air_columns covers all {scan.data.shape[2]} columns. Give only those at each "
                "end that the object never shades."
            )
        if scan.counts or (
            self.counts and scan.origin == "measured" and "counts" not in scan.notes
        ):
            if scan.flats is None and not self.air_columns:
                raise ProxedgeError(
                    "The scan holds counts but no flats. Save flats with it, or set air_columns "
                    "under [scanner] to the number of columns at each end that see only air."
                )
            scan = with_line_integrals(scan)
        elif self.counts is None and scan.origin == "measured" and "counts" not in scan.notes:
            mistakes.refuse_counts(first := next(iter(scan.data)))
            mistakes.refuse_unlogged(first)
        mistakes.refuse_transposed(next(iter(scan.data)))
        scan = corrected(scan, "air_columns", self.air_columns, lambda y: less_air(y, *air))
        scan = corrected(scan, "ring_width", width, lambda y: without_stripes(y, width or 0))
        return corrected(scan, "hardening", hardening, lambda y: y + (hardening or 0) * y * abs(y))

    @property
    def _finds_axis(self) -> bool:
        return self.axis == "auto" or isinstance(self.axis, FoundAxis)

    @property
    def _column(self) -> float:
        """The axis of a resolved scanner. With no scan to find it from, it is in the middle."""
        assert self.detectors
        if isinstance(self.axis, FoundAxis):
            return self.axis.column
        return self.axis if isinstance(self.axis, float) else (self.detectors - 1) / 2

    def _angles(self) -> tuple[float, ...]:
        if self.angles_deg is not None:
            angles = np.array(self.angles_deg)
        elif self.views is not None:
            arc = self.arc_deg or self.usual_arc_deg
            angles = np.linspace(0, arc, self.views, endpoint=bool(self.endpoint))
        else:
            raise ProxedgeError("The protocol gives no views. Add `views` under [scanner].")
        mistakes.refuse_radians(angles)
        # Angles are float32, so that a scan has one fingerprint however they were saved.
        return tuple(float(str(angle)) for angle in angles.astype(np.float32))

    def _with_pitch(self, grid: Grid, scan: Scan | None) -> Self:
        return self.replace(detector_mm=self.detector_mm or grid.pixel_mm or 1.0)

    def resolved(self, grid: Grid, scan: Scan | None) -> tuple[Self, Grid]:
        scanner = self
        if scan is not None:
            scanner = self._with_scan(scan)
            if self._finds_axis:
                scanner = scanner.replace(axis=FoundAxis(self.prepared(scan, grid).notes["axis"]))
        # Attenuation is per length, so without any length it cannot be set beside water's.
        units = grid.units or ("HU" if scanner.detector_mm or grid.pixel_mm else "magnitude")
        scanner, angles = scanner._with_pitch(grid, scan), scanner._angles()
        assert scanner.detector_mm
        pitch = scanner.detector_mm / scanner._magnification
        grid = grid.replace(pixel_mm=grid.pixel_mm or pitch, units=units)
        assert grid.pixel_mm
        detectors = scanner.detectors or 2 * math.ceil(scanner._cells_across(grid) / 2)
        in_view = 2 * scanner._rays(np.array(detectors / 2))[1] * pitch / grid.pixel_mm
        grid = grid.replace(size=grid.size or min(round(float(in_view)), MAX_SIDE))
        scanner = scanner.replace(
            angles_deg=angles,
            views=len(angles),
            arc_deg=None,
            endpoint=None,
            detectors=detectors,
            axis=(detectors - 1) / 2 if scanner.axis is None else scanner.axis,
            counts=None,
        )
        scanner._check_size(grid)
        return scanner, grid

    def _with_scan(self, scan: Scan) -> Self:
        if (kind := scan.scanner.get("kind", self.kind)) != self.kind:
            raise ProxedgeError(
                f"The protocol has kind = '{self.kind}', but the scan is from a {kind} scanner. "
                "Correct the protocol."
            )
        angles = scan.scanner.get("angles_deg", self.angles_deg)
        mistakes.check_shape(scan.data.shape, angles, self.views, self.detectors)
        views, detectors = scan.data.shape[1:]
        # A scan's own angles take the place of `views` and `arc_deg`.
        dropped = [] if angles is None else ["views"]
        if "view_step" in scan.notes:
            dropped += ["angles_deg", "view_step"]
        stated = {**scan.scanner, "views": views, "detectors": detectors}
        if self._finds_axis:
            stated.pop("axis", None)
        return self.model_copy(update=dict.fromkeys(dropped)).filled_from(stated)

    def _check_size(self, grid: Grid) -> None:
        assert self.views and self.detectors
        if not 0 <= self._column <= self.detectors - 1:
            raise ProxedgeError(
                f"axis = {self._column:g} is off the detector. Give a column, from 0 to "
                f"{self.detectors - 1}."
            )
        across = max(self.detectors, self._cells_across(grid))
        if self.views * across > MAX_RAYS:
            raise ProxedgeError(
                f"{self.views} views across {across:.0f} detector widths is over the limit of "
                f"{MAX_RAYS:,} rays a slice. Check pixel_mm and detector_mm, or bin the data."
            )

    def scale(self, grid: Grid) -> Scale:
        return HU if grid.units == "HU" else Scale(0.0, 1.0)

    def _gain(self, grid: Grid) -> float:
        return self.mu_water * HU.span / 1000 if grid.units == "HU" else 1.0

    def direct_operator(self, grid: Grid, filter: Filter) -> Operator:
        return self._beam(
            grid,
            angles_deg=list(self._angles()),
            detectors=self.detectors,
            pixel_mm=grid.pixel_mm,
            axis=self._column,
            gain=self._gain(grid),
            filter=filter,
        )

    def operator(self, grid: Grid) -> Operator:
        beam = self.direct_operator(grid, "hann")
        if self.disc_mu is None:
            return beam
        assert self.detectors and self.detector_mm and grid.pixel_mm
        fan_angles, distances = self._rays(np.arange(self.detectors) - self._column)
        normals = np.radians(self._angles())[:, None] - fan_angles
        offsets = distances * self.detector_mm / self._magnification / grid.pixel_mm
        return InDisc(beam, normals, offsets, self.disc_mu / self._gain(grid))

    def measure(self, images: np.ndarray, grid: Grid) -> np.ndarray:
        """Project from a grid and onto a detector that are both twice as fine, then bin.

        So the data never come from the operator that reconstructs them.
        """
        assert self.detectors and self.detector_mm and grid.size and grid.pixel_mm
        shape = tuple(_FINER * n for n in grid.size)
        fine = {
            "detectors": _FINER * self.detectors,
            "detector_mm": self.detector_mm / _FINER,
            "axis": _FINER * (self._column + 0.5) - 0.5,
        }
        fine_grid = grid.model_copy(update={"size": shape, "pixel_mm": grid.pixel_mm / _FINER})
        forward = operator_of(self.model_copy(update=fine), fine_grid).forward
        rays = forward(resample(self.scale(grid).to_working(images), shape))
        rays = rays.reshape(*rays.shape[:-1], self.detectors, _FINER).mean(-1)
        if self.hardening:  # what the correction will undo
            return 2 * rays / (1 + np.sqrt(1 + 4 * self.hardening * abs(rays)))
        return rays

    def add_noise(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.photons is None:
            return super().add_noise(data, rng)
        counts = rng.poisson(self.photons * np.exp(-np.maximum(data, -1).astype(float)))
        return -np.log(np.maximum(counts, 0.5) / self.photons).astype(np.float32)

    def noise_level(self, data: np.ndarray) -> float:
        if self.photons is None:
            return super().noise_level(data)
        counts = np.maximum(self.photons * np.exp(-np.maximum(data, 0).astype(float)), 1)
        return float(np.mean(1 / counts) ** 0.5)

    def stated(self) -> dict[str, Any]:
        return {
            "angles_deg": self.angles_deg,
            "detector_mm": self.detector_mm,
            "axis": self._column,
        }
