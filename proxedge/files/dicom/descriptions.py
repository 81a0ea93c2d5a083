"""What a derived series says of itself, in a viewer's list of series and beside its images."""

from typing import Any

from proxedge.files.dicom import text
from proxedge.files.layers import LABEL, Layer
from proxedge.files.replacing import is_simulated

SIMULATED = "RESEARCH ONLY SIMULATED"
_TITLES = {"image": "image", "lower": "lower bound", "upper": "upper bound"}
_LONGEST, _LONGEST_COMMENT = 64, 10240


def title(layer: Layer) -> str:
    """The array, and what a calibration says of it."""
    name, verdict = _TITLES[layer.name], layer.record.get("calibration")
    if not verdict:
        return name if layer.name == "image" else f"{name}, uncalibrated"
    if not verdict["covered"]:
        return f"{name}, not covered"
    standing = "in doubt" if verdict["doubts"] else "calibrated"
    return f"{name}, {standing}{', by match' if 'matched' in verdict else ''}"


def series_description(layer: Layer) -> bytes:
    """Our own words, and then as much of the source's description as there is room for."""
    record, series = layer.record, layer.source.get("series", {})
    words = [SIMULATED if is_simulated(record, layer.source) else "RESEARCH ONLY"]
    words += ["CORRECTED"] if "edition" in record else []
    if layer.name == "image":
        words.append(record["protocol"]["method"]["name"])
    start = " ".join([*words, title(layer)]).encode()
    volume = f" #{series['volume']}".encode() if series.get("volume", 1) > 1 else b""
    own = "".join(" " if c < " " or c == "\\" else c for c in series.get("description", ""))
    room = _LONGEST - len(start) - len(": ") - len(volume)
    if theirs := text.shortened(layer.source, "SeriesDescription", own, room):
        return start + b": " + theirs + volume
    return (start + volume)[:_LONGEST]


def simulation(record: dict[str, Any]) -> str:
    inserted = ", with inserted lesions" if "lesions" in record.get("notes", {}) else ""
    return f"SIMULATED{inserted}: not a patient's scan"


def comments(layer: Layer) -> str:
    record, lines = layer.record, [f"{LABEL}."]
    if is_simulated(record, layer.source):
        lines.append(f"{simulation(record)}.")
    if edition := record.get("edition"):
        lines.append(f"Corrected, edition {edition}: it replaces earlier results of this series.")
    if verdict := record.get("calibration"):
        lines += [verdict["reason"], *verdict["doubts"]]
        lines += [verdict["statement"]] if verdict["covered"] else []
        lines.append(f"Certificate {verdict['id']}.")
    lines.append(f"Protocol fingerprint {record['fingerprint']}.")
    return text.in_ascii(" ".join(dict.fromkeys(lines)))[:_LONGEST_COMMENT]
