"""fastMRI's HDF5 layout: dense k-space, with the readout down its rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.files.raw import hdf5
from proxedge.files.raw.kspace import coil_stack, masked_scan, read_mask
from proxedge.files.raw.mrd_header import on_image_grid, read_encoding
from proxedge.runtime.scan import Scan

DATA = "kspace"
_HEADER = "ismrmrd_header"


def fastmri_scan(path: Path, datasets: Mapping[str, Any]) -> tuple[Scan, str]:
    """The scan, and its patient's ID or an empty string."""
    encoding = read_encoding(path, datasets[_HEADER]) if _HEADER in datasets else None
    data = coil_stack(hdf5.stored(path, datasets[DATA]), single_coil=True)
    columns = data.shape[-1]
    # Columns that were never acquired are padded with zeros.
    mask = np.broadcast_to(next(iter(data)).any(axis=(0, 1)), data.shape[-2:]).copy()
    if encoding is not None and encoding.lines is not None:
        low, high, centre = encoding.lines
        numbers = np.arange(columns) - columns // 2 + centre
        mask &= (low <= numbers) & (numbers <= high)
    if "mask" in datasets:
        mask &= read_mask(hdf5.stored(path, datasets["mask"]), mask.shape)
    scan = masked_scan(data, mask, path)
    if encoding is not None:
        scan = on_image_grid(scan, encoding, readout_axis=-2)
    return scan, hdf5.text(datasets[DATA].file.attrs.get("patient_id", ""))
