"""Writing a result as a derived DICOM series."""

import hashlib
import json
import math
import uuid
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import validate_value

from proxedge.errors import ProxedgeError
from proxedge.files import planes as geometry
from proxedge.files.dicom import carried, descriptions, references, text
from proxedge.files.dicom.headers import read_header, reading_dicom
from proxedge.files.layers import Layer, knows_pixel, planes_of
from proxedge.files.replacing import is_simulated
from proxedge.files.subjects import VARIABLE

_PRIVATE = (0x0071, "proxedge")  # its element 01 holds the record
_NUMBERS = {"image": 9001, "lower": 9002, "upper": 9003}
_CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage}
_EMPTY_IF_UNKNOWN = (
    *("PatientName", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"),
    *("AccessionNumber", "ReferringPhysicianName", "Laterality"),
)
_ACQUISITION: dict[str, dict[str, Any]] = {
    "CT": {"KVP": None, "AcquisitionNumber": None},
    "MR": {"ScanningSequence": "RM", "SequenceVariant": "NONE"}
    | dict.fromkeys(["ScanOptions", "MRAcquisitionType", "EchoTrainLength"])
    | dict.fromkeys(["RepetitionTime", "EchoTime"]),
}
_CHOICES = {
    "PatientSex": ("M", "F", "O"),
    "Laterality": ("L", "R"),
    "LossyImageCompression": ("00", "01"),
    **dict.fromkeys(["BurnedInAnnotation", "RecognizableVisualFeatures"], ("YES", "NO")),
}


def decimal(value: float) -> str:
    """As many digits as fit in the 16 characters of a decimal string.

    >>> decimal(-100 / 3), decimal(1 / 32767)
    ('-33.333333333333', '3.0518509476e-05')
    """
    forms = (f"{value + 0.0:.{digits}g}" for digits in range(15, 0, -1))
    return next(form for form in forms if len(form) <= 16)


def rescale_for(low: float, high: float, whole: bool) -> tuple[float, float]:
    """The slope and intercept that fit a range into int16, and leave whole numbers exact."""
    if whole and high - low <= 65535:
        return 1.0, 0.0 if low >= -32768 and high <= 32767 else low + 32768
    reach = max(high - low, max(-low, high) / 256, 1e-30)
    slope = 2.0 ** math.ceil(math.log2(reach / 65530))
    centre = 0.0 if max(-low, high) <= 32765 * slope else slope * round((low + high) / 2 / slope)
    return float(decimal(slope)), float(decimal(centre))


def _uid(*parts: object) -> str:
    """From the content, not from chance, so that a resumed run writes the same files."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(['proxedge', *parts])).int}"


def check(shape: tuple[int, ...], record: dict[str, Any], source: dict[str, Any]) -> None:
    if "sealed" in source and not is_simulated(record, source):
        raise ProxedgeError(
            "DICOM needs the patient and the study, and this machine lacks the key that they were "
            "sealed with, or the file was changed. Run this at the site that read the scan, set "
            f"{VARIABLE} to that site's key, or use --format nifti or npz."
        )
    plane = planes_of(shape, record, source)[0]
    if abs(plane[1] @ plane[2]) > 1e-3 * geometry.spacing(plane).prod():
        raise ProxedgeError(
            "The source's rows and columns are not at right angles, so DICOM cannot say where they "
            "lie. Use --format nifti or npz."
        )


def write(layer: Layer, files: Sequence[Path]) -> None:
    if is_simulated(layer.record, layer.source):
        layer = replace(layer, source=_without_patient(layer.source))
    digest, whole = hashlib.sha256(), True
    for one in layer.values:
        digest.update(one.tobytes())
        whole = whole and bool((one == np.rint(one)).all())
    low, high = layer.span
    whole = whole and low.is_integer() and high.is_integer()
    slope, intercept = rescale_for(low, high, whole)
    colour = len(layer.values.shape) == 4
    if colour:
        low, high = (0, 1) if "bits" in layer.source else layer.span
        slope, intercept = (high - low or 1) / 255, low
    planes = planes_of(layer.values.shape, layer.record, layer.source)
    # A source's identifiers are copied even where they break a rule, or it would not be found.
    with config.disable_value_validation(), warnings.catch_warnings(action="ignore"):
        image = _series(layer, planes, colour)
        image.SeriesInstanceUID = _uid(layer.record["run"], layer.name, digest.hexdigest())
        if not colour:
            _set_scale(image, layer, slope, intercept)
        sources = references.source_images(layer.source, len(layer.values))
        for index, (one, path) in enumerate(zip(layer.values, files, strict=True)):
            steps = layer.rounded((one.astype(float) - intercept) / slope)
            if colour:
                stored = np.moveaxis(steps.clip(0, 255), 0, -1).astype(np.uint8, order="C")
            else:
                stored = steps.astype("<i2")
            kind = "RGB" if colour else "MONOCHROME2"
            image.set_pixel_data(stored, kind, 8 * stored.itemsize, generate_instance_uid=False)
            image.InstanceNumber = index + 1
            image.SOPInstanceUID = _uid(image.SeriesInstanceUID, index)
            if "FrameOfReferenceUID" in image:
                _place(image, planes[index])
            if image.SOPClassUID == uid.CTImageStorage:
                _set_exposure(image, layer.source, index)
            if sources:
                image.SourceImageSequence = sources[index]
            block = image.private_block(*_PRIVATE, create=True)
            block.add_new(0x01, "UT", json.dumps(layer.embedded(index)))
            image.save_as(path, enforce_file_format=True)


def _without_patient(source: dict[str, Any]) -> dict[str, Any]:
    """What was simulated lies where its images did, but is of no patient, study or exposure."""
    kept = {key: x for key, x in source.items() if key not in ("dicom", "by_slice")}
    series = {
        key: x
        for key, x in source.get("series", {}).items()
        if key in ("number", "volume", "description")
    }
    tags = {key: x for key, x in source.get("dicom", {}).items() if key in carried.OF_THE_PIXELS}
    return kept | {"series": series} | ({"dicom": tags} if "dicom" in source else {})


def _modality(layer: Layer) -> str:
    scanner = layer.record["protocol"]["scanner"]["kind"]
    if layer.record["units"] == "HU" or scanner.startswith("ct-"):
        return "CT"
    if scanner.startswith("mri-"):
        return "MR"
    usual = "MR" if layer.record["units"] == "magnitude" else "OT"
    return layer.source.get("dicom", {}).get("Modality", usual)


def _series(layer: Layer, planes: np.ndarray, colour: bool) -> Dataset:
    """The tags that all slices share."""
    record, modality = layer.record, "OT" if colour else _modality(layer)
    placed, method = "planes" in layer.source, record["protocol"]["method"]["name"]
    # CT and MR images must have a position, and one that is made up stays out of a real study.
    kind = modality if placed or "dicom" not in layer.source else "capture"
    tags: dict[str, Any] = {
        "SOPClassUID": _CLASSES.get(kind, uid.SecondaryCaptureImageStorage),
        **dict.fromkeys(_EMPTY_IF_UNKNOWN),
        **_patient(layer),
        "Modality": modality,
        "SeriesNumber": references.series_number(layer.source, _NUMBERS[layer.name]),
        "SeriesDescription": descriptions.series_description(layer),
        "ProtocolName": f"proxedge {method} {record['fingerprint'][:8]}",
        **references.related_series(layer.source),
        "ImageType": ["DERIVED", "SECONDARY", {"CT": "AXIAL"}.get(modality, "OTHER")],
        "ImageComments": descriptions.comments(layer),
        "DerivationDescription": f"{method} reconstruction: {descriptions.title(layer)}",
        "Manufacturer": "proxedge",
        "SoftwareVersions": record["version"],
    }
    tags = _ACQUISITION.get(kind, {"ConversionType": "WSD"}) | tags
    if declared := text.character_set(layer.source):
        tags["SpecificCharacterSet"] = declared
    foreign = (carried.CT_ONLY if kind != "CT" else ()) + (carried.MR_ONLY if kind != "MR" else ())
    tags = {key: x for key, x in tags.items() if key not in foreign}
    if modality != "CT" or not placed:
        tags.pop("GantryDetectorTilt", None)
    if placed or kind in _CLASSES:
        if not placed or "FrameOfReferenceUID" not in tags:
            tags["FrameOfReferenceUID"] = _uid("frame", record["scan"])
        thickness = layer.source.get("thickness")
        tags |= {
            "SliceThickness": thickness and decimal(thickness),
            "PositionReferenceIndicator": "",
        }
        tags.pop("PatientOrientation", None)
    else:
        tags.pop("FrameOfReferenceUID", None)
        if knows_pixel(record, layer.source):
            tags["PixelSpacing"] = [decimal(step) for step in geometry.spacing(planes[0])[::-1]]
    if kind in _CLASSES:
        tags.setdefault("PatientPosition", None)
    else:
        tags.setdefault("PatientOrientation", None)
    image = Dataset()
    for keyword, value in tags.items():
        setattr(image, keyword, value)
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return image


def _patient(layer: Layer) -> dict[str, Any]:
    """The source's patient and study, or else ones that no archive can take for a real patient."""
    scan, source = layer.record["scan"], layer.source
    tags: dict[str, Any] = {"StudyInstanceUID": _uid("study", scan), "StudyID": None}
    for keyword, value in source.get("dicom", {}).items():
        if _is_valid(keyword, value):
            tags[keyword] = _copied(source, keyword, value)
    if is_simulated(layer.record, source):
        tags["StudyDescription"] = descriptions.simulation(layer.record)
    elif "dicom" in source:
        return {"PatientID": None, **tags}
    name = f"RESEARCH-{layer.subject or scan[:12]}"
    name = "".join(c if c.isprintable() and c not in "\\^=" else "_" for c in name)
    name = name.encode()[:63].decode(errors="ignore")
    return tags | {"PatientID": name, "PatientName": f"{name}^", "StudyID": scan[:8]}


def _copied(source: dict[str, Any], keyword: str, value: str) -> str | bytes | float:
    if keyword in text.TEXTS:
        return text.copied(source, keyword, value)
    return float(value) if dictionary_VR(keyword) == "FD" else value


def _is_valid(keyword: str, value: str) -> bool:
    """Anonymisers leave words such as REMOVED where a date or a code belongs."""
    if (vr := dictionary_VR(keyword)) not in ("CS", "DA", "DS", "IS", "TM"):
        return True
    try:
        for part in value.split("\\"):
            validate_value(vr, part, config.RAISE)
    except ValueError:
        return False
    return value in _CHOICES.get(keyword, [value])


def _set_exposure(image: Dataset, source: dict[str, Any], index: int) -> None:
    for keyword, values in source.get("by_slice", {}).items():
        setattr(image, keyword, values[index] and _copied(source, keyword, values[index]))


def _set_scale(image: Dataset, layer: Layer, slope: float, intercept: float) -> None:
    is_hu, (low, high) = layer.record["units"] == "HU", layer.span
    image.RescaleSlope, image.RescaleIntercept = decimal(slope), decimal(intercept)
    image.RescaleType = "HU" if is_hu else "US"
    centre, width = (40, 400) if is_hu else ((low + high) / 2, high - low or 1)
    image.WindowCenter, image.WindowWidth = decimal(centre), decimal(width)
    if width < 256:
        image.VOILUTFunction = "LINEAR_EXACT"  # the default takes values for whole numbers


def _place(image: Dataset, plane: np.ndarray) -> None:
    steps = geometry.spacing(plane)
    image.ImagePositionPatient = [decimal(x) for x in plane[0]]
    image.ImageOrientationPatient = [decimal(x) for x in (plane[1:] / steps[:, None]).ravel()]
    image.PixelSpacing = [decimal(step) for step in steps[::-1]]


def read_record(path: Path) -> dict[str, Any] | None:
    with reading_dicom(path):
        return json.loads(read_header(path).private_block(*_PRIVATE)[0x01].value)
