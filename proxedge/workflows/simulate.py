"""`proxedge simulate`: from images to scans."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxedge.files.images import Images, read_images
from proxedge.files.scans import write_scan
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.simulation import simulate_scan
from proxedge.workflows.batch import for_each_file
from proxedge.workflows.paths import PathLike, Paths, input_files, output_files
from proxedge.workflows.progress import progress
from proxedge.workflows.recipes import ProtocolLike, load_protocol


def _zoom(images: Images, scan: Scan) -> np.ndarray:
    """How much larger each slice has become, in millimetres. Empty where that is unknown."""
    if images.pixel_mm is None or "pixel_mm" not in scan.image:
        return np.empty(0)
    pixels = min(np.divide(scan.image["size"], images.values.shape[-2:]))
    return pixels * scan.image["pixel_mm"] / images.pixel_mm


def simulate(images: Paths, *, protocol: ProtocolLike, out: PathLike, seed: int = 0) -> list[Path]:
    """Write a simulated scan of each image file, with its truth. Returns the files written.

    Each image is scaled to fill the protocol's grid. A warning says if that changed its size.
    """
    loaded, inputs = load_protocol(protocol), input_files(images)
    outputs = dict(zip(inputs, output_files(inputs, out), strict=True))
    zooms = []
    with progress(None, "Simulating", "files", total=len(inputs)) as bar:

        def one(path: Path) -> Path:
            source = read_images(path)
            scan = simulate_source(source, loaded, seed)
            write_scan(outputs[path], scan)
            zooms.append(_zoom(source, scan))
            bar.update()
            return outputs[path]

        written = for_each_file(inputs, one)
    if changed := [zoom for zoom in zooms if (abs(zoom - 1) > 0.01).any()]:
        every = np.concatenate(changed)
        warnings.warn(
            f"The pixel size of {len(changed)} of {len(inputs)} file(s) differs from the "
            f"protocol's. They were scaled to fill its grid, to between {every.min():.0%} and "
            f"{every.max():.0%} of their true size.",
            stacklevel=2,
        )
    return written


def simulate_source(source: Images, protocol: Protocol, seed: int) -> Scan:
    """The scan of an image file. Where the protocol gives no pixel size, the file's is kept."""
    grid = protocol.image
    if grid.pixel_mm is None and source.pixel_mm is not None:
        shape = source.values.shape[-2:]
        fine = max(np.divide(shape, grid.size or shape))
        protocol = replace(protocol, image=grid.replace(pixel_mm=float(source.pixel_mm[0] * fine)))
    return simulate_scan(
        source.values,
        source.units,
        protocol,
        labels=source.labels,
        subject=source.subject,
        seed=seed,
    )
