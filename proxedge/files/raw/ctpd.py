"""Mayo Clinic's DICOM-CT-PD (Chen et al., 2015): a helical scan with one file for each view.

Seen from the table's end, its source is at (−ρ sin φ, ρ cos φ), with y up and z towards the viewer.
At φ = 0 its columns run to the right, and its rows run away from the viewer.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.dicom.headers import read_header, reading_dicom
from proxedge.files.dicom.series import Series
from proxedge.files.subjects import subject_of
from proxedge.runtime.ct.helical.helix import Helix
from proxedge.runtime.ct.helical.placement import IN_PATIENT
from proxedge.runtime.ct.helical.views import made_by
from proxedge.runtime.scan import Scan

if TYPE_CHECKING:
    from pydicom import Dataset

_LENGTHS = {
    "detector_mm": 0x70291002,
    "row_mm": 0x70291006,
    "source_to_axis_mm": 0x70311003,
    "source_to_detector_mm": 0x70311031,
}
_SHAPE, _ROWS, _COLUMNS, _CENTRE = 0x7029100B, 0x70291010, 0x70291011, 0x70311033
_ANGLE, _HEIGHT, _SHIFTS = 0x70311001, 0x70311002, (0x7033100B, 0x7033100C, 0x7033100D)
_SOURCES, _PHOTONS, _PATH, _IS_LOGGED = 0x70331061, 0x70331065, 0x70371009, 0x70391009
_WATER_A_MM, _WATER_A_CM = 0x70411001, 0x00180061
_FIXED = (*_LENGTHS.values(), _CENTRE)
_DETECTORS = {"CYLINDRICAL": "curved", "FLAT": "flat"}
_POSITIONS = ("HFS", "FFS", "HFP", "FFP")
_MOST_TURN = 0.01  # a focal spot turns by fewer radians than this, and rises by more mm or by none


def read_projections(series: Series) -> Scan:
    """Its headers are read now, and each view's values when they are needed."""
    from proxedge.files.dicom.acquisition import stated_acquisition

    if series.fault:
        raise ProxedgeError(series.fault)
    files = [frame.file for frame in series.frames]
    with reading_dicom(files[0]):
        header = read_header(files[0])
        _refuse_unsupported(header, series)
        rows, columns = (int(_numbers(header, tag, "<u2")[0]) for tag in (_ROWS, _COLUMNS))
        column, row = (_decimal(place - 1) for place in _numbers(header, _CENTRE))
        scanner = {key: _decimal(_numbers(header, tag)[0]) for key, tag in _LENGTHS.items()}
        position = _word(header, "PatientPosition")
        source = _source(header, series)
        acquisition = stated_acquisition(header, series.frames)
        shape = _DETECTORS[_word(header, _SHAPE)]
        stated = {"kind": "ct-helical", "detector": shape, **scanner, **_water(header)}
    # z runs towards the head, which is towards the viewer if the feet go in first.
    is_head_first = position in ("HFS", "HFP")
    order = 1 if is_head_first else -1

    def view(index: int) -> np.ndarray:
        return _line_integrals(files[index], rows, columns)[::order]

    patient = source["dicom"].get("PatientID")
    return Scan(
        made_by(view, (len(files), rows, columns)),
        scanner=stated | {"centre_row": row if is_head_first else rows - 1 - row},
        # Readers differ over the end from which GE counts its central column.
        defaults={"axis": "auto" if acquisition.get("maker", "").startswith("GE") else column},
        subject=subject_of(patient) if patient else None,
        source=source | ({IN_PATIENT: True} if position in _POSITIONS else {}),
        notes={"acquisition": acquisition},
        helix=_helix(files, header, columns, is_head_first, is_prone=position in ("HFP", "FFP")),
    )


