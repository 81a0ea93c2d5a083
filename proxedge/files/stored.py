"""An array in a file, of which nothing is read until it is needed."""

import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError, WriteError
from proxedge.files.native.npz import MAX_BYTES, as_slices
from proxedge.runtime.stack import Stack

BLOCK_BYTES = 64 * 2**20
"""About how much is read at a time from an array that streams."""

Index = tuple[slice, ...]


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a format's library raises on a damaged file into one message."""
    try:
        yield
    except ProxedgeError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else error.strerror
        raise ProxedgeError(f"Cannot read {path}: {cause}. Check the path.") from error
    except Exception as error:
        raise ProxedgeError(
            f"{path} is not a readable {what} file ({error!s:.200}). Copy or save it again."
        ) from error


@dataclass(frozen=True)
class Stored:
    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    part: Callable[[Index], np.ndarray]
    """Reads `array[index]`, given a range for each leading axis."""
    frames: Callable[[], Iterator[np.ndarray]] | None = None
    """Given where the file is best read from its start, along the array's first axis."""

    @classmethod
    def of(cls, array: np.ndarray, path: Path, name: str) -> "Stored":
        return cls(path, name, array.shape, array.dtype, lambda index: np.asarray(array[index]))

    def __str__(self) -> str:
        return f"'{self.name}' in {self.path}"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> np.ndarray:
        """The whole array. Its size is checked before allocating."""
        self.check_size(self.nbytes)
        return self.part(())

    def stack(self, axis: int = 0) -> Stack:
        """The slices along `axis`, read a block at a time."""
        count, shape = self.shape[axis], self.shape[:axis] + self.shape[axis + 1 :]
        each = math.prod(shape) * self.dtype.itemsize
        self.check_size(each)
        if self.frames is not None and axis == 0:
            return Stack(self.shape, self.frames)
        step = max(1, BLOCK_BYTES // max(each, 1))
        source = functools.cache(lambda: self._unpacked() if self.frames and step < count else self)

        def slices() -> Iterator[np.ndarray]:
            for start in range(0, count, step):
                block = source().part((*[slice(None)] * axis, slice(start, start + step)))
                yield from map(np.ascontiguousarray, np.moveaxis(block, axis, 0))

        return Stack((count, *shape), slices)

    def check_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise ProxedgeError(
                f"{self} has shape {self.shape}, so {size / 2**30:.1f} GiB would be read at one "
                f"time, over the limit of {MAX_BYTES // 2**30} GiB. Split it into smaller files."
            )

    def _unpacked(self) -> "Stored":
        """A copy in a temporary file, so that the source is not unpacked anew for every block."""
        assert self.frames is not None
        self.check_size(self.nbytes // self.shape[0])
        try:
            copy = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as `part` does
            copy.writelines(frame.tobytes() for frame in self.frames())
            copy.flush()
        except OSError as error:
            raise WriteError(
                f"Cannot unpack {self} ({self.nbytes / 2**30:.1f} GiB) in {tempfile.gettempdir()}: "
                f"{error.strerror}. Set TMPDIR to a folder with free space."
            ) from error

        def part(index: Index) -> np.ndarray:
            return np.array(np.memmap(copy, self.dtype, "r", shape=self.shape)[index])

        return replace(self, part=part, frames=None)


def as_stack(stored: Stored, rank: int = 2, *, axis: int = 0, finite: bool = True) -> Stack:
    """Slices of `rank` axes each, along `axis`, checked as they are read. One needs no axis."""
    if stored.dtype.kind not in "biufc":
        raise ProxedgeError(f"{stored} has type {stored.dtype}. Save numbers.")
    if len(stored.shape) not in (rank, rank + 1) or 0 in stored.shape:
        raise ProxedgeError(
            f"{stored} has shape {stored.shape}. Save {rank} axes for one slice, or {rank + 1} "
            "with the slices first, none of them empty."
        )
    if len(stored.shape) > rank:
        raw = stored.stack(axis)
    else:
        stored.check_size(stored.nbytes)
        raw = Stack((1, *stored.shape), lambda: iter([stored.read()]))

    def checked(one: np.ndarray) -> np.ndarray:
        one = np.ascontiguousarray(one, one.dtype.newbyteorder("="))
        return as_slices(one, stored.name, stored.path, rank=rank, real=False)[0] if finite else one

    return Stack(raw.shape, lambda: map(checked, raw))


def as_numbers(stored: Stored) -> list[float]:
    """A number, or a row or column of them."""
    if stored.dtype.kind in "iuf" and 0 < max(stored.shape, default=1) == math.prod(stored.shape):
        values = stored.read().ravel()
        if np.isfinite(values).all():
            return values.astype(float).tolist()
    raise ProxedgeError(f"{stored} is not a number or a list of numbers. Save finite numbers.")


def as_number(stored: Stored) -> float:
    """One number, alone or repeated for each slice."""
    values = as_numbers(stored)
    if not np.allclose(values, values[0], rtol=1e-4, atol=0):
        raise ProxedgeError(f"{stored} differs from slice to slice. Save one file for each value.")
    return values[0]
