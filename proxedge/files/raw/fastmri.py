"""fastMRI's HDF5 layout: dense k-space, with the readout down its rows."""

from dataclasses import replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw import trajectories
from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.kspace import coil_stack, masked_scan, read_mask
from proxedge.files.raw.mrd_grid import Regridding
from proxedge.files.raw.mrd_header import Header
from proxedge.files.subjects import subject_of
from proxedge.runtime.scan import Scan

TITLE = "fastMRI (/kspace)"


def names(root: Node) -> list[str]:
    return ["kspace"] if root.get("kspace") else []


def read(root: Node, name: str) -> Scan:
    kspace = root[name]
    if trajectory := root.get(*trajectories.NAMES):
        return trajectories.trajectory_scan(
            {"kspace": kspace.array()}, "kspace", trajectory.array()
        )
    header = root.get("ismrmrd_header")
    encoding = Header.of(header).encoding() if header else None
    if encoding and (encoding.depth > 1 or not encoding.is_cartesian):
        raise ProxedgeError(
            f"The header of {root.path} says that it is 3-D or non-Cartesian, which the fastMRI "
            "layout does not describe. Save it as ISMRMRD or .npz."
        )
    data = coil_stack(kspace.array(), single_coil=True)
    columns = data.shape[-1]
    # Columns that were never acquired are padded with zeros.
    mask = np.broadcast_to(next(iter(data)).any(axis=(0, 1)), data.shape[-2:]).copy()
    if encoding and (lines := encoding.lines).last and lines.centre:
        numbers = np.arange(columns) - columns // 2 + lines.centre
        mask &= (lines.first <= numbers) & (numbers <= lines.last)
    if stated := root.get("mask"):
        mask &= read_mask(stated.array(sparse=True), mask.shape)
    scan = masked_scan(data, mask, root.path)
    if encoding:
        scan = Regridding.of(root.path, encoding, data.shape, readout_axis=-2).scan(scan)
    patient = root.attribute("patient_id")
    return replace(scan, subject=subject_of(patient) if patient else None)
