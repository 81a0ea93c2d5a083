"""ISMRMRD readouts that carry their trajectory."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.mrd_header import Encoding
from proxedge.files.raw.mrd_readouts import PARTITION, Readouts
from proxedge.files.raw.mrd_slices import Slices
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.mri.trajectories import EDGE
from proxedge.runtime.stack import Stack


def trajectory_scan(image: Readouts, slices: Slices, encoding: Encoding) -> Scan:
    path, dimensions = image.path, image.field("trajectory_dimensions")
    if dimensions.min() < 2:
        raise ProxedgeError(
            f"{path} is a non-Cartesian scan, and its readouts hold no trajectory. Convert it "
            "again with one, or save it as .npz with a 'trajectory'."
        )
    lengths = image.fields("number_of_samples", "discard_pre", "discard_post") @ [1, -1, -1]
    if np.ptp(lengths) or np.ptp(dimensions) or len({len(own) for own in slices.members}) > 1:
        raise _differing(image)
    points = np.stack(list(image[slices.members[0]].trajectories()))
    # A third value that is never negative is by custom a density weight.
    if np.ptp(image.field(PARTITION)) or (points[..., 2:] < 0).any():
        raise ProxedgeError(
            f"{path} is a 3-D non-Cartesian scan, which is not supported. For a stack of stars or "
            "spirals, Fourier transform it along the stack, and save its slices as .npz."
        )
    for own in slices.members[1:]:
        if not np.allclose(list(image[own].trajectories()), points, atol=1e-5 * points.max()):
            raise _differing(image)

    def kspace() -> Iterator[np.ndarray]:
        return (np.stack(list(image[own].samples()), 1) for own in slices.members)

    table = _image(encoding)
    shape = (len(slices.members), int(image.field("active_channels")[0]), *points.shape[:2])
    trajectory = _in_cycles(points[..., 1::-1], table.get("size"), image)
    return Scan(Stack(shape, kspace), "kspace", image=table, trajectory=trajectory)


def _differing(image: Readouts) -> ProxedgeError:
    return ProxedgeError(
        f"The readouts of {image.path} differ in length, or its images in their trajectories. "
        "Save the images that share one in a file of their own."
    )


def _image(encoding: Encoding) -> dict[str, Any]:
    """The encoded space sets the pixel, and the image's field of view how many there are."""
    encoded, wanted = encoding.encoded, encoding.wanted
    table: dict[str, Any] = {"units": "magnitude"}
    if encoded.matrix[0] and encoded.fov_mm[0] and all(wanted.fov_mm):
        pixel = encoded.fov_mm[0] / encoded.matrix[0]
        sides = tuple(max(1, round(mm / pixel)) for mm in wanted.fov_mm[::-1])
        return table | {"size": sides, "pixel_mm": pixel}
    return table | {"size": wanted.matrix[::-1]} if all(wanted.matrix) else table


def _in_cycles(points: np.ndarray, size: tuple[int, int] | None, image: Readouts) -> np.ndarray:
    """The standard fixes no unit. Writers use cycles or radians a pixel, or cycles a field."""
    reach = np.abs(points).max((0, 1))
    units = [np.ones(2), np.full(2, 2 * math.pi), *([np.array(size, float)] if size else [])]
    for unit in units:
        if 0.4 < (reach / unit).max() <= EDGE:
            return (points / unit).astype(np.float32)
    raise ProxedgeError(
        f"The trajectory of {image.path} reaches {reach.max():.4g}, so its unit is unknown. Scale "
        "it so that the edge of the encoded space is at ±0.5."
    )
