"""Reading a DICOM series."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.multival import MultiValue
from pydicom.pixels import (
    apply_color_lut,
    apply_modality_lut,
    convert_color_space,
    get_decoder,
    iter_pixels,
)

from proxedge.errors import ProxedgeError
from proxedge.files import planes as geometry
from proxedge.files.dicom.series import one_file, read_header, reading_dicom
from proxedge.files.images.slices import Images, check_shape, finite
from proxedge.files.native.npz import MAX_BYTES
from proxedge.files.subjects import subject_of
from proxedge.files.volumes import Input
from proxedge.runtime.stack import Stack
from proxedge.runtime.units import Units

PADDING_HU = -1024
CARRIED = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription"),
    *("AccessionNumber", "ReferringPhysicianName", "Modality", "Laterality"),
    *("FrameOfReferenceUID", "PatientPosition", "GantryDetectorTilt", "PatientOrientation"),
    "LossyImageCompression",
)
"""The tags that a derived series takes from its source."""

_PIXEL_TAGS = (
    *("Rows", "Columns", "SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
)
_BY_DICOMSDL = (uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes)


@dataclass(frozen=True)
class _Frame:
    file: Path
    index: int
    number: int
    plane: np.ndarray | None
    pixel_mm: float | None
    rescale: tuple[float, float]
    units: Units


def open_images(item: Input) -> Images[Stack]:
    """Slices in order along their normal, rescaled, with padding as air and bright as high."""
    series = one_file(item) if isinstance(item, Path) else item
    frames: dict[object, _Frame] = {}
    for file in series.files:
        with reading_dicom(file):
            header = read_header(file)
            shape = _shape(header, file)
            for index in range(shape[0]):
                frame = _frame(header, file, index)
                # A second copy of a file is not a second slice.
                where = None if frame.plane is None else frame.plane.tobytes()
                instance = header.get("SOPInstanceUID") or file
                frames.setdefault((instance, frame.number, index, where), frame)
    ordered = sorted(frames.values(), key=lambda frame: (frame.number, frame.index))
    with reading_dicom(file):
        source: dict[str, Any] = {"dicom": _carried(header), "size": list(shape[-2:])}
        if thickness := _of_frame(header, 0, "PixelMeasuresSequence").get("SliceThickness"):
            source["thickness"] = abs(float(thickness))
    if all(frame.plane is not None for frame in ordered):
        planes = np.array([frame.plane for frame in ordered])
        order = np.argsort(planes[:, 0] @ geometry.normal(planes[0]), kind="stable")
        ordered, source["planes"] = [ordered[index] for index in order], planes[order].tolist()
    if len({frame.units for frame in ordered}) > 1:
        raise ProxedgeError(f"{series} mixes HU with other units. Export each kind on its own.")
    shape = (len(ordered), *shape[1:])
    check_shape(shape, series)
    sizes = [frame.pixel_mm for frame in ordered]
    patient = source["dicom"].get("PatientID")
    return Images(
        finite(Stack(shape, lambda: _slices(ordered)), series),
        ordered[0].units,
        subject_of(patient) if patient else "",
        np.array(sizes) if all(sizes) else None,
        source=source,
        guessed=ordered[0].units == "magnitude" and source["dicom"].get("Modality") != "MR",
    )


def _is_colour(header: Dataset) -> bool:
    return header.SamplesPerPixel == 3 or header.PhotometricInterpretation == "PALETTE COLOR"


def _shape(header: Dataset, file: Path) -> tuple[int, ...]:
    if "Columns" not in header:
        raise ProxedgeError(
            f"{file} holds no DICOM image: it is a report, a plan, or damaged. Leave it out, or "
            "export it again."
        )
    count = int(header.get("NumberOfFrames") or 1)
    shape = (count, *[3] * _is_colour(header), header.Rows, header.Columns)
    check_shape(shape, file)
    if file.stat().st_size > MAX_BYTES:
        raise ProxedgeError(
            f"{file} is over the limit of {MAX_BYTES // 2**30} GiB for one DICOM file. Export it "
            "with one file for each slice."
        )
    return shape


def _carried(header: Dataset) -> dict[str, str]:
    values = {keyword: header.get(keyword) for keyword in CARRIED}
    return {
        keyword: "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value).strip()
        for keyword, value in values.items()
        if value is not None and str(value).strip()
    }


def _of_frame(header: Dataset, index: int, group: str) -> Dataset:
    """Where a frame's tags of one functional group are. A classic image has them at the top."""
    own = header.get("PerFrameFunctionalGroupsSequence") or []
    for groups in (*own[index : index + 1], *header.get("SharedFunctionalGroupsSequence", [])):
        if groups.get(group):
            return groups.get(group)[0]
    return header


def _numbers(tags: Dataset, keyword: str, count: int) -> np.ndarray | None:
    values = np.array(tags.get(keyword) or [], float)
    return values if values.shape == (count,) and np.isfinite(values).all() else None


