"""What a DICOM object says of its place in its series. Names are hashes of a sender's values."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydicom.filereader import dcmread

from proxedge.files.dicom.headers import Tags

_SERIES = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID")
_INSTANCE = ("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient")  # anonymisers repeat UIDs
_COUNTS = (
    *("NumberOfSeriesRelatedInstances", "ImagesInSeries", "ImagesInAcquisition"),
    *("InConcatenationTotalNumber", "NumberOfSlices"),
)
_OTHERS = ("Manufacturer", "Modality", "ImageType", "SliceThickness", "SpacingBetweenSlices")


def hashed(*parts: object) -> str:
    return hashlib.sha256(repr([str(part) for part in parts]).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Instance:
    scan: str
    """The same for all of a series."""
    name: str
    """Of its file. Nothing that a sender supplies becomes a path."""
    number: int | None
    stated_count: int
    """How many images its series has at least, by its own tags. 0 if they do not say."""
    slice_mm: float
    """The spacing that it states, or else its thickness, or 0."""
    modality: str
    image_type: frozenset[str]
    is_ours: bool


def identify(file: Path | BinaryIO) -> Instance | None:
    """None if it is damaged, or belongs to no series."""
    wanted = [*_SERIES, *_INSTANCE, *_COUNTS, *_OTHERS]
    try:
        header = dcmread(file, stop_before_pixels=True, force=True, specific_tags=wanted)
        if not header.get("SeriesInstanceUID"):
            return None
        scan, name = (hashed(*map(header.get, keywords)) for keywords in (_SERIES, _INSTANCE))
        tags = Tags(header, 0)
        number = tags.number("InstanceNumber")
        return Instance(
            scan,
            f"{name}.dcm",
            None if number is None or abs(number) > 2**31 else int(number),
            int(max(tags.number(keyword) or 0 for keyword in _COUNTS)),
            abs(tags.number("SpacingBetweenSlices") or tags.number("SliceThickness") or 0),
            str(tags.get("Modality") or ""),
            frozenset(tags.words("ImageType")),
            header.get("Manufacturer") == "proxedge",
        )
    except Exception:  # pydicom's errors are of many kinds, and quote the file
        return None
