"""The XML header of ISMRMRD and fastMRI files: how k-space was encoded, and whose it is.

Simulators and converters leave much of it out, or at 0. Such values are 0 here.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from proxedge.errors import ProxedgeError
from proxedge.files.raw.hdf5 import Node

MAX_SAMPLES = 8192
_TAGS = {
    "subjectInformation": {
        "patientName": "PatientName",
        "patientID": "PatientID",
        "patientBirthdate": "PatientBirthDate",
        "patientGender": "PatientSex",
    },
    "studyInformation": {
        "studyInstanceUID": "StudyInstanceUID",
        "studyID": "StudyID",
        "studyDate": "StudyDate",
        "studyTime": "StudyTime",
        "studyDescription": "StudyDescription",
        "accessionNumber": "AccessionNumber",
        "referringPhysicianName": "ReferringPhysicianName",
    },
    "measurementInformation": {
        "seriesDate": "SeriesDate",
        "seriesTime": "SeriesTime",
        "patientPosition": "PatientPosition",
        "frameOfReferenceUID": "FrameOfReferenceUID",
    },
}


@dataclass(frozen=True)
class Space:
    """Pairs are (readout, phase)."""

    matrix: tuple[int, int]
    fov_mm: tuple[float, float]


@dataclass(frozen=True)
class Encoding:
    encoded: Space
    wanted: Space
    """The image's, which the standard calls `reconSpace`."""
    partitions: int
    thickness_mm: float
    lines: tuple[int, int, int] | None
    """The lowest line's number, the highest's, and that of the one through the centre."""
    trajectory: str
    separate_calibration: bool
    depth_mm: float
    """The field of view that the partitions encode."""
    centre_partition: int | None

    @property
    def is_cartesian(self) -> bool:
        return self.trajectory in ("", "cartesian")


@dataclass(frozen=True)
class Header:
    path: Path
    root: ElementTree.Element

    @classmethod
    def of(cls, node: Node) -> "Header":
        try:
            return cls(node.path, ElementTree.fromstring(node.text()))
        except ElementTree.ParseError as error:
            raise ProxedgeError(f"{node} is not XML ({error}). Convert the scan again.") from error

    def tags(self) -> dict[str, str]:
        """The patient and the study, by DICOM's keywords and in its notation."""
        found = {
            keyword: _in_dicom(keyword, _text(self.root, f"{section}/{name}"))
            for section, keywords in _TAGS.items()
            for name, keyword in keywords.items()
        }
        return {keyword: text for keyword, text in found.items() if text}

    def spaces(self) -> list[Space]:
        return [self._space(one, "encodedSpace") for one in self.root.findall("{*}encoding")]

    def encoding(self, number: int = 0) -> Encoding:
        every = self.root.findall("{*}encoding") or [ElementTree.Element("encoding")]
        if number >= len(every):
            raise ProxedgeError(
                f"The readouts of {self.path} refer to encoding {number}, which its header lacks. "
                "Convert the scan again."
            )
        one = every[number]
        if (trajectory := _text(one, "trajectory").lower()) == "epi":
            raise echo_planar(self.path)
        if self._number(one, "parallelImaging/multiband/multiband_factor") > 1:
            raise ProxedgeError(
                f"{self.path} is a multiband scan, in which a readout holds several slices. "
                "Separate them first, and save them as 'kspace'."
            )
        low, high, centre = (
            int(self._number(one, f"encodingLimits/kspace_encoding_step_1/{name}"))
            for name in ("minimum", "maximum", "center")
        )
        depth_mm = self._number(one, "encodedSpace/fieldOfView_mm/z")
        return Encoding(
            self._space(one, "encodedSpace"),
            self._space(one, "reconSpace"),
            int(self._number(one, "encodedSpace/matrixSize/z")),
            self._number(one, "reconSpace/fieldOfView_mm/z") or depth_mm,
            (low, high, centre) if high else None,
            trajectory,
            _text(one, "parallelImaging/calibrationMode").lower() in ("separate", "external"),
            depth_mm,
            int(self._number(one, "encodingLimits/kspace_encoding_step_2/center")) or None,
        )

    def _space(self, encoding: ElementTree.Element, name: str) -> Space:
        x, y = (int(self._number(encoding, f"{name}/matrixSize/{axis}")) for axis in "xy")
        if max(x, y) > MAX_SAMPLES:
            raise ProxedgeError(
                f"{self.path} has a matrix of {x} × {y}, and a side may have 1 to {MAX_SAMPLES} "
                "samples. Check its header."
            )
        width, height = (self._number(encoding, f"{name}/fieldOfView_mm/{axis}") for axis in "xy")
        return Space((x, y), (width, height))

    def _number(self, element: ElementTree.Element, where: str) -> float:
        text = _text(element, where)
        try:
            number = float(text or 0)
        except ValueError:
            number = math.nan
        if not 0 <= number < 1e7:
            raise ProxedgeError(f"The header of {self.path} has {where} = {text:.20}. Correct it.")
        return number


def echo_planar(path: Path) -> ProxedgeError:
    return ProxedgeError(
        f"{path} is an EPI scan, whose lines run both ways and need a phase correction. Correct "
        "and grid it first, and save it as 'kspace' with a 'mask'."
    )


def _text(element: ElementTree.Element, where: str) -> str:
    return element.findtext("/".join(f"{{*}}{tag}" for tag in where.split("/")), "").strip()


def _in_dicom(keyword: str, text: str) -> str:
    """XML writes 2024-02-06 and 16:00:52, either of which may have a time zone."""
    if keyword.endswith("Date"):
        return text.replace("-", "")[:8]
    if keyword.endswith("Time"):
        return re.split("[Z+-]", text)[0].replace(":", "")[:13]
    return text
