"""What a DICOM file says of each slice in it: where it lies, and which volume it belongs to."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.dicom import carried, mosaics
from proxedge.files.dicom.headers import Tags, has_lossy_syntax
from proxedge.files.images.slices import check_shape
from proxedge.files.native.npz import MAX_BYTES
from proxedge.runtime.units import Units

if TYPE_CHECKING:
    from pydicom import Dataset

PROJECTIONS = "raw CT scan"
FOCAL_ANGLE = 0x70311001
"""Only DICOM-CT-PD has this tag."""
_GE_COMPONENT, _SIEMENS_B, _PHILIPS_B, _GE_B = 0x0043102F, 0x0019100C, 0x20011003, 0x00431039
_ALWAYS_APART = (
    *("PatientID", "SeriesInstanceUID", "Rows", "Columns", "SamplesPerPixel"),
    *("EchoNumbers", "TemporalPositionIdentifier", "StackID", "ComplexImageComponent"),
)
_APART_AT_ONE_POSITION = (
    *("TemporalPositionIndex", "ImageType", "FrameType"),
    *("DiffusionBValue", _SIEMENS_B, _PHILIPS_B, _GE_B, _GE_COMPONENT, "InversionTime"),
    *("InversionTimes", "FlipAngle", "AcquisitionNumber", "FrameAcquisitionNumber", "TriggerTime"),
    *("NominalCardiacTriggerDelayTime", "NominalPercentageOfCardiacPhase", "FrameReferenceTime"),
    *("ConvolutionKernel", "KVP", "SliceThickness", "AcquisitionTime", "FrameAcquisitionDateTime"),
)
_NUCLEAR_AXES = ("EnergyWindow", "Detector", "Phase", "Rotation", "RRInterval", "TimeSlot")
_COMPONENTS = {"P": "P", "PHASE": "P", "R": "R", "REAL": "R", "I": "I", "IMAGINARY": "I"}
_LOCALIZER = re.compile(r"locali[sz]er|scout|survey|(?<![a-z])loc(?![a-z])", re.IGNORECASE)
_SECONDARY_CAPTURE = re.compile(r"1\.2\.840\.10008\.5\.1\.4\.1\.1\.7(\.\d)?")
_PAGES = {"SCREEN SAVE", "CT_SOM5 PROT", "DOSE_INFO", "DOSE INFO", "DOSE_REPORT", "DOSE REPORT"}
_STORED_AS_CAPTURES = ("NM", "PT", "US", "CR", "DX", "MG", "XA", "RF")


@dataclass(frozen=True)
class Frame:
    file: Path
    index: int
    """Of the file's frames, or of a mosaic's tiles."""
    number: int
    instance: str
    """Its file's UID."""
    series_number: int
    description: str
    facing: np.ndarray
    """The directions of a row and of a column, `[2, 3]`. Zero if they are not known."""
    corner: np.ndarray | None
    pixel_mm: tuple[float, float] | None
    """Between columns, and between rows."""
    units: Units
    role: str
    """`localizer`, `screen capture` or `PROJECTIONS`, or else empty."""
    kind: tuple[object, ...]
    """Frames of two kinds never share a volume."""
    marks: tuple[str, ...]
    """What may tell apart the frames at one position, the most telling first."""
    own_tags: dict[str, str]
    """Its flags and its exposure, which a derived series keeps."""

    @property
    def plane(self) -> np.ndarray | None:
        if self.corner is None or self.pixel_mm is None:
            return None
        return np.vstack([self.corner, self.facing * np.array(self.pixel_mm)[:, None]])


def shape_of(header: "Dataset", file: Path) -> tuple[int, ...]:
    """`[slices, ..., rows, columns]` of all that the file holds."""
    if "Columns" not in header:
        raise ProxedgeError(
            f"{file} holds no DICOM image: it is a report, a plan, or damaged. Leave it out, or "
            "export it again."
        )
    count, size = int(header.get("NumberOfFrames") or 1), (header.Rows, header.Columns)
    if tiles := mosaics.tile_count(header, file):
        count, size = tiles, mosaics.tile_size(header, tiles)
    check_shape((count, header.Rows, header.Columns), file)
    if file.stat().st_size > MAX_BYTES:
        raise ProxedgeError(
            f"{file} is over the limit of {MAX_BYTES // 2**30} GiB for one DICOM file. Export it "
            "with one file for each slice."
        )
    return (count, 3, *size) if _is_colour(header) else (count, *size)


