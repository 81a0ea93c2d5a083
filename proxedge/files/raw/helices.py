"""A helical scan among a file's named arrays."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.stored import Stored, as_number, as_numbers, as_stack
from proxedge.runtime.ct.helical.helix import Helix
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

HEIGHTS = "source_z_mm"


def with_helix(scan: Scan, arrays: Mapping[str, Stored], name: str, row_axis: int) -> Scan:
    """The scan of `arrays[name]`, view by view, on the path that the file states."""
    stored, scanner = arrays[name], dict(scan.scanner)
    if "angles_deg" not in scanner:
        raise ProxedgeError(f"{stored.path} has {HEIGHTS} and no angles. Save 'angles_deg' too.")
    if len(stored.shape) == 3:
        views = as_stack(stored, axis=1 - row_axis, finite=not scan.counts)
    else:
        views = Stack.of(np.asarray(scan.data).swapaxes(0, 1))
    angles, heights = np.array(scanner.pop("angles_deg")), np.array(as_numbers(arrays[HEIGHTS]))
    helix = Helix(angles, heights, air_profile=_air_profile(arrays, views.shape[2]))
    scanner |= {key: as_number(arrays[key]) for key in ("row_mm", "mu_water") if key in arrays}
    image = {"slice_mm": as_number(arrays["slice_mm"])} if "slice_mm" in arrays else {}
    return replace(
        scan,
        data=views,
        scanner=scanner | {"kind": "ct-helical"},
        image={**scan.image, **image},
        helix=helix,
    )


def _air_profile(arrays: Mapping[str, Stored], columns: int) -> np.ndarray | None:
    if "air_profile" not in arrays:
        return None
    profile = np.array(as_numbers(arrays["air_profile"]))
    if len(profile) != columns or profile.min() <= 0:
        raise ProxedgeError(
            f"{arrays['air_profile']} does not fit. Save a positive value for each of the "
            f"{columns} columns, or leave it out."
        )
    return profile


def arrays_of(scan: Scan, folder: Path) -> dict[str, Any]:
    """What a file holds of a helical scan. Its views are put in rows by way of this folder."""
    if (helix := scan.helix) is None:
        return {}
    if helix.focal_shifts is not None or helix.mirrored:
        raise ProxedgeError(
            "An npz file cannot hold DICOM-CT-PD's geometry. Use the DICOM-CT-PD files themselves "
            "as the scan."
        )
    views, rows, columns = scan.data.shape

    def by_row() -> Iterator[np.ndarray]:
        with tempfile.TemporaryFile(dir=folder) as copy:
            for view, values in enumerate(scan.data):
                for row, one in enumerate(values.astype(np.float32)):
                    copy.seek((row * views + view) * one.nbytes)
                    copy.write(one.tobytes())
            copy.seek(0)
            for _ in range(rows):
                yield np.frombuffer(copy.read(4 * views * columns), np.float32).reshape(views, -1)

    return {
        "counts" if scan.counts else scan.key: Stack((rows, views, columns), by_row),
        "angles_deg": helix.angles_deg,
        HEIGHTS: helix.source_z_mm,
        "air_profile": helix.air_profile,
    }