def _frame(header: Dataset, file: Path, index: int) -> _Frame:
    at = _of_frame(header, index, "PlanePositionSequence")
    position = _numbers(at, "ImagePositionPatient", 3)
    facing = _numbers(
        _of_frame(header, index, "PlaneOrientationSequence"), "ImageOrientationPatient", 6
    )
    spacing = _numbers(_of_frame(header, index, "PixelMeasuresSequence"), "PixelSpacing", 2)
    if spacing is not None and spacing.min() <= 0:
        spacing = None
    plane = None
    # One position for a whole multi-frame file does not say where its frames lie.
    placed = at is not header or int(header.get("NumberOfFrames") or 1) == 1
    if placed and position is not None and facing is not None and spacing is not None:
        steps = facing.reshape(2, 3) * spacing[::-1, None]
        plane = np.vstack([position, steps]) if np.cross(*steps).any() else None
    scale = _of_frame(header, index, "PixelValueTransformationSequence")
    is_hu = header.get("Modality") == "CT" and scale.get("RescaleType") in (None, "", "HU")
    return _Frame(
        file,
        index,
        int(header.get("InstanceNumber") or 0),
        plane,
        None if spacing is None else float(spacing[1]),
        (float(scale.get("RescaleSlope") or 1), float(scale.get("RescaleIntercept") or 0)),
        "image" if _is_colour(header) else "HU" if is_hu else "magnitude",
    )


def _slices(frames: list[_Frame]) -> Iterator[np.ndarray]:
    for file, group in groupby(frames, lambda frame: frame.file):
        wanted = list(group)
        with reading_dicom(file):
            header = pydicom.dcmread(file, defer_size="1 MB", force=True)
            stored = _stored(header, file, [frame.index for frame in wanted])
        for frame in wanted:
            with reading_dicom(file):
                values = _physical(next(stored), header, frame)
            yield values


def _stored(header: Dataset, file: Path, indices: list[int]) -> Iterator[np.ndarray]:
    if "TransferSyntaxUID" not in header.file_meta:
        explicit = not header.original_encoding[0]
        plain = uid.ExplicitVRLittleEndian if explicit else uid.ImplicitVRLittleEndian
        header.file_meta.TransferSyntaxUID = plain
    syntax = header.file_meta.TransferSyntaxUID
    try:
        if syntax in _BY_DICOMSDL or (syntax == uid.JPEGExtended12Bit and header.BitsStored > 8):
            return _by_dicomsdl(header, indices)
        if not get_decoder(syntax).is_available:
            raise NotImplementedError
    except (ImportError, NotImplementedError):
        raise ProxedgeError(
            f"{file} is compressed as '{syntax.name}', for which no decoder is installed. Export "
            "it uncompressed, or convert it with `gdcmconv --raw`."
        ) from None
    streams = len(indices) > 1 and header.preamble and not syntax.is_deflated
    return iter_pixels(file if streams else header, indices=indices)


def _by_dicomsdl(header: Dataset, indices: list[int]) -> Iterator[np.ndarray]:
    """pydicom's own plugins for these kinds of JPEG are under the GPL, or much larger.

    dicomsdl cannot tell frames apart without an offset table, so it gets a file of each one.
    """
    import dicomsdl

    count = int(header.get("NumberOfFrames") or 1)
    frames = list(generate_frames(header.PixelData, number_of_frames=count))
    one = Dataset({header[word].tag: header[word] for word in _PIXEL_TAGS if word in header})
    one.preamble, one.file_meta = bytes(128), header.file_meta

    def decoded(index: int) -> np.ndarray:
        if b"\xff\xd9" not in frames[index][-4:]:
            raise ValueError("a JPEG decoder would make up the missing end")
        one.add_new("PixelData", "OB", encapsulate([frames[index]]))
        one.save_as(buffer := io.BytesIO())
        stored = dicomsdl.open_memory(buffer.getvalue()).pixelData(storedvalue=True)
        if stored.ndim == 2:
            unused = 8 * stored.itemsize - header.BitsStored
            return stored << unused >> unused
        stored = np.moveaxis(stored, 0, -1) if stored.shape[-1] != 3 else stored
        if header.PhotometricInterpretation == "YBR_FULL":
            return convert_color_space(stored, "YBR_FULL", "RGB")
        return stored

    return map(decoded, indices)


def _physical(stored: np.ndarray, header: Dataset, frame: _Frame) -> np.ndarray:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, header)[..., :3]
        return np.moveaxis(colours, -1, 0) / np.iinfo(colours.dtype).max
    if header.SamplesPerPixel == 3:
        return np.moveaxis(stored, -1, 0) / (2**header.BitsStored - 1)
    slope, intercept = frame.rescale
    if header.get("ModalityLUTSequence"):
        values = apply_modality_lut(stored, header).astype(float)
    else:
        values = slope * stored + intercept
    if header.PhotometricInterpretation == "MONOCHROME1" and frame.units != "HU":
        ends = -1 if header.PixelRepresentation else 2**header.BitsStored - 1
        values = slope * ends + 2 * intercept - values
    padding = _padding(stored, header)
    corners = values[:: max(1, len(values) - 1), :: max(1, values.shape[1] - 1)]
    if frame.units == "HU" and corners.min() == corners.max() < PADDING_HU - 100:
        padding |= values == values[0, 0]  # padding that the header does not declare
    values[padding] = PADDING_HU if frame.units == "HU" else 0
    return values


def _padding(stored: np.ndarray, header: Dataset) -> np.ndarray:
    given = (header.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    ends = np.array([value for value in given if isinstance(value, int)])
    if not ends.size or stored.dtype.kind == "f":
        return np.zeros(stored.shape, bool)
    ends = ends.astype(stored.dtype)  # a negative value is often written as unsigned
    return (ends.min() <= stored) & (stored <= ends.max())
