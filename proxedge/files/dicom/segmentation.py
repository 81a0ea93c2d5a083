"""A DICOM segmentation (SEG): frames that each lie somewhere, and hold a segment or a label map."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import iter_pixels, pixel_array

from proxedge.errors import ProxedgeError
from proxedge.files.dicom.frames import frames_of
from proxedge.files.dicom.headers import Tags, read_header, reading_dicom


@dataclass(frozen=True)
class Segmentation:
    frames: Iterator[np.ndarray]
    """Each holds its segments' numbers, and 0 elsewhere. Several may share a plane."""
    planes: np.ndarray
    slice_mm: float | None
    frame_of_reference: str | None


def open_segmentation(path: Path) -> Segmentation | None:
    """`None` for any other DICOM image."""
    with reading_dicom(path):
        header = read_header(path)
        if header.get("Modality") == "RTSTRUCT":
            raise ProxedgeError(
                f"{path} is an RT structure set, which holds contours. Export them as a DICOM "
                "segmentation or as NIfTI."
            )
        if "SegmentationType" not in header:
            return None
        planes = [frame.plane for frame in frames_of(header, path)]
        slice_mm = Tags(header, 0).number("SpacingBetweenSlices")
    if any(plane is None for plane in planes):
        raise ProxedgeError(
            f"The segmentation {path} does not say where its frames lie. Export it with positions."
        )
    frame_of_reference = header.get("FrameOfReferenceUID")
    return Segmentation(_frames(path), np.array(planes), slice_mm, frame_of_reference)


def _frames(path: Path) -> Iterator[np.ndarray]:
    with reading_dicom(path):
        whole = read_header(path, to_end=True)
        if whole.Rows * whole.Columns % 8:  # a frame of bits may then start within a byte
            stored = iter(pixel_array(whole, raw=True).reshape(-1, whole.Rows, whole.Columns))
        else:
            stored = iter_pixels(whole, raw=True)
    for index in range(int(whole.get("NumberOfFrames") or 1)):
        with reading_dicom(path):
            numbers = _numbers(next(stored), whole, index)
        yield numbers


def _numbers(stored: np.ndarray, header: Dataset, index: int) -> np.ndarray:
    """A pixel belongs to a fractional segment that has at least half of it."""
    if header.SegmentationType == "LABELMAP":
        return np.where(stored == (header.get("PixelPaddingValue") or 0), 0, stored)
    groups = header.PerFrameFunctionalGroupsSequence[index]
    if "SegmentIdentificationSequence" not in groups:
        groups = header.SharedFunctionalGroupsSequence[0]
    number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    return np.uint16(number) * (stored >= (header.get("MaximumFractionalValue") or 1) / 2)
