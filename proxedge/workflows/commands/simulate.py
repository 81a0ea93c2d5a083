"""`proxedge simulate`: from images to scans."""

from collections.abc import Sequence
from pathlib import Path

from proxedge.workflows.batch.paths import PathLike, Paths
from proxedge.workflows.batch.simulating import simulate_files
from proxedge.workflows.recipes import ProtocolLike, load_protocol


def simulate(
    images: Paths,
    *,
    protocol: ProtocolLike,
    out: PathLike,
    seed: int = 0,
    lesions: Sequence[float] | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Simulate a noisy scan of each image, write it with its truth, and return the paths.

    An image that states its pixel size keeps its true size, unless the protocol has `fit =
    "scale"`. Any other image is scaled to fill the grid.

    Args:
        images: Image files or DICOM series, or folders of them.
        protocol: A TOML file, or a dict of its tables.
        out: The file to write, or a folder that gets one output for each input.
        seed: The same seed gives the same output.
        lesions: The diameters in mm of lesions to insert, for `audit`.
        overwrite: Replace an existing scan even if it is of other images.
    """
    return simulate_files(images, load_protocol(protocol), out, seed, lesions or (), overwrite)
