"""An array in a file, of which nothing is read until it is needed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.blocks import LastBlock, runs
from proxedge.files.native.npz import MAX_BYTES, as_slices, as_text
from proxedge.runtime.stack import Indices, Reader, Stack

BLOCK_BYTES = 64 * 2**20
"""About how much is read at a time from an array that streams."""
_PASS_ROWS = 32
"""A pass over all radiographs takes at least so many rows, if they fit in some blocks' room."""
_MOST_RUNS = 16
MAX_SLICE_VALUES = 2**27
MAX_VALUE = 1e15
"""Sums of the squares of larger values overflow in single precision."""
MAX_NUMBERS = 2**20
"""The longest list, as of angles."""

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
    reader: Reader | None = None
    """Given where some rows of some frames are better read by it than by `part`."""

    @classmethod
    def of_stack(cls, stack: Stack, dtype: np.dtype, path: Path, name: str) -> "Stored":
        """Pictures that each lie in a file or a page of their own."""

        def part(index: Index) -> np.ndarray:
            frames = range(len(stack))[index[0] if index else slice(None)]
            return np.asarray(stack.part(frames))[:, *index[1:]]

        return cls(path, name, stack.shape, dtype, part, stack.slices, stack.read)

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
        step = max(1, BLOCK_BYTES // max(each, 1))

        def slices() -> Iterator[np.ndarray]:
            for start in range(0, count, step):
                block = self.part((*[slice(None)] * axis, slice(start, start + step)))
                yield from map(np.ascontiguousarray, np.moveaxis(block, axis, 0))

        in_order = self.frames if self.frames and axis == 0 else slices
        if len(self.shape) != 3 or axis == 2 or 0 in self.shape:
            return Stack((count, *shape), in_order)
        if axis == 1:
            return Stack.read_by(self._across_frames(), (count, *shape))
        return Stack(self.shape, in_order, self._along_frames, splits=True)

    def _along_frames(self, frames: Indices, rows: Indices) -> Iterator[np.ndarray]:
        """`array[frame, rows]` for each frame."""
        if self.reader:
            yield from self.reader(frames, rows)
            return
        height = self.shape[1] if self.frames else len(rows)
        step = max(1, BLOCK_BYTES // (height * self.shape[2] * self.dtype.itemsize))
        for first in range(0, len(frames), step):
            yield from self._block(frames[first : first + step], rows)

    def _across_frames(self) -> Reader:
        """It yields `array[frames, row]` for each row, from blocks of rows."""
        last = LastBlock(self._gathered)
        whole = (range(self.shape[0]), range(self.shape[1]))

        def read(rows: Indices, frames: Indices) -> Iterator[np.ndarray]:
            values = len(frames) * self.shape[2]
            step = max(BLOCK_BYTES // (2 * values * self.dtype.itemsize), 1)
            if self.frames:
                step = max(step, min(_PASS_ROWS, 2 * BLOCK_BYTES // values))
            for first in range(0, len(rows), step):
                some = rows[first : first + step]
                if self.frames:
                    is_small = self.nbytes <= BLOCK_BYTES // 2
                    yield from last.rows(frames, some, whole if is_small else (frames, some))
                else:
                    yield from map(np.ascontiguousarray, self._block(frames, some).swapaxes(0, 1))

        return read

    def _gathered(self, frames: Indices, rows: Indices) -> np.ndarray:
        """As `_block`, frame by frame. A whole array is read to its end, where its checksum is."""
        is_whole = (len(frames), len(rows)) == self.shape[:2]
        each = self.frames() if self.frames and is_whole else self._along_frames(frames, rows)
        block = np.empty((len(frames), len(rows), self.shape[2]), self.dtype)
        for index, one in enumerate(each):
            block[index] = one
        return block

    def _block(self, frames: Indices, rows: Indices) -> np.ndarray:
        """`array[frames][:, rows]`. A packed frame is unpacked once, whichever rows are wanted."""
        spans = runs(rows)
        kept: slice | np.ndarray = slice(None)
        if len(spans) > (1 if self.frames else _MOST_RUNS):
            spans = [(slice(None), slice(rows[0], rows[-1] + 1))]
            kept = np.subtract(rows, rows[0])
        block = np.empty((len(frames), len(rows), self.shape[2]), self.dtype)
        spanned = (rows[-1] + 1 - rows[0]) * self.shape[2] * self.dtype.itemsize
        longest = None if isinstance(kept, slice) else max(BLOCK_BYTES // spanned, 1)
        for at, run in runs(frames, longest):
            for within, span in spans:
                block[at, within] = self.part((run, span))[:, kept]
        return block

    def by_frames(self) -> "Stored":
        """The same array, marked as one that is best read along its first axis."""
        return replace(self, frames=lambda: iter(replace(self, frames=None, reader=None).stack()))

    def transposed(self, order: Sequence[int]) -> "Stored":
        if list(order) == sorted(order):
            return self
        view = self._view(
            tuple(self.shape[axis] for axis in order),
            lambda at: self.part(tuple(at[i] for i in np.argsort(order))).transpose(order),
        )
        return view if order[0] == 0 else replace(view, frames=None)

    def squeezed(self, axis: int) -> "Stored":
        """Without an axis of length 1."""
        return self._view(
            self.shape[:axis] + self.shape[axis + 1 :],
            lambda at: self.part((*at[:axis], slice(None), *at[axis:])).squeeze(axis),
        )

    def flipped(self, axis: int) -> "Stored":
        def part(index: Index) -> np.ndarray:
            at, side = list(index), self.shape[axis]
            wanted = range(side)[at[axis]]
            at[axis] = slice(side - 1 - wanted[-1], side - wanted[0], wanted.step)
            return np.flip(self.part(tuple(at)), axis)

        return self._view(self.shape, part)

    def taken(self, numbers: np.ndarray) -> "Stored":
        """The entries of the first axis that have these numbers. Neighbours are read together."""

        def part(index: Index) -> np.ndarray:
            wanted = numbers[index[0]]
            return np.concatenate(
                [self.part((run, *index[1:])) for _, run in runs(wanted.tolist())]
            )

        return self._view((len(numbers), *self.shape[1:]), part)

    def mapped(self, function: Callable[[np.ndarray, Index], np.ndarray]) -> "Stored":
        """`function(array[index], index)` in place of each part. It gives real numbers."""
        return replace(self, dtype=np.dtype(np.float32))._view(
            self.shape, lambda at: function(self.part(at), at).astype(np.float32)
        )

    def _view(self, shape: tuple[int, ...], part: Callable[[Index], np.ndarray]) -> "Stored":
        """An array that is read through this one. `part` gets a range for every axis."""

        def whole_index(index: Index) -> np.ndarray:
            return part((*index, *[slice(None)] * (len(shape) - len(index))))

        view = Stored(self.path, self.name, shape, self.dtype, whole_index)
        return view.by_frames() if self.frames else view

    def check_readable(self) -> None:
        """Objects are never read, and asking for one has its format say why."""
        if self.dtype.hasobject:
            self.read()

    def check_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise ProxedgeError(
                f"{self} has shape {self.shape}, so {size / 2**30:.1f} GiB would be read at one "
                f"time, over the limit of {MAX_BYTES // 2**30} GiB. Split it into smaller files."
            )


def as_stack(stored: Stored, rank: int = 2, *, axis: int = 0, finite: bool = True) -> Stack:
    """Slices of `rank` axes each, along `axis`, checked as they are read. One needs no axis."""
    stored.check_readable()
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

    if math.prod(raw.shape[1:]) > MAX_SLICE_VALUES:
        raise ProxedgeError(
            f"{stored} has slices of shape {raw.shape[1:]}, over the limit of "
            f"{MAX_SLICE_VALUES:,} values each. Crop or bin them."
        )

    def checked(one: np.ndarray) -> np.ndarray:
        one = np.ascontiguousarray(one, one.dtype.newbyteorder("="))
        if not finite:
            return one
        one = as_slices(one, stored.name, stored.path, rank=rank, real=False)[0]
        if one.dtype.kind in "fc" and (peak := np.abs(one.view(np.float32)).max()) > MAX_VALUE:
            raise ProxedgeError(
                f"{stored} holds a value of {peak:.3g}, over the limit of {MAX_VALUE:g}. If it "
                "marks a lost reading, replace it. Otherwise, scale the data down."
            )
        return one

    return raw.map_frames(checked) if raw.reader else Stack(raw.shape, lambda: map(checked, raw))


def as_numbers(stored: Stored) -> list[float]:
    """A number, or a row or column of them."""
    stored.check_readable()
    count = math.prod(stored.shape)
    if stored.dtype.kind in "iuf" and 0 < max(stored.shape, default=1) == count <= MAX_NUMBERS:
        values = stored.read().ravel()
        if np.isfinite(values).all():
            return values.astype(float).tolist()
    raise ProxedgeError(f"{stored} is not a number or a list of numbers. Save finite numbers.")


def as_number(stored: Stored) -> float:
    """One number, alone or repeated for each slice."""
    values = as_numbers(stored)
    if not np.allclose(values, values[0], rtol=1e-4, atol=0):
        raise ProxedgeError(
            f"{stored} differs from slice to slice. It must be constant, so save the slices of "
            "each value in a separate file."
        )
    return values[0]


def as_word(stored: Stored) -> str:
    """One short text, alone or repeated for each slice."""
    if stored.nbytes > BLOCK_BYTES:
        raise ProxedgeError(f"{stored} has shape {stored.shape}. Save a single short string.")
    return as_text(stored.read(), stored.name, stored.path)
