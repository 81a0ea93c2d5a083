"""fastMRI's HDF5 layout: dense k-space, with the readout down its rows."""

from dataclasses import replace

import numpy as np

from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.kspace import (
    TRAJECTORIES,
    coil_stack,
    masked_scan,
    non_cartesian,
    read_mask,
    volumetric,
)
from proxedge.files.raw.mrd_grid import Regridding
from proxedge.files.raw.mrd_header import Header
from proxedge.files.subjects import subject_of
from proxedge.runtime.scan import Scan

TITLE = "fastMRI (/kspace)"


def read(root: Node) -> Scan | None:
    if (kspace := root.get("kspace")) is None:
        return None
    if trajectory := root.get(*TRAJECTORIES):
        raise non_cartesian(root.path, f"it holds '{trajectory.name}'")
    header = root.get("ismrmrd_header")
    encoding = Header.of(header).encoding() if header else None
    if encoding and encoding.partitions > 1:
        raise volumetric(root.path, f"it is encoded in {encoding.partitions} partitions")
    data = coil_stack(kspace.array(), single_coil=True)
    columns = data.shape[-1]
    # Columns that were never acquired are padded with zeros.
    mask = np.broadcast_to(next(iter(data)).any(axis=(0, 1)), data.shape[-2:]).copy()
    if encoding and encoding.lines and encoding.lines[2]:
        low, high, centre = encoding.lines
        numbers = np.arange(columns) - columns // 2 + centre
        mask &= (low <= numbers) & (numbers <= high)
    if stated := root.get("mask"):
        mask &= read_mask(stated.array(sparse=True), mask.shape)
    scan = masked_scan(data, mask, root.path)
    if encoding:
        scan = Regridding.of(root.path, encoding, data.shape, readout_axis=-2).scan(scan)
    patient = root.attribute("patient_id")
    return replace(scan, subject=subject_of(patient) if patient else None)
