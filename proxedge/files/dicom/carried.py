"""The tags that a derived series takes from its source."""

from collections.abc import Mapping, Sequence
from typing import Any

from proxedge.files.dicom.headers import Tags

_IDENTIFYING = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription"),
    *("AccessionNumber", "ReferringPhysicianName", "FrameOfReferenceUID"),
    *("SeriesDate", "SeriesTime", "AcquisitionDate", "AcquisitionTime", "AcquisitionNumber"),
    *("ContentDate", "ContentTime", "ContrastBolusAgent"),
)
_POSE = ("Modality", "Laterality", "PatientPosition", "GantryDetectorTilt", "PatientOrientation")
_FLAGS = {
    "LossyImageCompression": "01",
    "BurnedInAnnotation": "YES",
    "RecognizableVisualFeatures": "YES",
}
"""Each holds for a whole derived series if one slice raises it (PS3.3 C.7.6.1)."""
_COMPRESSION = ("LossyImageCompressionRatio", "LossyImageCompressionMethod")
_EXPOSURE = {
    "KVP": "KVP",
    "XRayTubeCurrent": "XRayTubeCurrentInmA",
    "ExposureTime": "ExposureTimeInms",
    "Exposure": "ExposureInmAs",
    "CTDIvol": "CTDIvol",
}
"""What may change from slice to slice, and its name in an enhanced file."""
CT_ONLY = (*_EXPOSURE, "ConvolutionKernel")
MR_ONLY = ("RepetitionTime", "EchoTime")
OF_THE_PIXELS = (*_POSE, *_FLAGS, *_COMPRESSION)
"""What is still true of a scan that was simulated from these images."""
ANONYMOUS = (*OF_THE_PIXELS, *CT_ONLY, *MR_ONLY)
CARRIED = (*_IDENTIFYING, *ANONYMOUS)


def of_slice(tags: Tags, *, is_lossy: bool) -> dict[str, str]:
    """Its flags and its exposure. `is_lossy` is what its transfer syntax shows."""
    values = {keyword: tags.get(keyword) for keyword in (*_FLAGS, *_COMPRESSION)}
    if is_lossy:
        values["LossyImageCompression"] = "01"
    for keyword, enhanced in _EXPOSURE.items():
        if (number := tags.number(keyword) or tags.number(enhanced)) is not None:
            values[keyword] = f"{number:.12g}" if keyword == enhanced else round(number)
    return _as_text(values)


def of_series(first: Tags, slices: Sequence[Mapping[str, str]]) -> dict[str, Any]:
    """A source's `dicom` and, for an exposure that changes along the series, its `by_slice`."""
    values = {keyword: first.get(keyword) for keyword in CARRIED if keyword not in _EXPOSURE}
    if agents := first.get("ContrastBolusAgentSequence"):
        values["ContrastBolusAgent"] = values["ContrastBolusAgent"] or agents[0].get("CodeMeaning")
    if moment := first.get("FrameAcquisitionDateTime") or first.get("AcquisitionDateTime"):
        values |= {"AcquisitionDate": str(moment)[:8], "AcquisitionTime": str(moment)[8:14]}
    for keyword, raised in _FLAGS.items():
        stated = {one.get(keyword, "").upper() for one in slices}
        values[keyword] = raised if raised in stated else min(stated)
    lossy = next((one for one in slices if one.get("LossyImageCompression") == "01"), {})
    values |= {keyword: lossy.get(keyword) for keyword in _COMPRESSION}
    exposure = {keyword: [one.get(keyword) for one in slices] for keyword in _EXPOSURE}
    changing = {keyword: each for keyword, each in exposure.items() if len(set(each)) > 1}
    values |= {keyword: each[0] for keyword, each in exposure.items() if keyword not in changing}
    return {"dicom": _as_text(values)} | ({"by_slice": changing} if changing else {})


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    texts = {keyword: as_text(value) for keyword, value in values.items() if value is not None}
    return {keyword: text for keyword, text in texts.items() if text}


def as_text(value: object) -> str:
    """In DICOM's notation, with a backslash between values."""
    is_several = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return "\\".join(map(str, value)) if is_several else str(value).strip()  # type: ignore[call-overload]
