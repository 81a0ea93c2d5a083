"""What a series' tags state of how it was acquired. None of it identifies a patient."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydicom import Dataset

from proxedge.files.dicom.frames import Frame
from proxedge.files.dicom.headers import Tags, read_header

_SETTINGS = {
    "maker": "Manufacturer",
    "model": "ManufacturerModelName",
    "kernel": "ConvolutionKernel",
    "image_type": "ImageType",
    "body_part": "BodyPartExamined",
    "sequence": "ScanningSequence",
}
_NUMBERS = {"kv": "KVP", "thickness_mm": "SliceThickness", "field_t": "MagneticFieldStrength"}
_SAMPLED_SLICES = 9  # the tube current varies along the body


def stated_acquisition(header: Dataset, frames: Sequence[Frame]) -> dict[str, Any]:
    """`header` is that of any of the series' files."""
    tags = Tags(header, 0)
    stated: dict[str, Any] = {}
    for name, keyword in _SETTINGS.items():
        text = "\\".join(" ".join(word.split()) for word in tags.words(keyword))
        stated[name] = "".join(filter(str.isprintable, text))[:64]
    for name, keyword in _NUMBERS.items():
        stated[name] = (number := tags.number(keyword)) and f"{round(abs(number), 2):g}"
    places = np.unique(np.linspace(0, len(frames) - 1, _SAMPLED_SLICES).round().astype(int))
    sampled = [Tags(read_header(frames[at].file), frames[at].index) for at in places]
    stated["exposure_mas"] = _mean([_exposure_mas(each) for each in sampled])
    stated["ctdi_vol_mgy"] = _mean([each.number("CTDIvol") for each in sampled])
    return {name: value for name, value in stated.items() if value}


def _exposure_mas(tags: Tags) -> float | None:
    """GE's `Exposure` is a coarse whole number for each row, so current and time come first."""
    current = tags.number("XRayTubeCurrent") or tags.number("XRayTubeCurrentInmA")
    milliseconds = tags.number("ExposureTime") or tags.number("ExposureTimeInms")
    if current and milliseconds:
        return current * milliseconds / 1000
    return tags.number("Exposure") or tags.number("ExposureInmAs") or current


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value and value > 0]
    return round(float(np.mean(known)), 3) if known else None
