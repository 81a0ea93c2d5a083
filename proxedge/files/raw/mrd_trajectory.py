"""ISMRMRD readouts that carry their trajectory."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.mrd_header import ALIKE, Encoding
from proxedge.files.raw.mrd_readouts import LINE, PARTITION, Readouts
from proxedge.files.raw.mrd_slices import Slices
from proxedge.runtime.mri.trajectories import EDGE
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

_PROBES = 256
_LEAST_REACH = 0.4


def follows_trajectory(image: Readouts, encoding: Encoding) -> bool:
    """Whether the samples lie elsewhere than on the lines that the counters name.

    A scanner that runs a Pulseq sequence calls it Cartesian whatever it is, and the trajectory is
    added later. MRpro saves one with Cartesian scans too.
    """
    dimensions = image.field("trajectory_dimensions")
    if not encoding.is_cartesian or (not encoding.trajectory and dimensions.any()):
        return True
    if dimensions.min() < 2:
        return False
    probes = image[np.arange(0, len(image), len(image) // _PROBES + 1)]
    downs = [points[:, 1] for points in probes.trajectories()]
    if not (reach := max(np.abs(down).max() for down in downs)):
        return False
    lines, heights = probes.field(LINE), np.array([down[0] for down in downs])
    design = np.column_stack([lines, np.ones(len(lines))])
    misfit = design @ np.linalg.lstsq(design, heights)[0] - heights
    return bool(max(np.abs(misfit).max(), *map(np.ptp, downs)) > 0.02 * reach)


def trajectory_scan(image: Readouts, slices: Slices, encoding: Encoding) -> Scan:
    path, dimensions = image.path, image.field("trajectory_dimensions")
    if dimensions.min() < 2:
        raise ProxedgeError(
            f"{path} is a non-Cartesian scan, and its readouts hold no trajectory. Convert it "
            "again with one, or save it as .npz with a 'trajectory'."
        )
    if np.ptp(image.lengths) or np.ptp(dimensions) or len({len(own) for own in slices.members}) > 1:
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

    table, zoom = _image(encoding)

    def kspace() -> Iterator[np.ndarray]:
        gain = np.float32(zoom)  # the unitary transform spreads the same data over more pixels
        return (gain * np.stack(list(image[own].samples()), 1) for own in slices.members)

    shape = (len(slices.members), int(image.field("active_channels")[0]), *points.shape[:2])
    trajectory = _in_cycles(points[..., 1::-1], encoding, image) / np.float32(zoom)
    return Scan(Stack(shape, kspace), "kspace", image=table, trajectory=trajectory)


def _differing(image: Readouts) -> ProxedgeError:
    return ProxedgeError(
        f"The readouts of {image.path} differ in length, or its images have different "
        "trajectories. Save the images that share a trajectory in a file of their own."
    )


def _encoded_pixel(encoding: Encoding) -> float | None:
    """Along the readout, since converters give the number of spokes as the matrix's other side."""
    columns, width = encoding.encoded.matrix[0], encoding.encoded.fov_mm[0]
    return width / columns if columns and width else None


def _image(encoding: Encoding) -> tuple[dict[str, Any], float]:
    """The `[image]` table, and how many times finer its pixels are than the encoded ones."""
    wanted, table = encoding.wanted, dict[str, Any](units="magnitude")
    if not (encoded := _encoded_pixel(encoding)) or not all(wanted.fov_mm):
        return table | {"size": wanted.matrix[::-1]} if all(wanted.matrix) else table, 1
    # The coarser side: the other can be a count of spokes here too.
    asked = max(mm / n if n else 0 for mm, n in zip(wanted.fov_mm, wanted.matrix, strict=True))
    pixel = asked if 0 < ALIKE * asked < encoded else encoded
    sides = tuple(max(1, round(mm / pixel)) for mm in wanted.fov_mm[::-1])
    return table | {"size": sides, "pixel_mm": pixel}, encoded / pixel


def _in_cycles(points: np.ndarray, encoding: Encoding, image: Readouts) -> np.ndarray:
    """In cycles an encoded pixel. The standard fixes no unit, so it is told from the reach."""
    reach = np.abs(points).max((0, 1))
    for alike in _units(encoding, points.shape[1]):
        units = [np.array(unit, float) for unit in alike if np.all(unit)]
        if fitting := [unit for unit in units if _LEAST_REACH < (reach / unit).max() <= EDGE]:
            unit = min(fitting, key=lambda unit: round(np.abs(reach / unit - 0.5).sum(), 2))
            return (points / unit).astype(np.float32)
    raise ProxedgeError(
        f"The trajectory of {image.path} reaches {reach.max():.4g}, so its unit is unknown. Scale "
        "it so that the edge of the encoded space is at ±0.5."
    )


def _units(encoding: Encoding, samples: int) -> list[list[Any]]:
    """The width of the encoded k-space in each unit that writers use, the likeliest first.

    Pairs are (phase, readout), and what the header leaves out is 0.
    """
    encoded, wanted, pixel = encoding.encoded, encoding.wanted, _encoded_pixel(encoding)
    cells: list[Any] = [wanted.matrix[::-1], encoded.matrix[::-1], encoded.matrix[0]]
    metres = []
    if pixel:
        fields = [np.round(np.divide(space.fov_mm[::-1], pixel)) for space in (wanted, encoded)]
        cells = [fields[0] if fields[0].all() else cells[0], fields[1], cells[2]]
        metres = [1000 / pixel, 2 * math.pi * 1000 / pixel]
    # Siemens' converter leaves the readout's oversampling out of a radial scan's matrix.
    return [[1, 2 * math.pi], cells, [samples] if samples == 2 * encoded.matrix[0] else [], metres]
