"""ISMRMRD's HDF5 layout: a header, and a table of readouts."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.native.npz import MAX_BYTES
from proxedge.files.raw import mrd_readouts
from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.kspace import masked_scan, settled
from proxedge.files.raw.mrd_coils import coil_noise, maps_from
from proxedge.files.raw.mrd_grid import Regridding
from proxedge.files.raw.mrd_header import Encoding, Header, echo_planar
from proxedge.files.raw.mrd_placement import Placed, completed, placed
from proxedge.files.raw.mrd_readouts import PARTITION, REVERSED, Readouts
from proxedge.files.raw.mrd_slices import Slices
from proxedge.files.raw.mrd_trajectory import trajectory_scan
from proxedge.files.raw.mrd_volume import volume_scan
from proxedge.files.subjects import subject_of
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

TITLE = "ISMRMRD (/dataset/data)"
_LEAST_MEASURED = 1 / 256


def read(root: Node) -> Scan | None:
    if (found := _dataset(root)) is None:
        return None
    header, table = Header.of(found[0]), Readouts.of(found[1])
    lines = mrd_readouts.encoded_lines(table)
    space = mrd_readouts.image_space(lines)
    encoding = header.encoding(space)
    image, reference = mrd_readouts.image_and_reference(lines, space, encoding.separate_calibration)
    slices = Slices.of(image)
    if not encoding.is_cartesian or (
        not encoding.trajectory and image.field("trajectory_dimensions").any()
    ):
        scan = trajectory_scan(image, slices, encoding)
        sides, pixel = scan.image.get("size", (0, 0))[::-1], scan.image.get("pixel_mm")
        place = _place(slices, sides, pixel and (sides[0] * pixel, sides[1] * pixel), encoding)
    else:
        _refuse_echo_planar(image, slices)
        encoding = completed(encoding, image)
        centre = encoding.lines and encoding.lines[2]
        everything = placed(image, encoding.encoded.matrix, centre)
        # The readouts decide: some headers give the number of slices as that of partitions.
        if np.ptp(image.field(PARTITION)):
            scan, place = volume_scan(everything, slices, encoding)
        else:
            grid = Regridding.of(root.path, encoding, everything.shape, readout_axis=-1)
            scan = settled(grid.scan(_scan(everything, slices)))
            scan = replace(scan, maps=maps_from(reference, header, encoding, slices, grid, scan))
            place = _place(slices, grid.sides, grid.fov_mm, encoding)
    tags, counts = header.tags(), slices.runs_over()
    if tags.keys() & {"PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID"}:
        place["dicom"] = tags | {"Modality": "MR"}
    size = scan.data.shape[-2:] if scan.trajectory is None else scan.image.get("size", ())
    return replace(
        scan,
        coil_noise=coil_noise(table, scan.data.shape[1]),
        subject=subject_of(tags["PatientID"]) if "PatientID" in tags else None,
        source=place | {"size": list(size)} if place else None,
        notes={"slices_run_over": counts} if counts else scan.notes,
    )


def _dataset(root: Node) -> tuple[Node, Node] | None:
    """The header and the table, from the group named `dataset` or else from the only one."""
    usual = root.get("dataset")
    tables = [
        (group, table)
        for group in ([usual] if usual else [root, *root.members()])
        if (table := group.get("data")) and not table.is_group
        if {"head", "data"} <= set(table.item.dtype.names or ())
    ]
    if not tables:
        return None
    if len(tables) > 1:
        names = ", ".join(group.name for group, _ in tables[:8])
        raise ProxedgeError(f"{root.path} holds several scans ({names}). Save one in each file.")
    group, table = tables[0]
    if (header := group.get("xml")) is None:
        raise ProxedgeError(f"{group} has readouts, but no header, 'xml'. Convert the scan again.")
    return header, table


def _refuse_echo_planar(image: Readouts, slices: Slices) -> None:
    backwards = image.flagged(REVERSED)
    if any(backwards[own].any() and not backwards[own].all() for own in slices.members):
        raise echo_planar(image.path)


def _scan(lines: Placed, slices: Slices) -> Scan:
    path, count = lines.readouts.path, len(slices.members)
    shape = (int(lines.readouts.field("active_channels")[0]), *lines.shape)
    if 8 * math.prod(shape) > MAX_BYTES:
        raise ProxedgeError(
            f"A slice of {path} has shape {shape}, over the limit of {MAX_BYTES // 2**30} GiB. "
            "Compress its coils."
        )
    measured = lines.readouts.field("number_of_samples").sum()
    if measured < _LEAST_MEASURED * count * math.prod(lines.shape):
        raise ProxedgeError(
            f"The readouts of {path} fill almost none of {count} slice(s) of {shape[1]} × "
            f"{shape[2]}. Check its header and its counters."
        )
    masks = np.stack([lines[own].times_measured() > 0 for own in slices.members])
    data = Stack((count, *shape), lambda: (lines[own].kspace() for own in slices.members))
    return masked_scan(data, masks[0] if (masks == masks[0]).all() else masks, path)


def _place(
    slices: Slices, sides: tuple[int, int], fov_mm: tuple[float, float] | None, encoding: Encoding
) -> dict[str, Any]:
    place: dict[str, Any] = {"thickness": encoding.thickness_mm} if encoding.thickness_mm else {}
    if fov_mm and (planes := slices.planes(sides, fov_mm)) is not None:
        place["planes"] = planes.tolist()
    return place