def frames_of(header: "Dataset", file: Path) -> list[Frame]:
    count = shape_of(header, file)[0]
    if count == 1 and not mosaics.tile_count(header, file):
        return [_frame(header, file, 0)]
    if header.get("PerFrameFunctionalGroupsSequence"):
        if len(header.PerFrameFunctionalGroupsSequence) < count:
            raise ValueError("some frames are not described")
        return [_frame(header, file, index) for index in range(count)]
    first = _frame(header, file, 0)
    corners = _corners(header, first, count)
    axes = [np.ravel(header.get(f"{axis}Vector") or []) for axis in _NUCLEAR_AXES]
    axes = [axis for axis in axes if len(axis) == count]
    return [
        replace(
            first,
            index=index,
            corner=None if corners is None else corners[index],
            kind=(*first.kind, *(axis[index] for axis in axes)),
        )
        for index in range(count)
    ]


def _is_colour(header: "Dataset") -> bool:
    return header.SamplesPerPixel == 3 or header.PhotometricInterpretation == "PALETTE COLOR"


def _frame(header: "Dataset", file: Path, index: int) -> Frame:
    tags = Tags(header, index)
    facing = tags.numbers("ImageOrientationPatient", 6)
    facing = np.zeros((2, 3)) if facing is None else facing.reshape(2, 3)
    corner = tags.numbers("ImagePositionPatient", 3) if np.cross(*facing).any() else None
    spacing = tags.numbers("PixelSpacing", 2)
    pixel_mm = None if spacing is None or spacing.min() <= 0 else tuple(spacing[::-1].tolist())
    modality, types = tags.get("Modality"), tags.words("FrameType") or tags.words("ImageType")
    is_hu = modality == "CT" and tags.words("RescaleType") in ([], ["HU"])
    units: Units = "image" if _is_colour(header) else "HU" if is_hu else "magnitude"
    component = {_COMPONENTS[word] for word in types[2:] if word in _COMPONENTS}
    role = _role(tags, types)
    echo_ms = round(tags.number("EffectiveEchoTime") or tags.number("EchoTime") or 0, 3)
    kind = (*(str(tags.get(tag)) for tag in _ALWAYS_APART), *sorted(component), echo_ms)
    return Frame(
        file,
        index,
        int(tags.number("InstanceNumber") or 0),
        str(tags.get("SOPInstanceUID") or ""),
        int(tags.number("SeriesNumber") or 0),
        str(tags.get("SeriesDescription") or "").strip(),
        facing,
        corner,
        pixel_mm,
        units,
        role,
        (*kind, units, role, corner is None),
        (
            *(str(tags.get(tag)) for tag in _APART_AT_ONE_POSITION),
            *map(str, np.ravel(tags.get("DimensionIndexValues"))),
        ),
        carried.of_slice(tags, is_lossy=has_lossy_syntax(header)),
    )


def _role(tags: Tags, types: list[str]) -> str:
    """MRI marks a localizer only by its description."""
    modality, description = tags.get("Modality"), str(tags.get("SeriesDescription"))
    if tags.get(FOCAL_ANGLE) is not None:
        return PROJECTIONS
    if "LOCALIZER" in types or (modality == "MR" and _LOCALIZER.search(description)):
        return "localizer"
    is_capture = _SECONDARY_CAPTURE.fullmatch(str(tags.get("SOPClassUID")))
    is_image = modality in _STORED_AS_CAPTURES or tags.get("Manufacturer") == "proxedge"
    if (is_capture and not is_image) or _PAGES & set(types):
        return "screen capture"
    return ""


def _corners(header: "Dataset", first: Frame, count: int) -> np.ndarray | None:
    """Where frames lie that share one stated position, if the file says how they follow it."""
    if first.corner is None:
        return None
    tags, corner, normal = Tags(header, 0), first.corner, np.cross(*first.facing)
    for keyword in ("GridFrameOffsetVector", "SliceLocationVector"):
        if (offsets := tags.numbers(keyword, count)) is not None:
            return corner + (offsets - offsets[0])[:, None] * normal
    in_time = "FrameTime" in header or "FrameTimeVector" in header
    if in_time or first.plane is None or not (step := tags.number("SpacingBetweenSlices")):
        return None
    if mosaics.tile_count(header, first.file):
        corner = mosaics.first_corner(header, count, corner, first.plane[1:])
        normal, step = mosaics.direction(header, normal), abs(step)
    numbers = tags.numbers("SliceVector", count)
    return corner + step * (np.arange(count) if numbers is None else numbers - 1)[:, None] * normal
