"""ISMRMRD's HDF5 layout: a header, and a table of readouts."""

import math
import posixpath
import re
import warnings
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
from proxedge.files.raw.mrd_matrix import completed
from proxedge.files.raw.mrd_placement import Placed, placed
from proxedge.files.raw.mrd_readouts import PARTITION, REVERSED, Readouts
from proxedge.files.raw.mrd_slices import Slices
from proxedge.files.raw.mrd_trajectory import follows_trajectory, trajectory_scan
from proxedge.files.raw.mrd_volume import volume_scan
from proxedge.files.subjects import subject_of
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

TITLE = "ISMRMRD (/dataset/data)"
_FIELDS = {"head", "data"}
_ENCODING = "encoding"
_LEAST_MEASURED = 1 / 256


def names(root: Node) -> list[str]:
    """Each group's encodings that have image lines. A noise measurement has none."""
    groups = [group for group in (root, *root.members()) if _has_readouts(group)]
    if not groups or (len(groups) == 1 and Header.of(groups[0]["xml"]).encodings < 2):
        return [group.name for group in groups]
    found = []
    for group in groups:
        with warnings.catch_warnings(action="ignore"):  # they are given when it is read
            lines = mrd_readouts.encoded_lines(Readouts.of(group["data"]))
        spaces = mrd_readouts.image_spaces(lines)
        several = [posixpath.join(group.name, f"{_ENCODING}{space}") for space in spaces]
        found += [group.name] if len(spaces) == 1 else several
    return found or [groups[0].name]


def read(root: Node, name: str) -> Scan:
    numbered = re.fullmatch(rf"(?:(.*)/)?{_ENCODING}(\d+)", name) if not root.get(name) else None
    group = root[numbered[1] or "" if numbered else name]
    header, table = Header.of(group["xml"]), Readouts.of(group["data"])
    lines = mrd_readouts.encoded_lines(table)
    if not (spaces := mrd_readouts.image_spaces(lines)):
        raise ProxedgeError(f"{root.path} holds only noise or calibration. Name the imaging scan.")
    space = int(numbered[2]) if numbered else spaces[-1]
    encoding = header.encoding(space)
    lines = lines[~np.isin(lines.field("encoding_space_ref"), list(set(spaces) - {space}))]
    image, reference = mrd_readouts.image_and_reference(lines, space, encoding.separate_calibration)
    if follows_trajectory(image, encoding):
        slices = Slices.of(image, is_siemens=encoding.is_siemens)
        scan = trajectory_scan(image, slices, encoding)
        sides, pixel = scan.image.get("size", (0, 0))[::-1], scan.image.get("pixel_mm")
        place = _place(slices, sides, pixel and (sides[0] * pixel, sides[1] * pixel), encoding)
    else:
        encoding, image = completed(encoding, image)
        slices = Slices.of(image, is_siemens=encoding.is_siemens)
        _refuse_echo_planar(image, slices)
        everything = placed(image, encoding.encoded.matrix, encoding.lines.centre)
        # The readouts decide: some headers give the number of slices as that of partitions.
        if np.ptp(image.field(PARTITION)):
            scan, place = volume_scan(everything, slices, encoding)
        else:
            grid = Regridding.of(root.path, encoding, everything.shape, readout_axis=-1)
            scan = settled(grid.scan(_scan(everything, slices)))
            scan = replace(scan, maps=maps_from(reference, header, encoding, slices, grid, scan))
            scan = replace(scan, notes={**scan.notes, "phase_encoding": "rows"})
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
        notes={**scan.notes, "slices_run_over": counts} if counts else scan.notes,
    )


def _has_readouts(group: Node) -> bool:
    table = group.get("data")
    return bool(table and not table.is_group and set(table.item.dtype.names or ()) >= _FIELDS)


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
            "Reduce the number of coils by coil compression."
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
