"""MATLAB files. Arrays have the axes that MATLAB's `size` shows, and structs are flattened."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.native.npz import MAX_BYTES
from proxedge.files.raw import hdf5
from proxedge.files.stored import BLOCK_BYTES, Index, Stored, reading

_NO_ARRAY = (
    "is a cell, a string, a table or another object. Save a numeric or char array, as from "
    "cell2mat(x) or char(x)."
)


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

    with reading(path, "MATLAB"), path.open("rb") as stream:
        listed = scipy.io.whosmat(stream)
        values = sum(math.prod(shape) for _, shape, kind in listed if kind != "sparse")
        if max(8 * values, path.stat().st_size) > MAX_BYTES:
            raise ProxedgeError(
                f"{path} is over the limit of {MAX_BYTES // 2**30} GiB for what is read at one "
                "time. Save it with `-v7.3`, which can be read in parts."
            )
        leaves = dict(_leaves(scipy.io.loadmat(stream)))
        # MATLAB writes doubles that are whole numbers as integers. `mat_dtype` restores them, but
        # drops imaginary parts, so it is used for nothing else.
        narrowed = [name for name, value in leaves.items() if value.dtype.kind in "iu"]
        with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
            variables = [name.partition(".")[0] for name in narrowed]
            typed = dict(
                _leaves(scipy.io.loadmat(stream, mat_dtype=True, variable_names=variables))
            )
    for name, value in (leaves | {name: typed[name] for name in narrowed}).items():
        if not isinstance(value, np.ndarray):
            yield name, _sparse(path, name, value.tocsc())
        elif value.dtype.kind in "biufcU":
            yield name, Stored.of(value, path, name)
        else:
            yield name, _unreadable(path, name, _NO_ARRAY)


def _leaves(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    from scipy.io.matlab import MatlabOpaque

    for field, value in fields.items():
        if field.startswith("__") or not hasattr(value, "dtype") or 0 in value.shape:
            continue
        if isinstance(value, MatlabOpaque):  # at the top, an object holds its own name
            own = value.item(0)[0] if field == "None" else field
            yield prefix + (own.decode() if isinstance(own, bytes) else str(own)), value
        elif value.dtype.names and value.size == 1:
            inner = {name: value[name].item() for name in value.dtype.names}
            yield from _leaves(inner, f"{prefix}{field}.")
        else:
            yield prefix + field, value


def _version_7_3(path: Path) -> Iterator[tuple[str, Stored]]:
    with hdf5.opened(path) as root:
        groups, seen = [root], set()
        for group in groups:
            for node in group.members():
                name = node.name.replace("/", ".")
                if name.startswith("#") or node.attribute("MATLAB_empty") not in ("", "0"):
                    continue
                if not node.is_group or node.attribute("MATLAB_sparse"):
                    yield name, _variable(node, name)
                elif node.item.id not in seen:
                    seen.add(node.item.id)
                    groups.append(node)


def _variable(node: hdf5.Node, name: str) -> Stored:
    """A fault in it matters only if it is read."""
    import scipy.sparse

    if node.attribute("MATLAB_object_decode") or (not node.is_group and node.item.dtype.hasobject):
        return _unreadable(node.path, name, _NO_ARRAY)
    try:
        if node.is_group:
            parts = {part.basename: part.array().read() for part in node.members()}
            shape = int(node.attribute("MATLAB_sparse")), len(parts["jc"]) - 1
            entries: Any = parts.get("data", []), parts.get("ir", []), parts["jc"]
            matrix = scipy.sparse.csc_array(entries, shape)
            matrix.check_format()
            return _sparse(node.path, name, matrix)
        # `matfile` grows an array without writing its zeros.
        stored = node.array(sparse=True)
    except ProxedgeError as error:
        return _unreadable(node.path, name, f"cannot be read: {error}")
    stored = replace(stored.transposed(range(len(stored.shape))[::-1]), name=name)
    if node.attribute("MATLAB_class") != "char":
        return stored
    if stored.nbytes > BLOCK_BYTES:
        return _unreadable(node.path, name, "is too long a text. Save a short one.")
    letters = stored.read().astype("<u2").tobytes().decode("utf-16-le", "replace")
    return Stored.of(np.array([letters]), node.path, name)


def _sparse(path: Path, name: str, matrix: Any) -> Stored:
    return Stored(path, name, matrix.shape, matrix.dtype, lambda index: matrix.toarray()[index])


def _unreadable(path: Path, name: str, why: str) -> Stored:
    """It stays under its name, so that a mask or angles are never passed over."""

    def part(index: Index) -> np.ndarray:
        raise ProxedgeError(f"'{name}' in {path} {why}")

    return Stored(path, name, (), np.dtype(object), part)
