"""How a derived series names its source, so that a viewer tells it from the others."""

from typing import Any

from pydicom import Dataset, uid

_LONGEST = 64


def series_number(source: dict[str, Any], layer: int) -> int:
    """The source's number, and then the layer's, which rises by 10 for each further volume.

    >>> series_number({"series": {"number": 7, "volume": 2}}, 9001), series_number({}, 9001)
    (79011, 9001)
    """
    series = source.get("series", {})
    return 10_000 * (series.get("number", 0) % 200_000) + layer + 10 * (series.get("volume", 1) - 1)


def related_series(source: dict[str, Any]) -> dict[str, Any]:
    study = source.get("dicom", {}).get("StudyInstanceUID", "")
    series = source.get("series", {}).get("uid", "")
    if not _are_valid(study, series):
        return {}
    item = Dataset()
    item.StudyInstanceUID, item.SeriesInstanceUID = study, series
    item.PurposeOfReferenceCodeSequence = []
    return {"RelatedSeriesSequence": [item]}


def source_images(source: dict[str, Any], slices: int) -> list[list[Dataset]]:
    """For each slice, the image that it was made from. Empty unless all are known."""
    series = source.get("series", {})
    instances = series.get("instances", [])
    if len(instances) != slices or not _are_valid(series["class"], *(x for x, _ in instances)):
        return []
    sequences = []
    for instance, frame in instances:
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = series["class"], instance
        if frame is not None:
            item.ReferencedFrameNumber = frame
        sequences.append([item])
    return sequences


def _are_valid(*texts: str) -> bool:
    return all(len(text) <= _LONGEST and uid.RE_VALID_UID.fullmatch(text) for text in texts)
