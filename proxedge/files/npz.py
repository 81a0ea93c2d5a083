"""The `.npz` container: arrays and JSON text, never pickles."""

import json
import math
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.atomic import atomic_write

MAX_BYTES = 4 * 2**30
"""The most that the arrays read from one file may hold once unpacked."""


@contextmanager
def _opened(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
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
    with _opened(path) as archive:
        return list(archive.files)


def _declared_bytes(archive: np.lib.npyio.NpzFile, name: str) -> int:
    formats = np.lib.format
    assert archive.zip is not None
    if f"{name}.npy" not in archive.zip.namelist():
        raise ValueError(f"'{name}' is not an array")
    with archive.zip.open(f"{name}.npy") as member:
        first = formats.read_magic(member) == (1, 0)
        read_header = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
        shape, _, dtype = read_header(member)
    return math.prod(shape) * dtype.itemsize


def read_npz(path: Path, names: Collection[str]) -> dict[str, np.ndarray]:
    """Read those of `names` that the file holds. Their size is checked before allocating."""
    with _opened(path) as archive:
        present = [name for name in archive.files if name in names]
        size = sum(_declared_bytes(archive, name) for name in present)
        if size > MAX_BYTES:
            raise ProxedgeError(
                f"{path} unpacks to {size / 2**30:.1f} GiB, over the limit of "
                f"{MAX_BYTES // 2**30} GiB for one file. Split it into files of fewer slices."
            )
        return {name: archive[name] for name in present}


def write_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write atomically. `None` is left out, and a dict is stored as JSON text."""
    stored: dict[str, Any] = {
        name: json.dumps(value, allow_nan=False) if isinstance(value, dict) else value
        for name, value in arrays.items()
        if value is not None
    }
    with atomic_write(path) as stream:
        np.savez(stream, **stored)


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


def as_slices(array: np.ndarray, name: str, path: Path, *, rank: int = 2) -> np.ndarray:
    """Finite real values as `[slices, ...]`, where one slice has `rank` axes."""
    if array.dtype.kind not in "biuf":
        raise ProxedgeError(f"'{name}' in {path} has type {array.dtype}. Save real numbers.")
    if array.ndim not in (rank, rank + 1) or array.size == 0:
        raise ProxedgeError(
            f"'{name}' in {path} has shape {array.shape}. Save {rank} axes for one slice, or "
            f"{rank + 1} with the slices first, none of them empty."
        )
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            array = array.astype(np.float32, copy=False)
        if bad := array.size - np.count_nonzero(np.isfinite(array)):
            raise ProxedgeError(
                f"'{name}' in {path} holds {bad} NaN or infinite value(s). Replace them."
            )
    return array[None] if array.ndim == rank else array
