"""Named arrays in NumPy's and MATLAB's files."""

import functools
import math
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.blocks import Bookmark
from proxedge.files.matlab import read_matlab
from proxedge.files.native.npz import open_member, open_npz, read_member_header, read_npz
from proxedge.files.stored import Index, Stored, reading
from proxedge.runtime.stack import Indices, as_index

SUFFIXES = (".npz", ".npy", ".mat")
BARE = "array"
"""The name of the one array of a file that names none."""
_LEAST_HEADER = 64  # bytes
_MAPPED_BYTES = 2**25
_ZIP_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of a name and of extra fields


def read_arrays(path: Path) -> dict[str, Stored]:
    """The arrays of an npz, npy or MATLAB file. Their values are read when they are asked for."""
    suffix = path.suffix.lower()
    if suffix == ".mat":
        return read_matlab(path)
    if suffix == ".npy":
        return {BARE: _npy(path)}
    with open_npz(path) as archive:
        assert archive.zip is not None
        headers, held = {}, {}
        for name in archive.files:
            with open_member(archive, name) as member:
                headers[name] = read_member_header(member)
                held[name] = archive.zip.getinfo(member.name).file_size - member.tell()
    for name, (shape, _, dtype) in headers.items():
        _check_length(path, shape, dtype, held[name])
    return {name: _in_npz(path, name, *header) for name, header in headers.items()}


def only_array(arrays: Mapping[str, Stored]) -> str | None:
    """The name of the one array that is more than a number, a list or text, if there is one."""
    names = [
        name
        for name, stored in arrays.items()
        if stored.dtype.kind in "biufc" and sum(side > 1 for side in stored.shape) > 1
    ]
    return names[0] if len(names) == 1 else None


def _check_length(path: Path, shape: tuple[int, ...], dtype: np.dtype, held: int) -> None:
    """NumPy reads the first of several arrays that were saved to one open file, and no more."""
    declared = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or declared <= held < declared + _LEAST_HEADER:
        return
    fault = "it is cut short" if held < declared else "more arrays follow the first"
    raise ProxedgeError(
        f"{path} is not a readable {path.suffix} file: an array of shape {shape} takes "
        f"{declared:,} bytes, and {fault}. Copy it again, or save each array once."
    )


def _npy(path: Path) -> Stored:
    with reading(path, ".npy"), path.open("rb") as stream:
        shape, _, dtype = read_member_header(stream)
        held = path.stat().st_size - stream.tell()
    if dtype.hasobject:
        raise ProxedgeError(
            f"{path} holds Python objects, which are never unpickled. Save a plain array with "
            "numpy.save, or several with numpy.savez."
        )

    _check_length(path, shape, dtype, held)

    def part(index: Index) -> np.ndarray:
        with reading(path, ".npy"):
            return _copied(lambda: np.load(path, mmap_mode="r", allow_pickle=False), index)

    return Stored(path, BARE, shape, dtype, part)


def _copied(mapped: Callable[[], np.ndarray], index: Index) -> np.ndarray:
    """A few frames at a time, since all that was touched counts as memory until it is unmapped."""
    whole = mapped()
    if not index or whole.nbytes <= _MAPPED_BYTES or not whole.flags.c_contiguous:
        return np.array(whole[index])
    part, step = np.empty(whole[index].shape, whole.dtype), max(_MAPPED_BYTES // whole[0].nbytes, 1)
    for first in range(0, len(part), step):
        part[first : first + step] = mapped()[index][first : first + step]
    return part


def _start_of(path: Path, name: str) -> int | None:
    """Where an array's values begin in an npz file, unless they are compressed."""
    with open_npz(path) as archive, open_member(archive, name) as member, path.open("rb") as file:
        assert archive.zip is not None
        if (entry := archive.zip.getinfo(member.name)).compress_type != zipfile.ZIP_STORED:
            return None
        read_member_header(member)
        file.seek(entry.header_offset)
        lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
        return file.tell() + sum(lengths) + member.tell()


def _in_npz(
    path: Path, name: str, shape: tuple[int, ...], fortran: bool, dtype: np.dtype
) -> Stored:
    def frames() -> Iterator[np.ndarray]:
        size = math.prod(shape[1:]) * dtype.itemsize
        with open_npz(path) as archive, open_member(archive, name) as member:
            read_member_header(member)
            for _ in range(shape[0]):
                yield np.frombuffer(member.read(size), dtype).reshape(shape[1:])

    def part(index: Index) -> np.ndarray:
        return np.asarray(read_npz(path, [name])[name][index])

    bookmark, start = Bookmark(frames), functools.cache(lambda: _start_of(path, name))

    def read(entries: Indices, rows: Indices) -> Iterator[np.ndarray]:
        if (offset := start()) is None:
            yield from bookmark.read(entries, rows)
            return
        for entry in entries:
            with reading(path, ".npz"):
                one = np.array(np.memmap(path, dtype, "r", offset, shape)[entry, as_index(rows)])
            yield one

    if fortran:
        # Its slices are interleaved in the file, so it is read whole, and once.
        whole = functools.cache(lambda: part(()))
        return Stored(path, name, shape, dtype, lambda index: whole()[index])
    return Stored(path, name, shape, dtype, part, frames, read)
