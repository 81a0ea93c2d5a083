"""ISMRMRD's HDF5 layout: a table of readouts. Each becomes a row of k-space."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.native.npz import MAX_BYTES, as_slices
from proxedge.files.raw import hdf5
from proxedge.files.raw.kspace import MAX_COILS, masked_scan, non_cartesian, volumetric
from proxedge.files.raw.mrd_header import Encoding, on_image_grid, read_encoding
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

DATA, _HEADER = "dataset/data", "dataset/xml"
MAX_READOUTS = 2**21
_BLOCK = 256
_COUNTERS = ("repetition", "phase", "set", "contrast", "slice")

# Flags, by their numbers in the standard.
_CALIBRATION, _ALSO_IMAGING, _REVERSED = (20,), (21,), (22,)
_NOT_IMAGING = (19, 23, 24, 26, 27, 28, 29, 30, 31)  # noise, navigators, dummy scans and the like


def is_ismrmrd(datasets: Mapping[str, Any]) -> bool:
    fields = datasets[DATA].dtype.names if DATA in datasets else None
    return {"head", "data"} <= set(fields or ()) and _HEADER in datasets


def ismrmrd_scan(path: Path, datasets: Mapping[str, Any]) -> tuple[Scan, str]:
    """The scan, and its patient's ID or an empty string. Repeated lines are averaged."""
    encoding = read_encoding(path, datasets[_HEADER])
    numbers, heads = _imaging_readouts(path, datasets[DATA], encoding)
    rows, starts, stops = _places(path, heads, encoding)
    counters = np.stack([heads["idx"][name] for name in _COUNTERS], 1)
    images, image_of = np.unique(counters, axis=0, return_inverse=True)
    members = np.split(np.argsort(image_of, kind="stable"), np.cumsum(np.bincount(image_of))[:-1])
    shape = (int(heads["active_channels"][0]), *encoding.matrix[::-1])
    if (heads["active_channels"] != shape[0]).any() or not 0 < shape[0] <= MAX_COILS:
        raise ProxedgeError(
            f"Every readout of {path} must have the same 1 to {MAX_COILS} coils. Convert it again."
        )
    if 8 * np.prod(shape) > MAX_BYTES:
        raise ProxedgeError(
            f"A slice of {path} has shape {shape}, over the limit of {MAX_BYTES // 2**30} GiB. "
            "Compress its coils."
        )

    def times_measured(readouts: np.ndarray) -> np.ndarray:
        times = np.zeros(shape[1:], np.float32)
        for i in readouts:
            times[rows[i], starts[i] : stops[i]] += 1
        return times

    mask = times_measured(members[0]) > 0
    if any(((times_measured(readouts) > 0) != mask).any() for readouts in members[1:]):
        raise ProxedgeError(
            f"The slices or repetitions of {path} measure different lines. Save one file for each "
            "sampling pattern."
        )

    def slices() -> Iterator[np.ndarray]:
        for readouts in members:
            kspace = np.zeros(shape, np.complex64)
            with hdf5.opened(path) as file:
                for i, values in zip(readouts, file[DATA][numbers[readouts]]["data"], strict=True):
                    line = values.view(np.complex64).reshape(shape[0], -1)
                    line = line[:, heads["discard_pre"][i] :][:, : stops[i] - starts[i]]
                    kspace[:, rows[i], starts[i] : stops[i]] += line
            kspace /= np.maximum(times_measured(readouts), 1)
            yield as_slices(kspace, DATA, path, rank=3, real=False)[0]

    scan = masked_scan(Stack((len(images), *shape), slices), mask, path)
    sizes = {name: len(set(column)) for name, column in zip(_COUNTERS, images.T, strict=True)}
    if len(images) > sizes["slice"]:
        order = {name: size for name, size in sizes.items() if size > 1}
        scan = replace(scan, notes={**scan.notes, "slices_run_over": order})
    return on_image_grid(scan, encoding, readout_axis=-1), encoding.patient


def _flagged(heads: np.ndarray, flags: tuple[int, ...]) -> np.ndarray:
    return heads["flags"] & np.uint64(sum(1 << flag - 1 for flag in flags)) != 0


def _imaging_readouts(path: Path, table: Any, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Their numbers in the table, and their headers."""
    if not 0 < len(table) <= MAX_READOUTS:
        raise ProxedgeError(
            f"{path} has {len(table):,} readouts. Save from 1 to {MAX_READOUTS:,} in a file."
        )
    # Asking HDF5 for the headers alone would read the samples too, and never free them.
    heads = np.concatenate(
        [table[i : i + _BLOCK]["head"].copy() for i in range(0, len(table), _BLOCK)]
    )
    skipped = _flagged(heads, _NOT_IMAGING) | (heads["encoding_space_ref"] != 0)
    if encoding.separate_calibration:  # another sequence's lines, in another contrast
        skipped |= _flagged(heads, _CALIBRATION) & ~_flagged(heads, _ALSO_IMAGING)
    numbers = np.flatnonzero(~skipped)
    heads = heads[numbers]
    if not len(heads):
        raise ProxedgeError(f"{path} holds only noise or calibration. Name the imaging scan.")
    if _flagged(heads, _REVERSED).any():
        raise non_cartesian(path, "its readouts run both ways, as in EPI")
    if np.ptp(heads["idx"]["kspace_encode_step_2"]):
        raise volumetric(path, "it has a second phase encoding")
    return numbers, heads


def _places(path: Path, heads: np.ndarray, encoding: Encoding) -> tuple[np.ndarray, ...]:
    """Each readout's row, first column and end, such that the stated centre is at n // 2."""
    columns, lines = encoding.matrix
    centre = lines // 2 if encoding.lines is None else encoding.lines[2]
    rows = heads["idx"]["kspace_encode_step_1"].astype(int) - centre + lines // 2
    length, middle, before, after = (
        heads[name].astype(int)
        for name in ("number_of_samples", "center_sample", "discard_pre", "discard_post")
    )
    # A whole readout has one place, and its centre is often left unset.
    starts = np.where(length == columns, 0, columns // 2 - middle) + before
    stops = starts + length - before - after
    if rows.min() < 0 or rows.max() >= lines or starts.min() < 0 or stops.max() > columns:
        raise ProxedgeError(
            f"Readouts of {path} fall outside its encoded matrix of {columns} × {lines}. Correct "
            "the matrix, or the centre of k-space, in its header."
        )
    return rows, starts, stops
