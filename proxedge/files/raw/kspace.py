"""Cartesian k-space, as centred `[slices, coils, rows, columns]`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.coils_or_slices import UNSAID
from proxedge.files.stored import Stored, as_stack
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

MAX_COILS = 128
MAPS = ("maps", "sens_maps", "sensitivities", "smaps", "mps")


def transformed(fft: Callable[..., np.ndarray], array: np.ndarray, axis: int) -> np.ndarray:
    """The unitary `fft` along one axis, with both origins at index n // 2."""
    return np.fft.fftshift(fft(np.fft.ifftshift(array, axis), axis=axis, norm="ortho"), axis)


def kspace_scan(arrays: Mapping[str, Stored], name: str) -> Scan:
    """Three axes are taken for one slice's coils, unless each of the first has a truth."""
    stored = arrays[name]
    truths = arrays["truth"].shape[:-2] if "truth" in arrays else ()
    data = coil_stack(stored, single_coil=truths == stored.shape[:1])
    maps = coil_maps(arrays, len(data))
    if maps is not None and maps.shape != data.shape:
        raise ProxedgeError(
            f"{stored.path} has coil maps of shape {maps.shape} for k-space of {data.shape}. "
            "Save them in the same shape, or leave them out to have them estimated."
        )
    mask = read_mask(arrays["mask"], data.shape[-2:], len(data)) if "mask" in arrays else None
    is_unsaid = len(stored.shape) == 3 and maps is None and "truth" not in arrays
    scan = masked_scan(data, mask, stored.path)
    return settled(replace(scan, maps=maps, notes=UNSAID if is_unsaid else {}))


def coil_maps(arrays: Mapping[str, Stored], slices: int) -> Stack | None:
    """One slice's maps serve for all."""
    maps = next((coil_stack(arrays[n], single_coil=False) for n in MAPS if n in arrays), None)
    if maps is None or len(maps) > 1:
        return maps
    return Stack.of(np.broadcast_to(np.asarray(maps), (slices, *maps.shape[1:])))


def coil_stack(stored: Stored, *, single_coil: bool) -> Stack:
    """`single_coil` says that the first of three axes counts slices, not coils."""
    shape = stored.shape
    stored.check_readable()
    if stored.dtype.kind != "c":
        raise ProxedgeError(f"{stored} has type {stored.dtype}. Save complex numbers.")
    has_coils = len(shape) > 3 or (len(shape) == 3 and not single_coil)
    stack = as_stack(stored, 3 if has_coils else 2)
    if not has_coils:
        return Stack((len(stack), 1, *shape[-2:]), lambda: (one[None] for one in stack))
    if shape[-3] > MAX_COILS or shape[-1] <= 32 < shape[-3]:
        raise ProxedgeError(
            f"{stored} has shape {shape}, which would be {shape[-3]} coils of {shape[-2]} × "
            f"{shape[-1]}. Save [slices, coils, rows, columns], with at most {MAX_COILS} coils."
        )
    return stack


def read_mask(stored: Stored, shape: tuple[int, ...], slices: int = 1) -> np.ndarray:
    """A mask as `[rows, columns]`, or as one for each of `slices` if those differ.

    One with a single axis chooses columns.
    """
    stored.check_readable()
    rows, columns = (1, 1, *stored.shape)[-2:]
    fits = rows in (1, shape[0]) and columns in (1, shape[1]) and 0 not in stored.shape
    if not fits or stored.dtype.kind not in "biufc":
        raise ProxedgeError(
            f"{stored} has shape {stored.shape}, and the data are {shape[0]} × {shape[1]}. Save "
            "0s and 1s as [rows, columns], as [columns] or as [rows, 1]."
        )
    masks = stored.read().reshape(-1, rows, columns) != 0
    if (masks == masks[0]).all():
        return np.broadcast_to(masks[0], shape).copy()
    if len(masks) != slices:
        raise ProxedgeError(
            f"{stored} holds {len(masks)} masks that differ. Save one mask that serves every slice."
        )
    return np.broadcast_to(masks, (slices, *shape)).copy()


def settled(scan: Scan) -> Scan:
    """Where each slice has a mask of its own, its zeros stand for that."""
    return scan if scan.mask is None or scan.mask.ndim == 2 else replace(scan, mask=None)


def masked(data: Stack, mask: np.ndarray) -> Stack:
    """With zeros outside the mask."""
    masks = np.broadcast_to(mask, (len(data), *data.shape[-2:]))
    return Stack(data.shape, lambda: map(np.multiply, data, masks))


def masked_scan(data: Stack, mask: np.ndarray | None, path: Path) -> Scan:
    """The scan with zeros outside the mask, once both are found to fit the first slice."""
    if mask is not None and not mask.any():
        raise ProxedgeError(f"The mask of {path} is empty: nothing was measured. Correct it.")
    energy = np.square(np.abs(next(iter(data))), dtype=float).sum(0)
    kept = data
    if mask is not None:
        first = mask.reshape(-1, *energy.shape)[0]
        if energy[~first].any() and np.mean(energy[first] == 0) > 0.25:
            raise ProxedgeError(
                f"The mask of {path} does not fit its k-space, which is 0 at much of what the mask "
                "calls measured, and not 0 elsewhere. Check whether it is transposed or shifted."
            )
        kept, energy = masked(data, mask), energy * first
    _refuse_uncentred(energy, path)
    return Scan(kept, "kspace", image={"units": "magnitude"}, mask=mask)


def _refuse_uncentred(energy: np.ndarray, path: Path) -> None:
    # Noise alone has a highest sample too, at some ten times its mean.
    if energy.any() and energy.max() > 15 * energy[energy > 0].mean():
        peak = np.unravel_index(energy.argmax(), energy.shape)
        if all(at in (0, side - 1) for at, side in zip(peak, energy.shape, strict=True)):
            raise ProxedgeError(
                f"The k-space of {path} has zero frequency in a corner. Move it to the centre "
                "with fftshift."
            )
