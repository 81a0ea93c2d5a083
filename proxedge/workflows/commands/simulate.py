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
    """Write a simulated scan of each image file or DICOM series, with its truth.

    An image that states its pixel size keeps its true size, unless the protocol has
    `fit = "scale"`. Any other is scaled to fill the grid. `lesions` are diameters in mm, of lesions
    to put in for `audit`. A scan of other images is replaced only with `overwrite`. Returns the
    files written.
    """
    return simulate_files(images, load_protocol(protocol), out, seed, lesions or (), overwrite)
