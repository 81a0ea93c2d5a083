"""Where an HDF5 dataset's values lie, and whether they are all there.

For what is missing, HDF5 gives a fill value and no error: a chunk that was never written, the lost
source of a virtual dataset, the end of a raw file that was cut short.
"""

import math
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError

_MAX_DEPTH = 8  # of virtual datasets that are made of others. HDF5 crashes on a circle of them.
_LEAST_WRITTEN = 1 / 64  # of a large sparse array
_SMALL_BYTES = 2**24

Box = tuple[np.ndarray, np.ndarray]
"""The first and the last index along each axis."""


def open_file(path: Path) -> Any:
    import h5py

    # Without a lock, files on read-only and network disks open too.
    return h5py.File(path, "r", locking=False)


def open_item(group: Any, name: str) -> Any:
    """A member, or None if its link leads nowhere."""
    import h5py

    try:
        if group.get(name, getclass=True) is not h5py.Dataset:
            return group[name]
    except (KeyError, RuntimeError, OSError):
        if isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise
        return None
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_efile_prefix(b"${ORIGIN}")  # else raw files are sought in the working directory
    return h5py.Dataset(h5py.h5d.open(group.id, name.encode(), access), readonly=True)


def check_storage(
    dataset: Any, what: str, *, sparse: bool = False, box: Box | None = None, depth: int = 0
) -> bool:
    """Refuse a dataset that lacks values, in `box` if given. Say if it is compressed by frames."""
    if not dataset.size:
        return False
    if dataset.is_virtual:
        return _check_sources(dataset, what, sparse, depth)
    if dataset.external:
        _check_raw_files(dataset, what)
        return False
    share = _written_share(dataset, box)
    may_lack = sparse and not np.frombuffer(np.asarray(dataset.fillvalue).tobytes(), "u1").any()
    if share < 1 and not (may_lack and (share >= _LEAST_WRITTEN or dataset.nbytes < _SMALL_BYTES)):
        amount = f"only {math.floor(100 * share)}% of it was" if share else "none of it was"
        raise ProxedgeError(
            f"{what} has shape {dataset.shape}, but {amount} ever written. If the scan was cut "
            "short, save the part that was measured."
        )
    filtered = _load_filters(dataset, what)
    return filtered and dataset.ndim > 1 and dataset.chunks[1] >= dataset.shape[1]


def is_blank(dataset: Any) -> bool:
    """Whether a dataset was declared, and then never written to."""
    return not (dataset.is_virtual or dataset.external or dataset.id.get_storage_size())


def _written_share(dataset: Any, box: Box | None) -> float:
    if dataset.chunks is None:
        return float(not is_blank(dataset))
    box = box or (np.zeros(dataset.ndim, int), np.array(dataset.shape) - 1)
    first, last = (corner // dataset.chunks for corner in box)
    offsets: list[tuple[int, ...]] = []
    dataset.id.chunk_iter(lambda chunk: offsets.append(chunk.chunk_offset))
    written = np.reshape(offsets, (-1, dataset.ndim)) // dataset.chunks
    inside = ((first <= written) & (written <= last)).all(1)
    return int(inside.sum()) / math.prod((last - first + 1).tolist())


def _load_filters(dataset: Any, what: str) -> bool:
    """Whether it has any."""
    import h5py

    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(index) for index in range(settings.get_nfilters())]
    for number, _, _, name in filters:
        if not h5py.h5z.filter_avail(number):
            import hdf5plugin  # noqa: F401 - registers bitshuffle, LZ4, Blosc, Zstandard and more

        if not h5py.h5z.filter_avail(number):
            raise ProxedgeError(
                f"{what} is compressed by HDF5 filter {number} {name.decode(errors='replace'):.40}"
                ", which is not installed. Set HDF5_PLUGIN_PATH, or save it with gzip."
            )
    return bool(filters)


def _check_raw_files(dataset: Any, what: str) -> None:
    left = dataset.nbytes
    for name, offset, size in dataset.external:
        file, needed = Path(dataset.file.filename).parent / name, min(size, left)
        if needed and not (file.is_file() and file.stat().st_size >= offset + needed):
            fault = "cut short" if file.is_file() else "missing"
            raise ProxedgeError(
                f"{what} keeps its values in {file}, which is {fault}. Copy that file again."
            )
        left -= needed


