"""Data Exchange, the HDF5 layout of synchrotron tomography."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw import hdf5
from proxedge.files.raw.sinograms import sinogram_scan
from proxedge.files.stored import Stored, as_number, as_numbers
from proxedge.runtime.scan import Scan

DATA = "exchange/data"
_COUNTS = {"projections": DATA, "flats": f"{DATA}_white", "darks": f"{DATA}_dark"}
_PIXEL = (
    "measurement/instrument/detection_system/objective/resolution",
    "measurement/instrument/detector/actual_pixel_size_x",
    "measurement/instrument/detector/x_actual_pixel_size",
)
_MM = {"m": 1e3, "mm": 1.0, "um": 1e-3, "µm": 1e-3, "μm": 1e-3, "micron": 1e-3, "nm": 1e-6}
_SCAN_TYPE = "process/acquisition/scan_type"
_AXIS_OF_SLICES = {"theta:y:x": 1, "y:theta:x": 0, "theta:x": 0}


def exchange_scan(path: Path, datasets: Mapping[str, Any]) -> Scan:
    arrays = {
        name: hdf5.stored(path, datasets[at]) for name, at in _COUNTS.items() if at in datasets
    }

    def state(name: str, value: Any) -> None:
        arrays[name] = Stored.of(np.asarray(value), path, name)

    if (theta := datasets.get("exchange/theta")) is not None:
        angles = as_numbers(hdf5.stored(path, theta))
        state("angles_deg", np.degrees(angles) if _unit(theta).startswith("rad") else angles)
    # Beamlines fill these in m or in µm, so a size is believed only where its unit is given.
    for size in (datasets[at] for at in _PIXEL if at in datasets):
        if _unit(size) in _MM and (value := as_number(hdf5.stored(path, size))) > 0:
            state("detector_mm", value * _MM[_unit(size)])
            break
    if _SCAN_TYPE in datasets:
        state("geometry", hdf5.text(hdf5.stored(path, datasets[_SCAN_TYPE]).read()))
    axes = hdf5.text(datasets[DATA].attrs.get("axes", "theta:y:x"))
    if axes not in _AXIS_OF_SLICES:
        raise ProxedgeError(f"/{DATA} in {path} has the axes '{axes:.40}'. Save it as theta:y:x.")
    return sinogram_scan(arrays, "projections", axis=_AXIS_OF_SLICES[axes])


def _unit(dataset: Any) -> str:
    return hdf5.text(dataset.attrs.get("units", "")).lower().removesuffix("s")
