"""The parts of geometry files that makers have in common."""

import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.formats import suffix_of
from proxedge.files.images.radiographs import SUFFIXES
from proxedge.files.stored import MAX_NUMBERS, reading


def number(text: str | None, name: str, path: Path) -> float:
    """Some makers' programs write a decimal comma, as their computer's language has it."""
    try:
        value = float((text or "").replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ProxedgeError(f"{path} gives no number for {name}. Copy the file again.")
    return value


def even_angles(first: float, step: float, count: float, path: Path) -> tuple[float, ...]:
    if not 1 <= count <= MAX_NUMBERS:
        raise ProxedgeError(
            f"{path} lists {count:g} views, which no scan can have. Copy the file again."
        )
    return tuple((first + step * np.arange(int(count))).tolist())


def is_xml_of(path: Path, tag: str) -> bool:
    """No more than the file's start is read."""
    if path.suffix.lower() != ".xml":
        return False
    with reading(path, "XML"), path.open("rb") as stream:
        return f"<{tag}".encode() in stream.read(4096).replace(b"\0", b"")


def xml_root(path: Path) -> ElementTree.Element:
    with reading(path, "XML"):
        return ElementTree.parse(path).getroot()


def entry(folder: Path, name: str) -> Path | None:
    """In any letter case, as on the Windows that wrote it."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return next((x for x in entries if x.name.casefold() == name.casefold()), None)


def pictures_in(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [x for x in entries if suffix_of(x) in SUFFIXES and x.name[0] != "." and x.is_file()]


def helical(path: Path, key: str) -> ProxedgeError:
    return ProxedgeError(
        f"{path} describes a helical or stacked scan ({key:.40}), and only one circular orbit is "
        "read from such a file. Save a helix as npz with source_z_mm, for ct-helical."
    )
