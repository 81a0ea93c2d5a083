"""ISMRMRD scans with two phase encodings. Axes are (partition, line, readout)."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.native.npz import MAX_BYTES
from proxedge.files.raw.kspace_volumes import full_axis, sliced
from proxedge.files.raw.mrd_grid import Regridding, centred
from proxedge.files.raw.mrd_header import ALIKE, Encoding, Space
from proxedge.files.raw.mrd_placement import Placed
from proxedge.files.raw.mrd_readouts import PARTITION
from proxedge.files.raw.mrd_slices import Slices
from proxedge.runtime.linear.masks import middle
from proxedge.runtime.scan import Scan

_LEAST_MEASURED = 1 / 256


def volume_scan(lines: Placed, slices: Slices, encoding: Encoding) -> tuple[Scan, dict[str, Any]]:
    """The scan, and where its slices lie. They cut the slab if they can, and else the readout."""
    path = lines.readouts.path
    if len(slices.members) > 1:
        raise ProxedgeError(
            f"{path} holds {len(slices.members)} 3-D scans, as slabs, echoes or repetitions. Save "
            "each in a file of its own."
        )
    kspace, measured = _gathered(lines, encoding)
    axis = full_axis(measured, path)
    down, across = (other for other in range(3) if other != axis)
    fields = (encoding.depth_mm, *encoding.encoded.fov_mm[::-1])
    wanted = (encoding.thickness_mm, *encoding.wanted.fov_mm[::-1])
    shares = [mm / field if field and mm else 1 for mm, field in zip(wanted, fields, strict=True)]
    # The sides at which the encoded field of view has the image's voxels.
    fine = np.divide((encoding.slices, *encoding.wanted.matrix[::-1]), shares).round().astype(int)
    if fine[axis] > ALIKE * measured.shape[axis]:
        kspace, measured = _extended(kspace, measured, axis, int(fine[axis]), path)
    sides = measured.shape
    kept = middle(sides[axis], max(1, round(sides[axis] * min(shares[axis], 1))))
    # Only a readout can be cropped before the image is known.
    in_plane = replace(
        encoding,
        encoded=Space((sides[across], sides[down]), (fields[across], fields[down])),
        wanted=encoding.wanted if axis == 0 else Space((fine[across], fine[down]), (0, 0)),
    )
    grid = Regridding.of(path, in_plane, (sides[down], sides[across]), readout_axis=-1)
    scan = grid.scan(sliced(kspace, measured, axis, kept, path))
    scan = replace(scan, notes={"sliced_along_axis": axis})
    source: dict[str, Any] = {}
    centre, directions = slices.frames[0, 0], slices.frames[0, :0:-1]
    if grid.fov_mm and all(fields) and np.allclose(directions @ directions.T, np.eye(3), atol=1e-2):
        step_mm = fields[axis] / sides[axis]
        steps = directions[[across, down]] * np.divide(grid.fov_mm, grid.sides)[:, None]
        depths = (np.arange(sides[axis])[kept] - sides[axis] // 2) * step_mm
        corners = centre - (np.array(grid.sides) // 2) @ steps + np.outer(depths, directions[axis])
        source = {"planes": [[x, *steps.tolist()] for x in corners.tolist()], "thickness": step_mm}
    return scan, source


def _extended(
    kspace: np.ndarray, measured: np.ndarray, axis: int, side: int, path: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Zero-filled along the axis that is cut into slices, so that their values stay."""
    _check_size((*kspace.shape[: 1 + axis], side, *kspace.shape[2 + axis :]), path)
    kspace *= np.float32(math.sqrt(side / measured.shape[axis]))
    return centred(kspace, side, 1 + axis), centred(measured, side, axis)


def _check_size(shape: tuple[int, ...], path: Path) -> None:
    if 8 * math.prod(shape) > MAX_BYTES:
        raise ProxedgeError(
            f"{path} has shape {shape}, over the limit of {MAX_BYTES // 2**30} GiB. Reduce the "
            "number of coils by coil compression."
        )


def _gathered(lines: Placed, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """K-space `[coils, partitions, lines, samples]`, and which of its entries were measured."""
    readouts, numbers = lines.readouts, lines.readouts.field(PARTITION)
    count = encoding.depth
    places = numbers - encoding.partitions.centre + count // 2
    shape = (int(readouts.field("active_channels")[0]), count, *lines.shape)
    is_empty = readouts.field("number_of_samples").sum() < _LEAST_MEASURED * math.prod(shape[1:])
    if np.ptp(places) >= count or places.min() < -1 or places.max() > count or is_empty:
        raise ProxedgeError(
            f"The readouts of {readouts.path} do not fit its {count} partitions. Correct the "
            "matrix, or the centre of k-space, in its header."
        )
    _check_size(shape, readouts.path)
    kspace, measured = np.zeros(shape, np.complex64), np.zeros(shape[1:], bool)
    for place in np.unique(places):
        own = lines[places == place]
        kspace[:, place % count], measured[place % count] = own.kspace(), own.times_measured() > 0
    return kspace, measured
