"""The HDF5 container: names, the links behind them, and what attributes say about values."""

import math
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.hdf5_storage import check_storage, open_file, open_item
from proxedge.files.stored import Index, Stored, as_numbers, reading

SUFFIXES = (".h5", ".hdf5", ".hdf", ".mrd", ".ismrmrd", ".nxs", ".nx")
_COMPLEX = ({"real", "imag"}, {"re", "im"}, {"r", "i"})
_MISSING = ("_FillValue", "missing_value")
_MAX_TEXT_BYTES = 2**24


@contextmanager
def opened(path: Path) -> Iterator["Node"]:
    """The file's root group."""
    with reading(path, "HDF5"), open_file(path) as file:
        yield Node(path, "", file)


@dataclass(frozen=True)
class Node:
    """A group or a dataset, under the name that leads to it from `path`, through any links."""

    path: Path
    name: str
    item: Any

    def __str__(self) -> str:
        return f"'{self.name or '/'}' in {self.path}"

    @property
    def is_group(self) -> bool:
        return not hasattr(self.item, "dtype")

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.item, "shape", None) or ()

    @property
    def basename(self) -> str:
        return posixpath.basename(self.name)

    def __getitem__(self, name: str) -> "Node":
        """A member that must be there. No name stands for the group itself."""
        if (node := self.get(name) if name else self) is None:
            raise ProxedgeError(f"{self} has no '{name}'. Convert the scan again.")
        return node

    def get(self, *names: str) -> "Node | None":
        """The first of these members that there is. A link that leads nowhere is refused."""
        for name in names:
            node: Node | None = self
            for part in name.split("/"):
                node = node and node._member(part)
            if node is not None:
                return node
        return None

    def _member(self, part: str) -> "Node | None":
        if not self.is_group or not part or not self.item.id.links.exists(part.encode()):
            return None
        name = posixpath.join(self.name, part)
        if (item := open_item(self.item, part)) is None:
            link = self.item.get(part, getlink=True)
            where = f" in {link.filename}" if hasattr(link, "filename") else ""
            raise ProxedgeError(
                f"'{name}' in {self.path} is a link to '{link.path}'{where}, which cannot be "
                "reached. Put the linked file beside this one, or correct the link."
            )
        holds_nothing = hasattr(item, "dtype") and getattr(item, "shape", None) is None
        return None if holds_nothing else Node(self.path, name, item)

    def members(self) -> list["Node"]:
        """Those that can be reached."""
        parts = [part for part in self.item if isinstance(part, str)] if self.is_group else []
        reached = (self._member(part) for part in parts if open_item(self.item, part) is not None)
        return [node for node in reached if node is not None]

    def datasets(self) -> Iterator["Node"]:
        """Every one below this group, the nearest first. No group is entered twice."""
        groups, seen = [self], {self.item.id}
        for group in groups:
            for node in group.members():
                if not node.is_group:
                    yield node
                elif node.item.id not in seen:
                    seen.add(node.item.id)
                    groups.append(node)

    def attribute(self, name: str) -> str:
        """As text, which is empty if there is none. A list is joined by colons."""
        values = np.ravel(self.item.attrs.get(name, []))
        return ":".join(map(_text, values))

    def text(self) -> str:
        """The one string that a dataset holds, or nothing."""
        if self.is_group or math.prod(self.shape) != 1 or self.item.nbytes > _MAX_TEXT_BYTES:
            return ""
        return _text(np.ravel(self.item[()])[0])

    def numbers(self) -> np.ndarray:
        """A number, or a list of them."""
        return np.array(as_numbers(self.array()))

    def array(self, *, sparse: bool = False) -> Stored:
        """The values, which can still be read once the file is closed.

        `sparse` says that the layout may leave parts unwritten, and means zeros by that.
        """
        if self.is_group:
            raise ProxedgeError(
                f"{self} is a group, and not an array. Save an array under that name."
            )
        packed = check_storage(self.item, str(self), sparse=sparse)
        path, name, decode = self.path, self.name, _Decoding.of(self)

        def part(index: Index) -> np.ndarray:
            with opened(path) as root:
                return decode(np.asarray(open_item(root.item, name)[index]))

        dtype = decode(np.zeros(1, self.item.dtype)).dtype
        plain = Stored(path, name, self.shape, dtype, part)
        # Where frames are compressed one by one, each read across frames would unpack them all.
        return plain.by_frames() if packed else plain


def _text(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.strip("\0\ufeff \t\r\n")


@dataclass(frozen=True)
class _Decoding:
    """From stored numbers to the values that they stand for."""

    scale: float
    offset: float
    missing: tuple[float, ...]

    @classmethod
    def of(cls, node: Node) -> "_Decoding":
        """netCDF adds its offset after scaling, and NeXus before."""
        stated = {
            name: float(np.ravel(value)[0])
            for name in ("scale_factor", "add_offset", "scaling_factor", "offset", *_MISSING)
            if np.size(value := node.item.attrs.get(name, [])) == 1
            and np.asarray(value).dtype.kind in "iuf"
        }
        scale, factor = stated.get("scale_factor", 1), stated.get("scaling_factor", 1)
        offset = stated.get("add_offset", 0) + factor * stated.get("offset", 0)
        missing = tuple(stated[name] for name in _MISSING if name in stated)
        return cls(scale * factor, offset, missing)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        fields = values.dtype.names or ()
        if {field.lower() for field in fields} in _COMPLEX:
            imaginary, real = sorted(fields, key=str.lower)
            values = np.asarray(values[real] + np.complex64(1j) * values[imaginary])
        if self == _Decoding(1, 0, ()) or values.dtype.kind not in "iufc":
            return values
        decoded = values.astype(np.result_type(values, np.float32)) * self.scale + self.offset
        return np.where(np.isin(values, self.missing), np.nan, decoded)
