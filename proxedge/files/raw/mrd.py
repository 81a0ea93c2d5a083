"""ISMRMRD's HDF5 layout: a header, and a table of readouts. Each becomes a row of k-space."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.native.npz import MAX_BYTES
from proxedge.files.raw import mrd_readouts
from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.kspace import masked_scan, non_cartesian, settled, volumetric
from proxedge.files.raw.mrd_coils import coil_noise, maps_from
from proxedge.files.raw.mrd_grid import Regridding
from proxedge.files.raw.mrd_header import Encoding, Header
from proxedge.files.raw.mrd_placement import Placed, completed, placed
from proxedge.files.raw.mrd_readouts import REVERSED, Readouts
from proxedge.files.raw.mrd_slices import Slices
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
    _refuse_other_encodings(image, slices, encoding)
    encoding = completed(encoding, image)
    everything = placed(image, encoding.encoded.matrix, encoding.lines and encoding.lines[2])
    grid = Regridding.of(root.path, encoding, everything.shape, readout_axis=-1)
    scan, tags = settled(grid.scan(_scan(everything, slices))), header.tags()
    return replace(
        scan,
        maps=maps_from(reference, header, encoding, slices, grid, scan),
        coil_noise=coil_noise(table, scan.data.shape[1]),
        subject=subject_of(tags["PatientID"]) if "PatientID" in tags else None,
        source=_source(tags, slices, grid, encoding.thickness_mm),
        notes={"slices_run_over": counts} if (counts := slices.runs_over()) else {},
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


def _refuse_other_encodings(image: Readouts, slices: Slices, encoding: Encoding) -> None:
    """The readouts decide: some headers give the number of slices as that of partitions."""
    if np.ptp(image.field("kspace_encode_step_2")):
        raise volumetric(image.path, "it has a second phase encoding")
    if not encoding.trajectory and image.field("trajectory_dimensions").any():
        raise non_cartesian(image.path, "its readouts have a trajectory")
    backwards = image.flagged(REVERSED)
    if any(backwards[own].any() and not backwards[own].all() for own in slices.members):
        raise non_cartesian(image.path, "the lines of one image run both ways, as in EPI")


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


def _source(
    tags: dict[str, str], slices: Slices, grid: Regridding, thickness_mm: float
) -> dict[str, Any] | None:
    source: dict[str, Any] = {}
    if grid.fov_mm and (planes := slices.planes(grid.sides, grid.fov_mm)) is not None:
        source["planes"] = planes.tolist()
    if tags.keys() & {"PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID"}:
        source["dicom"] = tags | {"Modality": "MR"}
    if thickness_mm:
        source["thickness"] = thickness_mm
    return source | {"size": list(grid.sides[::-1])} if source else None
