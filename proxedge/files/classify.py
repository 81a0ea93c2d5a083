"""What a file is, by its suffix and the names of its arrays. No values are read."""

from pathlib import Path
from typing import Literal, TypeAlias

from proxedge.files import arrays
from proxedge.files.dicom.series import holds_projections
from proxedge.files.formats import format_of, suffix_of
from proxedge.files.images.arrays import UNITS_OF_KEY
from proxedge.files.images.radiographs import Radiographs
from proxedge.files.raw import hdf5, scans, sinograms
from proxedge.files.raw.layouts import ScanInFile
from proxedge.files.volumes import Input

Kind: TypeAlias = Literal[
    "model", "checkpoint", "protocol", "calibration", "result", "scan", "images", "array", "unknown"
]
"""An `array` does not say whether it holds images or measurements, so a protocol decides."""

_BY_SUFFIX: dict[Kind, tuple[str, ...]] = {
    "model": (".onnx",),
    "checkpoint": (".pt", ".pth", ".ckpt", ".safetensors"),
    "protocol": (".toml",),
    "scan": hdf5.SUFFIXES,
}
_BY_NAME: dict[Kind, set[str]] = {
    "calibration": {"certificate"},
    "result": {"record", "lower", "upper", "samples"},
    "scan": {*sinograms.NAMES[:3], *sinograms.ANGLES[:1], "kspace", "measurements"},
    "images": {*UNITS_OF_KEY},
}


def kind_of(item: Input) -> Kind:
    if isinstance(item, ScanInFile) or holds_projections(item):
        return "scan"
    if not isinstance(item, Path):
        return "array" if isinstance(item, Radiographs) else "images"
    for kind, suffixes in _BY_SUFFIX.items():
        if suffix_of(item) in suffixes:
            return kind
    names = _names_in(item)
    for kind, signs in _BY_NAME.items():
        if names & signs:
            return kind
    return "array" if may_be_scan(item) else "images" if format_of(item) else "unknown"


def may_be_scan(item: Input) -> bool:
    """Whether its format can hold raw data. The file is not opened."""
    return isinstance(item, Path) and suffix_of(item) in scans.SUFFIXES


def holds_only_images(path: Path) -> bool:
    """With a mask or a truth beside it, an image is a scan of a scanner that degrades images."""
    signs = _BY_NAME["scan"] | {"mask", "truth", "record"}
    return format_of(path) is not None and not _names_in(path) & signs


def _names_in(path: Path) -> set[str]:
    return set(arrays.read_arrays(path)) if suffix_of(path) in arrays.SUFFIXES else set()