def _refuse_unsupported(header: Dataset, series: Series) -> None:
    needed = (*_FIXED, _SHAPE, _ROWS, _COLUMNS, _HEIGHT)
    if missing := [f"({tag >> 16:04X},{tag & 0xFFFF:04X})" for tag in needed if tag not in header]:
        raise ProxedgeError(
            f"{series} is DICOM-CT-PD without {', '.join(missing)}. Export its private tags too."
        )
    unsupported = {
        "an axial scan": _word(header, _PATH) == "AXIAL",
        "a detector that is neither cylindrical nor flat": _word(header, _SHAPE) not in _DETECTORS,
        "several sources": _SOURCES in header and _numbers(header, _SOURCES, "<u2")[0] > 1,
        "readings without their logarithm": _word(header, _IS_LOGGED) == "NO",
        "a tilted gantry": abs(float(header.get("GantryDetectorTilt") or 0)) > 0.1,
        "several views in a file": int(header.get("NumberOfFrames") or 1) > 1,
    }
    for what in filter(unsupported.get, unsupported):
        raise ProxedgeError(
            f"{series} is DICOM-CT-PD with {what}, which is not supported. Convert it to an .npz "
            "of line integrals, in a geometry that proxedge supports."
        )


def _source(header: Dataset, series: Series) -> dict[str, Any]:
    """The format does not say where the axis lies in the study's frame of reference."""
    from proxedge.files.dicom.reading import patient_source

    source = patient_source(header, series)
    source["dicom"].pop("FrameOfReferenceUID", None)
    source.pop("by_slice", None)
    del source["series"]["instances"]
    return source


def _water(header: Dataset) -> dict[str, float]:
    for tag, a_mm in ((_WATER_A_MM, 1), (_WATER_A_CM, 0.1)):
        if text := _word(header, tag):
            return {"mu_water": _decimal(float(text) * a_mm)}
    return {}


def _helix(
    files: Sequence[Path], first: Dataset, columns: int, is_head_first: bool, *, is_prone: bool
) -> Helix:
    """As it is seen from the feet if those go in first. Else the images mirror it."""
    from pydicom import dcmread

    places, photons, profile = np.zeros((len(files), 5)), np.zeros(len(files)), np.zeros(columns)
    wanted = [_ANGLE, _HEIGHT, *_SHIFTS]
    for index, file in enumerate(files):
        with reading_dicom(file):
            tags = dcmread(file, None, True, True, [*wanted, *_FIXED, _PHOTONS])
            if not all(np.allclose(_numbers(tags, x), _numbers(first, x), 1e-4) for x in _FIXED):
                raise ProxedgeError(
                    f"{file} has another detector or distance than {files[0]}. Give each scan a "
                    "folder of its own."
                )
            places[index] = [_numbers(tags, tag)[0] if tag in tags else 0 for tag in wanted]
            if len(sent := _numbers(tags, _PHOTONS)) == columns and sent.min() > 0:
                photons[index] = sent.mean()
                profile += sent / sent.mean() / len(files)
    angles, heights, one, other, outwards = places.T
    # The format's versions differ over which shift comes first, and their sizes tell.
    turns = sum(shift for shift in (one, other) if abs(shift).max() < _MOST_TURN)
    up = -1 if is_head_first else 1
    shifts = np.broadcast_arrays(-np.degrees(turns), outwards, up * (one + other - turns))
    is_counted = photons.min() > 0
    return Helix(
        (0 if is_prone else 180) - np.degrees(angles),
        up * heights,
        np.stack(shifts, 1),
        profile if is_counted else None,
        photons if is_counted else None,
        mirrored=is_head_first,
    )


def _line_integrals(file: Path, rows: int, columns: int) -> np.ndarray:
    """The picture has a row for each of the detector's columns."""
    from pydicom import dcmread

    with reading_dicom(file):
        view = dcmread(file, force=True)
        values = view.pixel_array * np.float32(view.RescaleSlope) + np.float32(
            view.RescaleIntercept
        )
    if values.shape != (columns, rows) or not np.isfinite(values).all():
        raise ProxedgeError(
            f"{file} does not hold {columns} x {rows} finite readings, one for each detector cell. "
            "Export it again."
        )
    return values.T


def _numbers(tags: Dataset, tag: int, dtype: str = "<f4") -> np.ndarray:
    """With an implicit VR, a private value is its bytes."""
    if tag not in tags or tags[tag].is_empty:
        return np.empty(0)
    value = tags[tag].value
    numbers = np.frombuffer(value, dtype) if isinstance(value, bytes) else np.array(value, ndmin=1)
    return np.asarray_chkfinite(numbers, float)


def _word(tags: Dataset, tag: int | str) -> str:
    value = (tags[tag].value if tag in tags else None) or ""
    return (value.decode() if isinstance(value, bytes) else str(value)).strip("\0 ").upper()


def _decimal(value: float) -> float:
    """As many digits as single precision holds."""
    return float(f"{value:.7g}")
