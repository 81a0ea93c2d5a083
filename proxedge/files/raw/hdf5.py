"""The HDF5 container."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.files.stored import Index, Stored, reading

SUFFIXES = (".h5", ".hdf5", ".hdf", ".mrd", ".ismrmrd", ".nxs")


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    import h5py

    # Without a lock, files on read-only and network disks open too.
    with reading(path, "HDF5"), h5py.File(path, "r", locking=False) as file:
        yield file


def datasets(file: Any) -> dict[str, Any]:
    """Every dataset that holds something, by its full name."""
    found = {}

    def visit(name: str, item: Any) -> None:
        if getattr(item, "shape", None) is not None:
            found[name] = item

    file.visititems(visit)
    return found


def stored(path: Path, dataset: Any) -> Stored:
    """A dataset that can still be read once its file is closed."""
    name, shape = dataset.name, dataset.shape
    pairs = dataset.dtype.names == ("real", "imag")

    def part(index: Index) -> np.ndarray:
        with opened(path) as file:
            values = np.asarray(file[name][index])
        return values["real"] + 1j * values["imag"] if pairs else values

    dtype = np.result_type(dataset.dtype[0], 1j) if pairs else dataset.dtype
    plain = Stored(path, name.lstrip("/"), shape, dtype, part)
    if dataset.compression is None or len(shape) < 2 or dataset.chunks[1] < shape[1]:
        return plain
    # Each frame is compressed by itself, so reading across frames would unpack them all each time.
    return Stored(path, plain.name, shape, dtype, part, lambda: iter(plain.stack()))


def text(value: Any) -> str:
    """An attribute or a small dataset that holds one string."""
    one = np.ravel(value)[0]
    return (one.decode(errors="replace") if isinstance(one, bytes) else str(one)).strip()
