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
    """Reconstruct each scan, write its result, and return the paths.

    Slices are read and written as the work goes, and an interrupted call resumes when it is
    repeated. In DICOM or PNG, a result of several slices is a folder.

    Args:
        scans: Raw scans, images or DICOM series, or folders of them.
        protocol: A TOML file, or a dict of its tables.
        out: The file to write, or a folder that gets one output for each input.
        calibration: A calibration of this protocol, which gives the results guaranteed intervals.
        device: "auto", "cpu", "cuda", "tensorrt" or "webgpu". "auto" takes a GPU if one works.
        format: Such as "dicom" or "nifti". By default the suffix of `out` decides, or else it is
            npz.
        seed: The same seed gives the same output.
        cluster: A number of local workers, or a Dask scheduler's address.
        overwrite: Replace an existing output even if it is of another scan.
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
