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
ALIKE = 1.01
"""Pixels whose sides are within this ratio count as equal."""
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

    def finest_mm(self, fov_mm: tuple[float, float]) -> float:
        """The shorter side of a pixel, with `fov_mm` for a field of view that is left out."""
        sides = zip(self.matrix, self.fov_mm, fov_mm, strict=True)
        return min(((mm or usual) / n for n, mm, usual in sides if n), default=math.inf)


@dataclass(frozen=True)
class Steps:
    """The numbers of the lowest and highest line or partition, and of that through the centre."""

    first: int
    last: int
    centre: int


@dataclass(frozen=True)
class Encoding:
    encoded: Space
    wanted: Space
    """The image's, which the standard calls `reconSpace`."""
    depth: int
    depth_mm: float
    """The number of partitions, and the field of view that they encode."""
    slices: int
    thickness_mm: float
    """The image's slices, and their whole thickness."""
    lines: Steps
    partitions: Steps
    trajectory: str
    separate_calibration: bool
    is_siemens: bool

    @property
    def wanted_depth(self) -> int:
        """How many of the image's slices would fill the encoded depth."""
        return round(self.slices * (self.depth_mm / self.thickness_mm if self.depth_mm else 1))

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

    @property
    def encodings(self) -> int:
        return len(self.root.findall("{*}encoding"))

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
                "Separate the slices first, and save them as 'kspace'."
            )
        depth_mm = self._number(one, "encodedSpace/fieldOfView_mm/z")
        mode = _text(one, "parallelImaging/calibrationMode").lower()
        vendor = _text(self.root, "acquisitionSystemInformation/systemVendor").lower()
        return Encoding(
            encoded=self._space(one, "encodedSpace"),
            wanted=self._space(one, "reconSpace"),
            depth=self._count(one, "encodedSpace/matrixSize/z"),
            depth_mm=depth_mm,
            slices=self._count(one, "reconSpace/matrixSize/z"),
            thickness_mm=self._number(one, "reconSpace/fieldOfView_mm/z") or depth_mm,
            lines=self._steps(one, "kspace_encoding_step_1"),
            partitions=self._steps(one, "kspace_encoding_step_2"),
            trajectory=trajectory,
            separate_calibration=mode in ("separate", "external"),
            is_siemens=vendor.startswith("siemens"),
        )

    def _steps(self, encoding: ElementTree.Element, name: str) -> Steps:
        ends = ("minimum", "maximum", "center")
        return Steps(*(self._count(encoding, f"encodingLimits/{name}/{end}") for end in ends))

    def _count(self, element: ElementTree.Element, where: str) -> int:
        """Philips's converter works some out from lengths, and writes 35.9996 for 36."""
        return round(self._number(element, where))

    def _space(self, encoding: ElementTree.Element, name: str) -> Space:
        x, y = (self._count(encoding, f"{name}/matrixSize/{axis}") for axis in "xy")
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
            raise ProxedgeError(
                f"The header of {self.path} has {where} = {text:.20}, which is not a number from 0 "
                "to 10 million. Correct it."
            )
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