def _check_sources(dataset: Any, what: str, sparse: bool, depth: int) -> bool:
    if depth > _MAX_DEPTH:
        raise ProxedgeError(
            f"{what} is a virtual dataset that names itself as a source. Copy its values into a "
            "plain dataset."
        )
    covered = _selection(dataset.shape)
    sources = defaultdict(list)
    for mapping in dataset.virtual_sources():
        sources[mapping.file_name, mapping.dset_name].append(mapping)
        _select(covered, mapping.vspace)
    packed = False
    for (name, inner), mappings in sources.items():
        source = f"'{inner}' in {'the same file' if name == '.' else name}"
        file = _source_file(Path(dataset.file.filename), name.replace("%%", "%"), what)
        with open_file(file) as opened:
            item = open_item(opened, inner.replace("%%", "%"))
            if not hasattr(item, "shape") or (box := _used(item, dataset, mappings)) is None:
                raise ProxedgeError(
                    f"{what} is a virtual dataset, and its source {source} is missing or cut "
                    "short. Copy that file again."
                )
            about = f"{source}, a source of {what}," if depth == 0 else what
            packed |= check_storage(item, about, sparse=sparse, box=box, depth=depth + 1)
    share = covered.get_select_npoints() / dataset.size
    if share < 1 and not (sparse and share >= _LEAST_WRITTEN and dataset.fillvalue == 0):
        raise ProxedgeError(
            f"{what} is a virtual dataset, and only {math.floor(100 * share)}% of it has a source. "
            "Save the part that was measured."
        )
    return packed


def _source_file(holder: Path, name: str, what: str) -> Path:
    """The file that HDF5 will take, of the places where it looks."""
    if name == ".":
        return holder
    if "%b" in name:
        raise ProxedgeError(
            f"{what} is a virtual dataset whose sources are named by a pattern, {name}, so a "
            "missing source would go unnoticed. Copy its values into a plain dataset."
        )
    given = Path(name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(holder.parent))
    folders: list[str | Path] = [
        *filter(None, prefixes.split(os.pathsep)),
        holder.parent,
        "",
        holder.resolve().parent,
    ]
    places = [Path(folder, given.name if given.is_absolute() else given) for folder in folders]
    for place in [given, *places] if given.is_absolute() else places:
        if place.is_file():
            return place
    raise ProxedgeError(
        f"{what} is a virtual dataset, and its source {name} is missing. Put that file beside it."
    )


def _used(source: Any, dataset: Any, mappings: list[Any]) -> Box | None:
    """The part of a source that the mappings take, or None if it has less than they ask for."""
    used = _selection(source.shape)
    for mapping in mappings:
        given, wanted = _selection(source.shape), _selection(dataset.shape)
        for space in (given, used):
            _select(space, mapping.src_space)
        _select(wanted, mapping.vspace)
        if given.get_select_npoints() < wanted.get_select_npoints():
            return None
    first, last = used.get_select_bounds()
    return np.array(first), np.array(last)


def _selection(shape: tuple[int, ...]) -> Any:
    """Of nothing, to begin with."""
    import h5py

    space = h5py.h5s.create_simple(shape or (1,))
    space.select_none()
    return space


def _select(space: Any, other: Any) -> None:
    """Add what `other` selects, as far as `space` reaches. Selections can be unlimited."""
    from h5py import h5s

    origin, ones = (0,) * len(space.shape), (1,) * len(space.shape)
    if other.get_select_type() == h5s.SEL_ALL:
        space.select_hyperslab(origin, ones, ones, space.shape, h5s.SELECT_OR)
    elif other.get_select_type() == h5s.SEL_NONE:
        return
    elif other.is_regular_hyperslab():
        start, stride, count, block = other.get_regular_hyperslab()
        count, block = (
            tuple(side if n == h5s.UNLIMITED else n for n, side in zip(x, space.shape, strict=True))
            for x in (count, block)
        )
        space.select_hyperslab(start, count, stride, block, h5s.SELECT_OR)
    else:
        for first, last in other.get_select_hyper_blocklist():
            space.select_hyperslab(tuple(first), ones, ones, tuple(last - first + 1), h5s.SELECT_OR)
    if space.get_select_npoints() and not space.select_valid():
        space.select_hyperslab(origin, ones, ones, space.shape, h5s.SELECT_AND)
