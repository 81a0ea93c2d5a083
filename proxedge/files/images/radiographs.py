"""Radiographs among the TIFF and NumPy files that a CT protocol would take for sinograms.

A sinogram is one detector row in all views, and a radiograph is all rows in one view. Neither
format says which it holds, so names decide. Where they do not, and the values look like
radiographs, the user is asked.
"""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files import arrays
from proxedge.files.blocks import runs
from proxedge.files.formats import suffix_of
from proxedge.files.images.numbering import by_number, in_order
from proxedge.files.stored import Stored
from proxedge.files.volumes import Volume, stem_of
from proxedge.runtime.stack import Indices, Stack

SUFFIXES = (".tif", ".tiff", ".npy")
_WORDS = {
    "flats": re.compile(r"(?<![a-z])(flat|white|bright|open.?beam|(ff|ob|io|ref|i0)(?![a-z]))"),
    "darks": re.compile(r"(?<![a-z])(dark|(df|dc|di)(?![a-z]))"),
}
_FEWEST_VIEWS = 8
_LOOKED_AT = 7


@dataclass(frozen=True)
class Radiographs(Volume):
    """One scan: its views, and any flats and darks."""

    is_certain: bool = False
    geometry: Path | None = None
    """The maker's file that describes it."""
    are_listed: bool = False
    """Whether that file names the views. Then `files` are those alone, in their order."""


def as_one_scan(
    files: Sequence[Path], views: int | None, *, is_cone: bool = False
) -> Radiographs | None:
    """One folder's files as one scan, or `None` if they are sinograms.

    `views` is the protocol's number, if it has one. A cone beam has no sinograms of its own.
    """
    ordered = sorted(files, key=by_number)
    if not (shown := [file for file in ordered if part_of(file) == "projections"]):
        return None
    folder, name = shown[0].parent, shown[0].stem.lower()
    place = folder.resolve().name
    if "sino" in name or ("sino" in place.lower() and "radiograph" not in name):
        return None
    names = (place, str(folder)) if len(shown) > 1 else (stem_of(shown[0]), str(shown[0]))
    if "radiograph" in f"{name} {place.lower()}":
        return Radiographs(tuple(ordered), *names)
    if is_cone and (len(shown) > 1 or suffix_of(shown[0]) != ".npy"):
        stem = folder.resolve().parent.name if names[0].lower() == "proj" else names[0]
        return Radiographs(tuple(ordered), stem, names[1], is_certain=True)
    try:
        pages, rows, _ = frames_of(shown[0]).shape[:3]
        count = pages if len(shown) == 1 else len(shown)
        is_stack = pages > 1 and (len(shown) > 1 or suffix_of(shown[0]) == ".npy")
        if is_stack or count < _FEWEST_VIEWS or rows == views != count:
            return None
        if len(shown) < len(files):
            return Radiographs(tuple(ordered), *names)
        if not (count == views != rows or _look_like_radiographs(_some_of(shown))):
            return None
    except ProxedgeError:  # each file will say what is wrong with it
        return None
    fault = (
        f"Are the {count} frames of {names[1]} radiographs, one for each view, or sinograms, one "
        "for each slice? They look like radiographs. Put 'radiographs' or 'sinograms' in the name "
        "of their folder or of the files."
    )
    return Radiographs(tuple(ordered), *names, fault=fault)


def read_radiographs(scan: Radiographs) -> dict[str, Stored]:
    """`projections`, and any `flats` and `darks`, each `[frames, rows, columns]`."""
    if scan.fault:
        raise ProxedgeError(scan.fault)
    parts = {name: [f for f in scan.files if part_of(f) == name] for name in _WORDS}
    parts = {"projections": views_of(scan), **({} if scan.are_listed else parts)}
    stored = {name: _joined(files, name, scan) for name, files in parts.items() if files}
    if scan.is_certain:
        return stored
    counts = ", ".join(f"{each.shape[0]} {name}" for name, each in stored.items())
    warnings.warn(
        f"{scan} was read as one scan of radiographs ({counts}). If they are sinograms, put "
        "'sinograms' in the name of their folder.",
        stacklevel=2,
    )
    return stored


def views_of(scan: Radiographs) -> list[Path]:
    """In the order in which they were taken."""
    if scan.are_listed:
        return list(scan.files)
    return in_order([file for file in scan.files if part_of(file) == "projections"], scan.label)


def part_of(file: Path) -> str:
    """What its name suggests: `projections`, `flats` or `darks`."""
    name = file.stem.lower()
    return next((part for part, words in _WORDS.items() if words.search(name)), "projections")


def frames_of(file: Path, most: int | None = None) -> Stack:
    from proxedge.files.images.tiff import open_pages

    if suffix_of(file) != ".npy":
        return open_pages(file, most)[0]
    stored = arrays.read_arrays(file)[arrays.BARE]
    if len(stored.shape) not in (2, 3) or 0 in stored.shape or stored.dtype.kind not in "iuf":
        raise ProxedgeError(f"{file} holds no radiograph. Save real numbers as [rows, columns].")
    if len(stored.shape) == 3:
        return stored.stack()
    stored.check_size(stored.nbytes)

    def read(_: Indices, rows: Indices) -> Iterator[np.ndarray]:
        yield np.concatenate([stored.part((run,)) for _, run in runs(rows)])

    return Stack.read_by(read, (1, *stored.shape))


def _joined(files: list[Path], name: str, scan: Radiographs) -> Stored:
    stacks = [frames_of(file) for file in files]
    size, dtype = stacks[0].shape[1:], next(iter(stacks[0])).dtype.newbyteorder("=")

    def differs(file: Path) -> ProxedgeError:
        return ProxedgeError(
            f"{file} differs from {files[0].name} in size or type. Move it out of the scan's "
            "folder."
        )

    for file, stack in zip(files, stacks, strict=True):
        if stack.shape[1:] != size:
            raise differs(file)
    places = [(number, page) for number, stack in enumerate(stacks) for page in range(len(stack))]

    def read(frames: Indices, rows: Indices) -> Iterator[np.ndarray]:
        for number, own in groupby((places[frame] for frame in frames), lambda place: place[0]):
            for frame in stacks[number].read([page for _, page in own], rows):
                if frame.dtype.newbyteorder("=") != dtype:
                    raise differs(files[number])
                yield frame.astype(dtype, copy=False)

    return Stored.of_stack(Stack.read_by(read, (len(places), *size)), dtype, Path(scan.label), name)


def _some_of(files: list[Path]) -> list[np.ndarray]:
    if len(files) == 1:
        return list(frames_of(files[0], _LOOKED_AT))
    return [next(iter(frames_of(file))) for file in files[:: -(-len(files) // _LOOKED_AT)]]


def _look_like_radiographs(frames: list[np.ndarray]) -> bool:
    """A detector row sees the same mass in every view. So the rows of a sinogram have one sum, and
    a row of radiographs has one sum in all of them."""
    if len({frame.shape for frame in frames}) > 1 or frames[0].ndim > 2 or frames[0].dtype == bool:
        return False
    values = np.nan_to_num(np.real(frames).astype(float), posinf=0, neginf=0)
    if (air := np.median(values[..., [0, -1]])) > max(values.mean(), 0):
        values = -np.log(np.maximum(values / air, 1e-3))
    sums, across = values.mean(2), values.mean((0, 1)).std()
    by_row, by_frame = sums.mean(0).std(), sums.std(0).mean()
    moves = values.std(0).mean()
    is_upright = values.std(1).mean() < 0.5 * moves and by_frame < 0.05 * across
    return bool(moves > 0 and (by_row > max(0.25 * across, 3 * by_frame) or is_upright))
