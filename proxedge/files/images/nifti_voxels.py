"""A NIfTI file's voxels, a slice at a time, with gzip's checksum checked."""

import functools
import gzip
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from proxedge.errors import WriteError
from proxedge.files.stored import reading


def slices(path: Path, data: Any, first: int, count: int) -> Iterator[np.ndarray]:
    """`count` planes `[second axis, first axis]` of nibabel's proxy `data`, as they are stored."""
    size = (*data.shape, 1)[1::-1]
    each = size[0] * size[1] * data.dtype.itemsize
    with reading(path, "NIfTI"):
        is_packed = path.suffix.lower() == ".gz"
        if is_packed and count == np.prod(data.shape[2:]):
            yield from _streamed(path, data, size, count)
            return
        status = path.stat()
        file = _unpacked(path, (status.st_ino, status.st_mtime_ns)) if is_packed else path
        for index in range(first, first + count):
            yield np.array(np.memmap(file, data.dtype, "r", data.offset + index * each, size))


def _streamed(path: Path, data: Any, size: tuple[int, ...], count: int) -> Iterator[np.ndarray]:
    with gzip.open(path) as stream:
        stream.seek(data.offset)
        for left in reversed(range(count)):
            stored = stream.read(size[0] * size[1] * data.dtype.itemsize)
            if not left:
                stream.seek(0, 2)  # only at its end does gzip check what it has unpacked
            yield np.frombuffer(stored, data.dtype).reshape(size)


@functools.lru_cache(1)
def _unpacked(path: Path, version: tuple[int, ...]) -> IO[bytes]:
    """A temporary copy, so that the file is not unpacked from its start for each of its volumes."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as it is cached or read
    with gzip.open(path) as stream:
        try:
            shutil.copyfileobj(stream, copy)
            copy.flush()
        except OSError as error:
            if error.errno is None:  # gzip's own
                raise
            raise WriteError(
                f"Cannot unpack {path} in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to "
                "a folder with free space."
            ) from error
    return copy
