"""The formats of images. A new one is a module and a row of `FORMATS`.

A reader has `open_headers(volume)`, which decodes no pixel, `with_pixels_seen(images, volume)` for
what only pixels can tell, and `volumes_in(path)` if a file can hold several. A writer has
`write(layer, files)` and `read_record(path)`, and `check(shape, record, source)` if there are
results that it cannot hold. Each is imported when it is first needed, since their libraries are
slow to load.
"""

import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    """Outputs get the first."""
    reader: str
    writer: str | None = None
    folder_ending: str | None = None
    """Where a file holds one slice, what follows a result's name in that of its folder."""


DICOM = Format("dicom", (".dcm", ".dicom", ".ima"), "dicom.reading", "dicom.derived", "")
JPEG = Format("jpeg", (".jpg", ".jpeg"), "images.png")
FORMATS = (
    Format("npz", (".npz",), "images.arrays", "native.results"),
    Format("arrays", (".npy", ".mat"), "images.arrays"),
    DICOM,
    Format("nifti", (".nii.gz", ".nii"), "images.nifti", "images.nifti"),
    Format("tiff", (".tif", ".tiff"), "images.tiff", "images.tiff"),
    Format("png", (".png",), "images.png", "images.png", "_png"),
    JPEG,
)
WRITTEN = {each.name: each for each in FORMATS if each.writer}
SUFFIXES = tuple(suffix for each in FORMATS if each != DICOM for suffix in each.suffixes)
"""Of all formats but DICOM, which needs none."""


def load(module: str | None) -> ModuleType:
    return importlib.import_module(f"proxedge.files.{module}")


def suffix_of(path: Path) -> str:
    """In lower case, and with `.gz` what stands before it."""
    return "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :]).lower()


def format_of(path: Path) -> Format | None:
    """By its suffix or, as scanners and archives often give DICOM none, by its first bytes."""
    for each in FORMATS:
        if suffix_of(path) in each.suffixes:
            return each
    try:
        with path.open("rb") as stream:
            return DICOM if stream.read(132)[128:] == b"DICM" else None
    except OSError:
        return None
