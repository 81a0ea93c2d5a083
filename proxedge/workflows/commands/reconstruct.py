"""`proxedge reconstruct`: from scans to results."""

from pathlib import Path

from proxedge.workflows.batch.paths import (
    PathLike,
    Paths,
)
from proxedge.workflows.batch.reconstructing import reconstruct_files
from proxedge.workflows.recipes import CalibrationLike, ProtocolLike


def reconstruct(
    scans: Paths,
    *,
    protocol: ProtocolLike,
    out: PathLike,
    calibration: CalibrationLike | None = None,
    device: str = "auto",
    format: str | None = None,
    seed: int = 0,
    cluster: str | int | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a result for each scan file, image file or DICOM series, and return their paths.

    Without `format`, the suffix of `out` decides, and a folder gets npz. Several slices in DICOM
    or PNG make a folder. Slices stream through. A run that was stopped goes on where it was, and
    skips finished results. `cluster` is a Dask scheduler's address, or a number of local workers.
    An earlier result of another scan is replaced only with `overwrite`.
    """
    return reconstruct_files(
        scans,
        protocol,
        out,
        calibration=calibration,
        device=device,
        format=format,
        seed=seed,
        cluster=cluster,
        overwrite=overwrite,
    )
