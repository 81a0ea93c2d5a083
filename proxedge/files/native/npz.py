"""The `.npz` container: arrays and JSON text, never pickles."""

import json
import math
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.atomic import atomic_write
from proxedge.runtime.stack import Stack

MAX_BYTES = 4 * 2**30
"""The most that the arrays read from one file may hold once unpacked."""


@contextmanager
def open_npz(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            yield archive
    except ProxedgeError:
        raise
    except OSError as error:
        raise ProxedgeError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ProxedgeError(
            f"{path} is not a readable .npz file ({error}). Save it again with numpy.savez, "
            "with plain arrays and no Python objects."
        ) from error


def array_names(path: Path) -> list[str]:
    """The names in a file, without reading any array."""
    with open_npz(path) as archive:
        return list(archive.files)


def unpacked_bytes(archive: np.lib.npyio.NpzFile) -> int:
    assert archive.zip is not None
    return sum(member.file_size for member in archive.zip.infolist())


def read_member_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An array's shape, whether it is in Fortran order, and its type."""
    formats = np.lib.format
    first = formats.read_magic(member) == (1, 0)
    return (formats.read_array_header_1_0 if first else formats.read_array_header_2_0)(member)


def open_member(archive: np.lib.npyio.NpzFile, name: str) -> IO[bytes]:
    assert archive.zip is not None
    if f"{name}.npy" not in archive.zip.namelist():
        raise ValueError(f"'{name}' is not an array")
    return archive.zip.open(f"{name}.npy")


def _declared_bytes(archive: np.lib.npyio.NpzFile, name: str) -> int:
    with open_member(archive, name) as member:
        shape, _, dtype = read_member_header(member)
    return math.prod(shape) * dtype.itemsize


def _refuse_oversize(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise ProxedgeError(
            f"{path} unpacks to {size / 2**30:.1f} GiB, over the limit of {MAX_BYTES // 2**30} GiB "
            "for what is read at one time. Split it into smaller files."
        )


def read_npz(path: Path, names: Collection[str]) -> dict[str, np.ndarray]:
    """Read those of `names` that the file holds. Their size is checked before allocating."""
    with open_npz(path) as archive:
        return read_members(archive, names, path)


def read_members(
    archive: np.lib.npyio.NpzFile, names: Collection[str], path: Path
) -> dict[str, np.ndarray]:
    present = [name for name in archive.files if name in names]
    _refuse_oversize(sum(_declared_bytes(archive, name) for name in present), path)
    return {name: archive[name] for name in present}


def write_npz(path: Path, arrays: Mapping[str, Any], scratch: Path | None = None) -> None:
    """Write atomically. `None` is left out, a dict becomes JSON text, and a `Stack` streams."""
    with atomic_write(path, scratch) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, value in arrays.items():
            if value is None:
                continue
            # A ZipInfo has a fixed date, so equal content makes equal files.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                if isinstance(value, Stack):
                    _write_stack(member, value)
                    continue
                plain = json.dumps(value, allow_nan=False) if isinstance(value, dict) else value
                np.lib.format.write_array(member, np.asarray(plain), allow_pickle=False)


def _write_stack(member: IO[bytes], stack: Stack) -> None:
    for index, one in enumerate(stack):
        if index == 0:
            header = {"descr": one.dtype.str, "fortran_order": False, "shape": stack.shape}
            np.lib.format.write_array_header_1_0(member, header)
        member.write(one.tobytes())


def as_text(array: np.ndarray, name: str, path: Path) -> str:
    """One string, saved as text, bytes or a number, alone or repeated for each slice."""
    values = np.unique(array)
    if values.size != 1:
        raise ProxedgeError(
            f"'{name}' in {path} holds {values.size} different values, but must be one string. "
            f"Save one file for each {name}."
        )
    value = values.item()
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def as_json(array: np.ndarray, name: str, path: Path, *, newest: int) -> dict[str, Any]:
    """A JSON object whose `format` is a version that this release can read."""
    try:
        document = json.loads(as_text(array, name, path))
        too_new = document["format"] > newest
    except (ValueError, TypeError, KeyError) as error:
        raise ProxedgeError(
            f"'{name}' in {path} is damaged or was not written by proxedge. Make the file again."
        ) from error
    if too_new:
        raise ProxedgeError(
            f"{path} has format {document['format']}, and this release reads up to {newest}. "
            "Upgrade proxedge."
        )
    return document


def as_slices(
    array: np.ndarray, name: str, path: Path, *, rank: int = 2, real: bool = True
) -> np.ndarray:
    """Finite values as `[slices, ...]`, where one slice has `rank` axes."""
    if array.dtype.kind not in ("biuf" if real else "biufc"):
        raise ProxedgeError(f"'{name}' in {path} has type {array.dtype}. Save real numbers.")
    if array.ndim not in (rank, rank + 1) or array.size == 0:
        raise ProxedgeError(
            f"'{name}' in {path} has shape {array.shape}. Save {rank} axes for one slice, or "
            f"{rank + 1} with the slices first, none of them empty."
        )
    if array.dtype.kind in "fc":
        with np.errstate(over="ignore"):
            array = array.astype("f4" if array.dtype.kind == "f" else "c8", copy=False)
        if bad := array.size - np.count_nonzero(np.isfinite(array)):
            raise ProxedgeError(
                f"'{name}' in {path} holds {bad} NaN or infinite value(s). Replace them."
            )
    return array[None] if array.ndim == rank else array
