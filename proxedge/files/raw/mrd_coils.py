"""What an ISMRMRD file's reference and noise scans say of its coils."""

from collections.abc import Iterator

import numpy as np

from proxedge.files.raw.mrd_grid import Regridding
from proxedge.files.raw.mrd_header import Encoding, Header
from proxedge.files.raw.mrd_matrix import centre_step
from proxedge.files.raw.mrd_placement import placed
from proxedge.files.raw.mrd_readouts import LINE, NOISE, Readouts
from proxedge.files.raw.mrd_slices import Slices
from proxedge.runtime.mri.coils import LEAST_CENTRE, centre_of, coarse_images, espirit
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

_MOST_NOISE_READOUTS = 256
_SAMPLES_A_COIL = 8


def maps_from(
    reference: Readouts,
    header: Header,
    encoding: Encoding,
    slices: Slices,
    grid: Regridding,
    scan: Scan,
) -> Stack | None:
    """Maps from a separate reference scan, where the image's own lines are too few to give any.

    The reference may have another contrast, so its lines never stand in for the image's.
    """
    shape = scan.data.shape[-2:]
    own = np.asarray(next(iter(scan.data)).any(0)) if scan.mask is None else scan.mask
    if (
        not len(reference)
        or scan.data.shape[1] == 1
        or min(own[centre_of(own)].shape) >= LEAST_CENTRE
    ):
        return None
    its = header.encoding(int(reference.field("encoding_space_ref")[0]))
    numbers = reference.field("slice")
    if not np.allclose(its.encoded.fov_mm, encoding.encoded.fov_mm, rtol=0.01) and any(
        its.encoded.fov_mm
    ):
        return None
    if not set(slices.counters[:, -1]) <= set(numbers):
        return None
    rows = its.encoded.matrix[1] or encoding.encoded.matrix[1]
    centre = centre_step(reference, LINE, rows, its.lines, its.is_siemens)
    lines = placed(reference, encoding.encoded.matrix, centre)

    def block(number: int) -> tuple[slice, slice]:
        return centre_of(grid.mask(lines[numbers == number].times_measured() > 0))

    def maps() -> Iterator[np.ndarray]:
        for number in slices.counters[:, -1]:
            middle = grid.kspace(lines[numbers == number].kspace())[(..., *block(number))]
            found = espirit(middle, shape)
            yield found * np.exp(
                1j * np.angle((found.conj() * coarse_images(middle, shape)).sum(0))
            )

    sides = (side.stop - side.start for number in set(numbers) for side in block(number))
    return Stack(scan.data.shape, maps) if min(sides) >= LEAST_CENTRE else None


def coil_noise(table: Readouts, coils: int) -> np.ndarray | None:
    """The covariance of the coils' noise, if the noise scans are enough to tell it."""
    own = np.flatnonzero(table.flagged(NOISE) & (table.field("active_channels") == coils))
    if coils == 1 or not len(own):
        return None
    samples = np.hstack(list(table[own[:_MOST_NOISE_READOUTS]].samples())).astype(complex)
    if samples.shape[1] < _SAMPLES_A_COIL * coils:
        return None
    covariance = samples @ samples.conj().T / samples.shape[1]
    powers = np.linalg.eigvalsh(covariance)
    return covariance if powers[0] > 1e-6 * powers[-1] else None
