"""Opening a DICOM volume: its slices, whose they are, and where they lie."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from proxedge.errors import ProxedgeError
from proxedge.files.dicom import carried, descriptions, text
from proxedge.files.dicom.acquisition import stated_acquisition
from proxedge.files.dicom.frames import Frame, shape_of
from proxedge.files.dicom.headers import Tags, read_header, reading_dicom
from proxedge.files.dicom.pixels import slices_of
from proxedge.files.dicom.series import Series, find_series, holds_projections
from proxedge.files.dicom.stacks import gaps
from proxedge.files.images.slices import Images, check_shape, finite
from proxedge.files.subjects import subject_of
from proxedge.runtime.stack import Stack

_DETECTOR_SPACINGS = ("ImagerPixelSpacing", "NominalScannedPixelSpacing", "ImagePlanePixelSpacing")


def volumes_in(path: Path) -> list[Series]:
    return find_series([path], any_class=True)


def open_headers(series: Series) -> Images[Stack]:
    if not (frames := series.frames) or holds_projections(series):
        raise ProxedgeError(f"{series} holds no DICOM image: it is a {series.role}. Leave it out.")
    first = min(frames, key=lambda frame: (frame.number, frame.index))
    with reading_dicom(first.file):
        header = read_header(first.file)
        shape = (len(frames), *shape_of(header, first.file)[1:])
        whose = patient_source(header, series)
        series_tags = {key: whose.pop(key) for key in ("series", "bytes")}
        place = {"size": list(shape[-2:]), **_geometry(frames, Tags(header, first.index))}
        source = whose | place | series_tags  # in the order in which a scan's digest has them
        acquisition = stated_acquisition(header, frames)
    if series.description.startswith(descriptions.SIMULATED):
        source["simulated"] = True
    check_shape(shape, series)
    patient, found = source["dicom"].get("PatientID"), gaps(frames)
    more = f", and in {len(found) - 3} more places" if len(found) > 3 else ""
    gap = f"Slices seem to be missing between {', '.join(found[:3])}{more}."
    return Images(
        finite(Stack(shape, lambda: _slices(frames)), series),
        first.units,
        subject_of(patient) if patient else "",
        np.full(len(frames), first.pixel_mm[0]) if first.pixel_mm else None,
        source=source,
        guessed=first.units == "magnitude" and source["dicom"].get("Modality") != "MR",
        notes={"gaps": gap} if found else {},
        acquisition=acquisition,
    )


def patient_source(header: Dataset, series: Series) -> dict[str, Any]:
    """What a result's source says of the patient, the study and the series."""
    first = min(series.frames, key=lambda frame: (frame.number, frame.index))
    return {
        **carried.of_series(Tags(header, first.index), [x.own_tags for x in series.frames]),
        "series": _references(header, series),
        "bytes": text.stored_bytes(first.file),
    }


def with_pixels_seen(images: Images[Stack], series: Series) -> Images[Stack]:
    """The headers have said it all."""
    return images


def _slices(frames: Sequence[Frame]) -> Iterator[np.ndarray]:
    for file, own in groupby(frames, lambda frame: frame.file):
        yield from slices_of(file, list(own))


def _geometry(frames: Sequence[Frame], tags: Tags) -> dict[str, Any]:
    """Each slice's plane or, where that is not known, the distances that are."""
    thickness = abs(tags.number("SliceThickness") or 0)
    known: dict[str, Any] = {"thickness": thickness} if thickness else {}
    if frames[0].plane is not None:
        return known | {"planes": np.array([frame.plane for frame in frames]).tolist()}
    step = abs(tags.number("SpacingBetweenSlices") or 0) or thickness or None
    stated = (tags.numbers(keyword, 2) for keyword in ("PixelSpacing", *_DETECTOR_SPACINGS))
    pixel = next((x[::-1].tolist() for x in stated if x is not None and x.min() > 0), [None] * 2)
    return known | {"spacing": [*pixel, step]}


def _references(header: Dataset, series: Series) -> dict[str, Any]:
    """What a derived series needs to name its source, and each slice its own."""
    multiframe = int(header.get("NumberOfFrames") or 1) > 1
    return {
        "uid": str(header.get("SeriesInstanceUID") or ""),
        "number": series.frames[0].series_number,
        "volume": series.number,
        "description": series.description,
        "class": str(header.get("SOPClassUID") or ""),
        "instances": [[x.instance, x.index + 1 if multiframe else None] for x in series.frames],
    }
