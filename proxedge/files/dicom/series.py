"""Sorting a folder's DICOM files into volumes, and naming them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from proxedge.errors import ProxedgeError
from proxedge.files.dicom.frames import FOCAL_ANGLE, PROJECTIONS, Frame, frames_of
from proxedge.files.dicom.headers import read_header, reading_dicom
from proxedge.files.dicom.stacks import gaps, grouped, repeats, stacks_of
from proxedge.files.formats import DICOM, format_of
from proxedge.files.volumes import Volume, parts_of

if TYPE_CHECKING:
    from pydicom import Dataset

NO_IMAGE = "report, plan or index"


@dataclass(frozen=True)
class Series(Volume):
    """A DICOM series, or one of the volumes in it."""

    frames: tuple[Frame, ...] = field(default=(), compare=False, repr=False)
    """Its slices, in order. There are none in a file that is damaged or no image."""
    role: str = ""
    """What it is if it is no volume: `localizer`, `screen capture`, `PROJECTIONS` or `NO_IMAGE`."""

    @property
    def description(self) -> str:
        return self.frames[0].description if self.frames else ""


def holds_projections(item: object) -> TypeGuard[Series]:
    return isinstance(item, Series) and item.role == PROJECTIONS


def find_series(files: Iterable[Path], *, any_class: bool = False) -> list[Series]:
    """The volumes among one folder's files, from their headers. Stray files are left out.

    A multi-frame file shares no volume with another. A file that cannot be read spoils the series
    that it seems to be part of, or else is a volume by itself, with that fault.
    """
    formats = {file: format_of(file) for file in files}
    patterns = {name_pattern(file) for file, format in formats.items() if format == DICOM}
    sets: dict[object, list[Frame]] = {}
    unread: dict[Path, str] = {}
    others, empty = [], []
    for file, format in formats.items():
        if format == DICOM or (format is None and name_pattern(file) in patterns):
            try:
                with reading_dicom(file):
                    header = read_header(file)
                    if not any_class and _is_no_image(header):
                        others.append(replace(_one_file(file), role=NO_IMAGE))
                        continue
                    frames = frames_of(header, file)
                    apart = header.get("ConcatenationUID") or (file if len(frames) > 1 else None)
                    sets.setdefault(apart, []).extend(frames)
            except ProxedgeError as error:
                unread[file] = str(error)
        elif format is None and not file.stat().st_size:
            empty.append(file)
    stacks = (stack for frames in sets.values() for stack in stacks_of(_without_copies(frames)))
    return [*_with_losses(list(_named(list(stacks))), unread, empty), *others]


def _one_file(path: Path) -> Series:
    """A file that is named after its UID has no suffix to drop."""
    stem = path.stem if path.suffix.lower() in DICOM.suffixes else path.name
    return Series((path,), stem, str(path))


def _is_no_image(header: "Dataset") -> bool:
    kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
    if not kind or FOCAL_ANGLE in header:
        return False
    if kind.is_private or kind.name == kind:
        return "Columns" not in header and "SeriesInstanceUID" in header
    return "Image Storage" not in kind.name and kind.name != "Parametric Map Storage"


def _without_copies(frames: list[Frame]) -> Iterator[Frame]:
    """Anonymisers can give all files one UID, so a copy must have the same pixel bytes too."""

    def identity(frame: Frame) -> object:
        corner = None if frame.corner is None else frame.corner.tobytes()
        return frame.instance or frame.file, frame.number, frame.index, corner, frame.kind

    def pixels(frame: Frame) -> object:
        try:
            with reading_dicom(frame.file):
                return hash(read_header(frame.file, to_end=True).get("PixelData"))
        except ProxedgeError:
            return frame.file

    for alike in grouped(frames, identity):
        yield from alike if len(alike) == 1 else (first for first, *_ in grouped(alike, pixels))


def _files(stack: Sequence[Frame]) -> tuple[Path, ...]:
    return tuple(sorted({frame.file for frame in stack}))


def _named(stacks: list[list[Frame]]) -> Iterator[Series]:
    """After the one file, or the folder and, where that holds several, the series' number."""
    several = [stack for stack in stacks if len(_files(stack)) > 1]
    alone = [stack for stack in stacks if len(_files(stack)) == 1]
    seen: Counter[int] = Counter()
    for stack in sorted(several, key=lambda stack: stack[0].series_number):
        folder, number = stack[0].file.parent, stack[0].series_number
        seen[number] += 1
        stem, label = folder.resolve().name, str(folder)
        if len(several) > 1:
            part = str(number) if seen[number] == 1 else f"{number}-{seen[number]}"
            stem, label = f"{stem}-{part}", f"{label} (series {part})"
        yield _holding(Series(_files(stack), stem, label), stack, seen[number])
    for own in grouped(sorted(alone, key=_files), _files):
        for stack, series in zip(own, parts_of(_one_file(own[0][0].file), len(own)), strict=True):
            seen[stack[0].series_number] += 1
            yield _holding(series, stack, seen[stack[0].series_number])


def _holding(series: Series, stack: list[Frame], number: int) -> Series:
    first, fault = stack[0], ""
    if repeats(stack) > 1:
        fault = (
            f"{series} holds some positions more often than others, and no tag tells its volumes "
            "apart. Slices are probably missing: copy it again, or give each volume a folder."
        )
    # Converters also store whole volumes as secondary captures.
    is_volume = first.corner is not None and len(stack) > 2 and first.units != "image"
    role = "" if first.role == "screen capture" and is_volume else first.role
    return replace(series, number=number, frames=tuple(stack), role=role, fault=fault)


def name_pattern(file: Path) -> str:
    """What the names of one series' files have in common."""
    return re.sub(r"\d+", "#", file.name)


def _with_losses(found: list[Series], unread: dict[Path, str], empty: list[Path]) -> list[Series]:
    """A series with a gap has lost any file that cannot be read. At an end, it has lost one that
    is named like its own files and like no other series'."""
    named_alike = Counter(name_pattern(series.files[0]) for series in found if not series.role)
    checked, blamed = [], set()
    for series in found:
        lost, own = [], name_pattern(series.files[0])
        if (unread or empty) and len(series.files) > 1 and not series.role:
            at_end = [
                file for file in unread if name_pattern(file) == own and named_alike[own] == 1
            ]
            lost = (list(unread) or empty) if gaps(series.frames) else at_end
        checked.append(replace(series, fault=_describe_loss(series, lost)) if lost else series)
        blamed.update(lost)
    alone = sorted(set(unread) - blamed)
    return checked + [replace(_one_file(file), fault=unread[file]) for file in alone]


def _describe_loss(series: Series, lost: list[Path]) -> str:
    where = f"between {found[0]}" if (found := gaps(series.frames)) else "at one end"
    more = f", like {len(lost) - 1} more" if len(lost) > 1 else ""
    return (
        f"{series} has a gap {where}, and {lost[0]} is empty or damaged{more}. Copy the series "
        "again, or move that file away to go on without it."
    )
