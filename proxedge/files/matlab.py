"""MATLAB files. Arrays have the axes that MATLAB's `size` shows, and structs are flattened."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.native.npz import MAX_BYTES
from proxedge.files.raw import hdf5
from proxedge.files.stored import Index, Stored, reading


def read_matlab(path: Path) -> dict[str, Stored]:
    """A struct's field goes by its own name, or as `struct.field` where two would share one."""
    import scipy.io

    with reading(path, "MATLAB"), path.open("rb") as stream:
        is_hdf5 = scipy.io.matlab.matfile_version(stream)[0] == 2
    found = dict(_version_7_3(path) if is_hdf5 else _version_5(path))
    fields = {name: name.rpartition(".")[2] for name in found}
    uses = Counter(fields.values())
    return {field if uses[field] == 1 else name: found[name] for name, field in fields.items()}


def _version_5(path: Path) -> Iterator[tuple[str, Stored]]:
    """This format cannot be read in parts."""
    import scipy.io

    def leaves(name: str, value: Any) -> Iterator[tuple[str, Stored]]:
        if not isinstance(value, np.ndarray):
            return
        if value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                yield from leaves(f"{name}.{field}", value[field].item())
        elif value.dtype.kind in "biufcU" and value.size:
            yield name, Stored.of(value, path, name)

    with reading(path, "MATLAB"), path.open("rb") as stream:
        values = sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(stream))
        if max(8 * values, path.stat().st_size) > MAX_BYTES:
            raise ProxedgeError(
                f"{path} is over the limit of {MAX_BYTES // 2**30} GiB for what is read at one "
                "time. Save it with `-v7.3`, which can be read in parts."
            )
        classes = {name: kind for name, _, kind in scipy.io.whosmat(stream)}
        variables = scipy.io.loadmat(stream)
    for name, value in variables.items():
        # MATLAB writes doubles that are whole numbers as integers.
        narrowed = classes.get(name) == "double" and value.dtype.kind in "iu"
        if not name.startswith("__"):
            yield from leaves(name, value.astype(float) if narrowed else value)


def _version_7_3(path: Path) -> Iterator[tuple[str, Stored]]:
    with hdf5.opened(path) as file:
        for inner, dataset in hdf5.datasets(file).items():
            if inner.startswith("#") or dataset.attrs.get("MATLAB_empty"):
                continue
            name, stored = inner.replace("/", "."), hdf5.stored(path, dataset)
            if hdf5.text(dataset.attrs.get("MATLAB_class", "")) == "char":
                letters = stored.read().T.astype("<u2").tobytes().decode("utf-16-le", "replace")
                yield name, Stored.of(np.array([letters]), path, name)
            elif stored.dtype.kind in "biufc":
                yield name, _transposed(stored, name)


def _transposed(stored: Stored, name: str) -> Stored:
    def part(index: Index) -> np.ndarray:
        rest = [slice(None)] * (len(stored.shape) - len(index))
        return stored.part((*rest, *index[::-1])).T

    return Stored(stored.path, name, stored.shape[::-1], stored.dtype, part)
