"""The keys and steps that every CT scanner has. μ = mu_water × (1 + HU/1000)."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from pydantic import (
    Field,
    InstanceOf,
    NonNegativeInt,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.geometry import Beam, CtGeometry, Weighting
from proxedge.runtime.ct.noise.exposure import Exposure, beam_references
from proxedge.runtime.ct.projectors.ramp import view_shares
from proxedge.runtime.ct.raw import mistakes
from proxedge.runtime.ct.raw.axis import find_axis
from proxedge.runtime.ct.raw.binning import typical_rows
from proxedge.runtime.ct.raw.counts import less_air
from proxedge.runtime.ct.raw.defaults import with_defaults
from proxedge.runtime.ct.raw.line_integrals import noted, with_line_integrals
from proxedge.runtime.ct.raw.rings import without_stripes
from proxedge.runtime.geometry import Acquisition
from proxedge.runtime.grid import MAX_SIDE, ImageTable
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanner import Scanner
from proxedge.runtime.settings import Length
from proxedge.runtime.tuning import Tuning
from proxedge.runtime.units import HU

MAX_RAYS = 10**7  # 3,142 views across the diagonal of 2000² pixels fit
LIMITED_ARC = np.radians(150)
_SPARSE = 0.32  # views a pixel of the image's side: so few converge no faster for their weights
_EXPOSURE = ("photons", "bowtie", "modulation", "electronic_noise")
# Scanners store air as low as −1024 HU, which is −0.012.
_TUNING = Tuning(
    prior_strength=0.62, tv_strength=0.22, mismatch=0.006, artefacts=0.04, floor=-0.012
)
_WEIGHTED_TUNING = replace(_TUNING, prior_strength=0.58, steps=30, tv_steps=60)


@dataclass(frozen=True)
class Found:
    """What "auto" came to. It belongs to one scan, not to the recipe, so it is written as "auto"
    and scans whose axis drifts share a fingerprint."""

    value: float


Findable: TypeAlias = float | Literal["auto"] | InstanceOf[Found] | None


def number_of(given: Findable, usual: float) -> float:
    return given.value if isinstance(given, Found) else given if isinstance(given, float) else usual


class Tomograph(Scanner):
    views: Annotated[int, Field(ge=1, le=8192)] | None = None
    arc_deg: Annotated[float, Field(gt=0, le=360)] | None = None
    endpoint: bool | None = None
    angles_deg: tuple[float, ...] | None = None
    view_step: Annotated[int, Field(ge=1, le=8192)] | None = None
    detectors: Annotated[int, Field(ge=2, le=8192)] | None = None
    detector_mm: Length | None = None
    axis: Findable = None
    mu_water: Annotated[float, Field(ge=1e-9, le=1e6)] = 0.02
    photons: Annotated[float, Field(ge=1, le=1e15)] | None = None
    bowtie: Annotated[float, Field(ge=1, le=1000)] | None = None
    modulation: Annotated[float, Field(ge=1, le=100)] | None = None
    electronic_noise: Annotated[float, Field(ge=0, le=1e6)] | None = None
    dose: Annotated[float, Field(ge=0.01, lt=1)] | None = None
    """The share of a measured scan's dose that `calibrate` leaves. Nothing else changes by it."""
    weighting: Weighting | None = None
    counts: bool | None = None
    air_columns: tuple[NonNegativeInt, NonNegativeInt] | None = None
    ring_width: Annotated[int, Field(ge=1, le=100)] | None = None
    hardening: Annotated[float, Field(ge=0, le=10)] | None = None
    disc_mu: Annotated[float, Field(ge=1e-9, le=1e9)] | None = None

    data_key: ClassVar[str] = "sinogram"
    physics: ClassVar[tuple[str, ...]] = ("noise_std", *_EXPOSURE, "mu_water", "hardening")
    usual_arc_deg: ClassVar[float]
    findable: ClassVar[tuple[str, ...]] = ("axis",)

    @abstractmethod
    def _beam(self, pixel_mm: float | None, *, measured: bool) -> Beam:
        """Cells are a pixel wide unless the table says otherwise. `measured` data must say."""

    @field_validator("air_columns", mode="before")
    @classmethod
    def _both_sides(cls, columns: Any) -> Any:
        return columns if columns is None or isinstance(columns, list | tuple) else (columns,) * 2

    @field_validator("axis", "tilt_deg", mode="before", check_fields=False)
    @classmethod
    def _number_or_auto(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, str) and given.lower() != "auto":
            what = "a column" if info.field_name == "axis" else "degrees"
            raise ValueError(
                f'has {info.field_name} = {given!r:.60}. Give {what}, without quotes, or "auto".'
            )
        return given

    @field_serializer("axis", "tilt_deg", check_fields=False)
    def _as_in_the_recipe(self, given: Any) -> Any:
        return "auto" if isinstance(given, Found) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.photons is not None and self.noise_std is not None:
            raise ValueError("has both noise_std and photons. Keep one.")
        if self.weighting not in (None, "even") and self.noise_std is not None:
            raise ValueError(
                f'has weighting = "{self.weighting}", but noise_std gives all rays the same noise. '
                "Keep one."
            )
        if self.photons is None and (keys := [key for key in _EXPOSURE if self.gives(key)]):
            raise ValueError(
                f"has {keys[0]} but no photons. Add photons, or leave both out to have the noise "
                "estimated from the scan."
            )
        if self.dose and (keys := [key for key in ("photons", "noise_std") if self.gives(key)]):
            raise ValueError(
                f"has both dose and {keys[0]}. Keep dose to calibrate on measured scans, or "
                f"{keys[0]} to simulate scans from images."
            )
        if self.air_columns == (0, 0):
            raise ValueError("has air_columns = 0. Give at least one column, or leave it out.")
        if self.angles_deg == ():
            raise ValueError("has no angle in angles_deg. Give one for each view.")
        return self

    def open(self, scan: Scan, image: ImageTable) -> Acquisition:
        return with_defaults(self, scan)._opened(scan, image)

    def _opened(self, scan: Scan, image: ImageTable) -> Acquisition:
        image = self.image_for(image, scan)
        if not scan.corrected:
            self._warn_of_unused(scan.scanner.get("angles_deg", self.angles_deg))
            scan = self._corrected(scan, image)
        scanner = self._with_scan(scan)
        scanner = scanner.replace(**{key: Found(scan.scanner[key]) for key in self._to_find})
        geometry = scanner._geometry(image, measured=True)
        return Acquisition(geometry, scan, beam_references(scan, geometry.weighting))

    def _warn_of_unused(self, angles: Sequence[float] | None) -> None:
        """Listed angles take the place of evenly spread ones."""
        if angles is None or len(angles) < 2:
            return
        span = float(np.ptp(angles))
        step = span / (len(angles) - 1)
        clashes = {
            "views": self.views and self.views != len(angles),
            "arc_deg": self.arc_deg and abs(self.arc_deg - span) > 1.5 * step + 0.02 * span,
        }
        if keys := [f"{key} = {getattr(self, key):g}" for key, clash in clashes.items() if clash]:
            warnings.warn(
                f"The protocol has {' and '.join(keys)}, but {len(angles)} angles are listed, "
                f"from {min(angles):g}° to {max(angles):g}°, and those angles are used. Remove "
                f"{' and '.join(keys)} from the protocol. To keep fewer views, set view_step.",
                stacklevel=2,
            )

    def geometry(self, image: ImageTable) -> CtGeometry:
        return self._geometry(self.image_for(image), measured=False)

    def _corrected(self, scan: Scan, image: ImageTable) -> Scan:
        given = self._with_scan(scan)
        scan = replace(self._mended(self._line_integrals(self._thinned(scan))), corrected=True)
        if self.usual_arc_deg == 180 and given.angles_deg is None and self.arc_deg is None:
            mistakes.refuse_full_turn(next(scan.data.read([0])))
        return self._aligned(scan, image)

    def _aligned(self, scan: Scan, image: ImageTable) -> Scan:
        """With what is found from its line integrals."""
        if not self._to_find:
            return scan
        # Slices share the axis, and their sum is the sinogram of the sum of their images.
        total = np.asarray(sum(np.asarray(one, float) for one in typical_rows(scan).data))
        given = self._with_scan(scan)
        rays = given._beam(image.pixel_mm, measured=True).rays
        axis = find_axis(total, np.array(given._turned()), rays)
        return noted(scan, "axis", axis, scanner={**scan.scanner, "axis": axis})

    def _thinned(self, scan: Scan) -> Scan:
        if not self.view_step:
            return scan
        kept = slice(None, None, self.view_step)
        stated = {**scan.scanner, "angles_deg": self._with_scan(scan)._angles()[kept]}
        data = scan.data.part(range(len(scan.data)), range(scan.data.shape[1])[kept])
        scan = replace(scan, tube_current=scan.tube_current and scan.tube_current[kept])
        return noted(scan, "view_step", self.view_step, data=data, scanner=stated)

    def _typical(self, scan: Scan) -> np.ndarray:
        """The sinogram that is looked at for mistakes."""
        return next(scan.data.read([0]))

    def _line_integrals(self, scan: Scan) -> Scan:
        if sum(self.air_columns or ()) >= scan.data.shape[2]:
            raise ProxedgeError(
                f"air_columns covers all {scan.data.shape[2]} columns. Give only the number of "
                "columns at each end that the object never shades."
            )
        if scan.counts or (self.counts and scan.origin == "measured"):
            if scan.flats is None and not self.air_columns:
                raise ProxedgeError(
                    "The scan holds counts but no flats. Save flats with it, or set air_columns "
                    "under [scanner] to the number of columns at each end that see only air."
                )
            scan = with_line_integrals(scan)
        elif self.counts is None and scan.origin == "measured":
            mistakes.refuse_counts(typical := self._typical(scan))
            mistakes.refuse_unlogged(typical)
        mistakes.refuse_transposed(self._typical(scan))
        return scan

    def _mended(self, scan: Scan) -> Scan:
        def after(key: str, value: Any, step: Callable[[np.ndarray], np.ndarray]) -> Scan:
            mapped = scan.data.map if key == "ring_width" else scan.data.map_frames
            data = mapped(lambda one: step(np.asarray(one, np.float32)))  # rings take all views
            return noted(scan, key, value, data=data)

        if air := self.air_columns:
            scan = after("air_columns", list(air), lambda y: less_air(y, *air))
        if width := self.ring_width:
            scan = after("ring_width", width, lambda y: without_stripes(y, width))
        if hardening := self.hardening:
            scan = after("hardening", hardening, lambda y: y + hardening * y * abs(y))
        return scan

    @property
    def _to_find(self) -> list[str]:
        return [key for key in self.findable if isinstance(getattr(self, key), str | Found)]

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

    def _turned(self) -> tuple[float, ...]:
        """The angles in the sense of the operators."""
        return self._angles()

    def _with_scan(self, scan: Scan) -> Self:
        if (kind := scan.scanner.get("kind", self.kind)) != self.kind:
            raise ProxedgeError(
                f"The protocol has kind = '{self.kind}', but the scan is from a {kind} scanner. "
                "Correct the protocol."
            )
        angles, shape = scan.scanner.get("angles_deg", self.angles_deg), self._raw_shape(scan)
        mistakes.check_shape(shape, angles, self.views, self.detectors)
        rows, views, detectors = shape
        # A scan's own angles take the place of `views` and `arc_deg`.
        dropped = [] if angles is None else ["views"]
        if scan.corrected and self.view_step:
            dropped += ["angles_deg", "view_step"]
        stated = {**scan.scanner, "rows": rows, "views": views, "detectors": detectors}
        stated = {key: value for key, value in stated.items() if key not in self._to_find}
        return self.replace(**dict.fromkeys(dropped)).filled_from(stated)

    def _raw_shape(self, scan: Scan) -> tuple[int, ...]:
        return scan.data.shape

    def _with_weighting(self, weighting: str) -> Self:
        return self.replace(weighting=weighting)

    def _geometry(self, image: ImageTable, *, measured: bool) -> CtGeometry:
        weighting = self.weighting or ("variance" if self.noise_std is None else "even")
        scanner = self._with_weighting(weighting)
        beam, angles = scanner._beam(image.pixel_mm, measured=measured), self._angles()
        # Attenuation is per length, so without any length it cannot be set beside water's.
        units = image.units or ("HU" if self.detector_mm or image.pixel_mm else "magnitude")
        pixel_mm = image.pixel_mm or beam.pitch_mm
        if image.size is None and self.detectors:
            in_view = 2 * beam.rays(np.array(self.detectors / 2))[1] * beam.pitch_mm / pixel_mm
            image = image.replace(size=min(round(float(in_view)), MAX_SIDE))
        grid = image.replace(pixel_mm=pixel_mm).grid(units)
        across = beam.cells_across(math.hypot(*grid.size) * pixel_mm)
        detectors = self.detectors or 2 * math.ceil(across / 2)
        # With no scan to find it from, the axis is in the middle.
        column = number_of(self.axis, (detectors - 1) / 2)
        filled = scanner.replace(
            angles_deg=angles,
            views=len(angles),
            arc_deg=None,
            endpoint=None,
            detectors=detectors,
            detector_mm=beam.detector_mm,
            axis=column if self.axis is None else self.axis,
            counts=None,
        )
        check_on_detector("axis", column, "column", detectors)
        if not self.volumetric:
            _check_size(len(angles), max(detectors, across))
        beam.check_span(detectors)
        is_limited = view_shares(np.radians(angles), 2 * np.pi).sum() < LIMITED_ARC
        is_sparse = weighting == "variance" and len(angles) < _SPARSE * max(grid.size)
        tuning = _TUNING if weighting == "even" or is_sparse else _WEIGHTED_TUNING
        stated = self.model_dump(include=set(_EXPOSURE), exclude_none=True)
        return CtGeometry(
            filled,
            grid,
            _for_limited_arc(tuning) if is_limited else tuning,
            beam,
            self._turned(),
            detectors,
            column,
            pixel_mm,
            gain=self.mu_water * HU.span / 1000 if units == "HU" else 1.0,
            exposure=Exposure(**stated) if stated else None,
            hardening=self.hardening,
            disc_mu=self.disc_mu,
            weighting=weighting,
        )


def _for_limited_arc(tuning: Tuning) -> Tuning:
    """What it misses is filled in slowly."""
    return replace(tuning, steps=300, tv_steps=300, momentum=0.95)


def check_on_detector(key: str, place: float, unit: str, count: int) -> None:
    if not 0 <= place <= count - 1:
        raise ProxedgeError(
            f"{key} = {place:g} is off the detector. Give a {unit}, from 0 to {count - 1}."
        )


def _check_size(views: int, across: float) -> None:
    if views * across > MAX_RAYS:
        raise ProxedgeError(
            f"{views} views across {across:.0f} detector cells is over the limit of {MAX_RAYS:,} "
            "rays a slice. Check pixel_mm and detector_mm, or bin the data."
        )
