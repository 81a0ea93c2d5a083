"""3-D Cartesian k-space as slices, by a Fourier transform along an axis that is fully sampled."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.fft

from proxedge.errors import ProxedgeError
from proxedge.files.raw.kspace import MAPS, MAX_COILS, masked_scan, transformed
from proxedge.files.stored import Stored, as_stack
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack


def full_axis(measured: np.ndarray, path: Path) -> int:
    """Of `[partitions, lines, samples]`, the first along which every line is whole or absent.

    Failing that, it is the readout, if that is only cut short alike in every line.
    """
    for axis in (0, 2, 1):
        if np.array_equal(measured.any(axis), measured.all(axis)):
            return axis
    if np.array_equal(measured, _whole_lines(measured)):
        return 2
    raise ProxedgeError(
        f"The 3-D k-space of {path} is undersampled along all three axes. One of them must be a "
        "fully sampled readout. Check its mask."
    )


def _whole_lines(measured: np.ndarray) -> np.ndarray:
    return np.asarray(measured.any(2, keepdims=True) & measured.any((0, 1)))


def sliced(kspace: np.ndarray, measured: np.ndarray, axis: int, kept: slice, path: Path) -> Scan:
    """The `kept` slices of `[coils, partitions, lines, samples]`, which is overwritten."""
    for coil in kspace:
        coil[:] = transformed(scipy.fft.ifft, coil, axis)
    slices = Stack.of(np.moveaxis(kspace, 1 + axis, 0)[kept])
    return masked_scan(slices, np.asarray(measured.any(axis)), path)


def volume_scan(arrays: Mapping[str, Stored], name: str) -> Scan:
    """From `[1, coils, partitions, lines, samples]`."""
    stored, path = arrays[name], arrays[name].path
    kspace = _volume(stored)
    if "mask" in arrays:
        measured = _mask(arrays["mask"], kspace.shape[1:])
        kspace *= measured
    else:  # a sample may be 0 by chance, in a line that was measured
        found = np.asarray(kspace.any(0))
        measured = lines if found.sum() > 0.98 * (lines := _whole_lines(found)).sum() else found
    axis = full_axis(measured, path)
    if axis and "truth" in arrays:
        raise ProxedgeError(
            f"{path} is sliced along axis {axis} of its volume, and its 'truth' along the first. "
            "Save both with the readout as the first of the three axes."
        )
    scan = sliced(kspace, measured, axis, slice(None), path)
    maps = next((np.moveaxis(_volume(arrays[n]), 1 + axis, 0) for n in MAPS if n in arrays), None)
    notes = {"sliced_along_axis": axis}
    return replace(scan, maps=None if maps is None else Stack.of(maps), notes=notes)


def _volume(stored: Stored) -> np.ndarray:
    stored.check_readable()
    shape = stored.shape
    if stored.dtype.kind != "c" or len(shape) != 5 or shape[0] != 1 or shape[1] > MAX_COILS:
        raise ProxedgeError(
            f"{stored} has shape {shape} and type {stored.dtype}. Save one complex volume, as [1, "
            f"coils, partitions, lines, samples], with at most {MAX_COILS} coils."
        )
    stored.check_size(stored.nbytes)
    return np.array(as_stack(stored.squeezed(0), 3), np.complex64)


def _mask(stored: Stored, shape: tuple[int, ...]) -> np.ndarray:
    """One with two axes chooses among partitions and lines."""
    stored.check_readable()
    sides = (*stored.shape, 1) if len(stored.shape) == 2 else stored.shape
    wanted = (1,) * (len(sides) - 3) + shape
    if len(sides) < 3 or any(side not in (1, n) for side, n in zip(sides, wanted, strict=True)):
        raise ProxedgeError(
            f"{stored} has shape {stored.shape}, and the volume {shape}. Save 0s and 1s as "
            "[partitions, lines], or in the volume's shape."
        )
    return np.broadcast_to(stored.read().reshape(sides[-3:]) != 0, shape)
