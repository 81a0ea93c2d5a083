"""Where a DICOM object is filed. Names are hashes, so nothing of a sender's becomes a path."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydicom.filereader import dcmread

_SERIES = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID")
_INSTANCE = ("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient")  # anonymisers repeat UIDs


def hashed(*parts: object) -> str:
    return hashlib.sha256(repr([str(part) for part in parts]).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Instance:
    scan: str
    """The same for all of a series."""
    name: str
    is_ours: bool


def identify(file: Path | BinaryIO) -> Instance | None:
    """None if it is damaged, or belongs to no series."""
    wanted = [*_SERIES, *_INSTANCE, "Manufacturer"]
    try:
        header = dcmread(file, stop_before_pixels=True, force=True, specific_tags=wanted)
        if not header.get("SeriesInstanceUID"):
            return None
        scan, name = (hashed(*map(header.get, keywords)) for keywords in (_SERIES, _INSTANCE))
        return Instance(scan, f"{name}.dcm", header.get("Manufacturer") == "proxedge")
    except Exception:  # pydicom's errors are of many kinds, and quote the file
        return None
