"""The matrix that holds a Cartesian scan's readouts, where converters state another or none.

The field of view sets the distance between lines, so the matrix can grow without harm.
"""

import warnings
from dataclasses import replace

import numpy as np

from proxedge.files.raw.mrd_header import ALIKE, MAX_SAMPLES, Encoding, Space, Steps
from proxedge.files.raw.mrd_placement import PROBES, outside, sample_range
from proxedge.files.raw.mrd_readouts import LINE, PARTITION, Readouts

_SPARE = 2  # so many steps beyond the matrix are left out, where more would make it grow
_SIEMENS_CENTRES = {LINE: 5, PARTITION: 6}  # the user counters in which its converter keeps them


def completed(encoding: Encoding, image: Readouts) -> tuple[Encoding, Readouts]:
    """The encoding with its matrix and centres settled, and the readouts that lie in it."""
    encoding = _with_columns(encoding, image)
    columns, rows = encoding.encoded.matrix
    rows, lines, kept = _holding(image, LINE, rows, encoding.lines, encoding.is_siemens)
    image = image[kept]
    if np.ptp(image.field(PARTITION)):
        stated = encoding.depth if encoding.depth > 1 else 0
        depth, partitions, kept = _holding(
            image, PARTITION, stated, encoding.partitions, encoding.is_siemens
        )
        encoding, image = replace(encoding, depth=depth, partitions=partitions), image[kept]
    encoding = replace(encoding, encoded=replace(encoding.encoded, matrix=(columns, rows)))
    encoding = _unwrapped(replace(encoding, lines=lines), image)
    if not 0 < min(matrix := encoding.encoded.matrix) <= max(matrix) <= MAX_SAMPLES:
        raise outside(image, matrix)
    return encoding, image


def centre_step(
    readouts: Readouts, counter: str, count: int, steps: Steps, is_siemens: bool
) -> int:
    """The number of the line or partition through zero frequency. It is often left 0."""
    numbers, centre = readouts.field(counter), steps.centre
    if not centre and (not steps.last or numbers.max() >= count - count // 2):
        is_longer = np.ptp(numbers) >= count
        centre = int(numbers.min() + numbers.max() + 1) // 2 if is_longer else count // 2
    own = readouts.heads["idx"]["user"][:, _SIEMENS_CENTRES[counter]].astype(int)
    if not is_siemens or np.ptp(own) or not own[0] or abs(own[0] - centre) < 2:
        return centre

    def peak(number: int) -> float:
        chosen = np.flatnonzero(numbers == number)
        probes = readouts[chosen[:: len(chosen) // (4 * PROBES) + 1]]
        return max((float(np.abs(line).max()) for line in probes.samples()), default=0)

    # The header has half the lines of a full scan, even where the first ones were not measured.
    return max(centre, int(own[0]), key=peak)


def _with_columns(encoding: Encoding, image: Readouts) -> Encoding:
    (columns, rows), (width, height) = encoding.encoded.matrix, encoding.encoded.fov_mm
    longest, wanted = int(image.lengths.max()), encoding.wanted
    if longest == 2 * columns:
        warnings.warn(
            f"The readouts of {image.path} have {longest} samples, and its header says {columns}. "
            "They are taken to be oversampled twice.",
            stacklevel=2,
        )
        wanted = Space(
            (wanted.matrix[0] or columns, wanted.matrix[1]),
            (wanted.fov_mm[0] or width, wanted.fov_mm[1]),
        )
        columns, width = longest, 2 * width
    encoded = Space((columns or longest, rows), (width, height))
    return replace(encoding, encoded=encoded, wanted=wanted)


def _holding(
    image: Readouts, counter: str, count: int, steps: Steps, is_siemens: bool
) -> tuple[int, Steps, np.ndarray]:
    """The side of the matrix along one counter, its steps, and which readouts are kept."""
    numbers = image.field(counter)
    count = count or int(numbers.max()) + 1
    centre = centre_step(image, counter, count, steps, is_siemens)
    kept = np.ones(len(numbers), bool)
    if np.ptp(numbers) >= count:
        places = numbers - centre + count // 2
        if max(-places.min(), 0) + max(places.max() + 1 - count, 0) <= _SPARE:
            kept = (places >= 0) & (places < count)
        elif numbers.max() <= steps.last:  # the header's limits vouch for them
            count = _side_for(numbers - centre)
    return count, replace(steps, centre=centre), kept


def _side_for(frequencies: np.ndarray) -> int:
    return 2 * max(-int(frequencies.min()), int(frequencies.max()) + 1)


def _unwrapped(encoding: Encoding, image: Readouts) -> Encoding:
    """Samples may wrap round the matrix only along an axis that will not be extended."""
    encoded, wanted = encoding.encoded, encoding.wanted
    if not all((*encoded.fov_mm, *encoded.matrix)):
        return encoding
    centre, matrix = encoding.lines.centre, np.array(encoded.matrix)
    frequencies = sample_range(image, centre, encoded.matrix[0]), image.field(LINE) - centre
    needed = np.array([_side_for(own) for own in frequencies])
    wraps = (needed > matrix + _SPARE) & (np.array([*map(np.ptp, frequencies)]) >= 0.9 * matrix)
    for _ in matrix:  # one axis that grows can call for the other's extension
        pixels = np.divide(encoded.fov_mm, matrix)
        finest = min(*pixels, wanted.finest_mm(encoded.fov_mm))
        matrix = np.where(wraps & (pixels > ALIKE * finest), needed, matrix)
    depth = encoding.depth
    if encoding.wanted_depth > ALIKE * depth > 2:
        deeper = _side_for(image.field(PARTITION) - encoding.partitions.centre)
        depth = deeper if deeper > depth + _SPARE else depth
    sides = (int(matrix[0]), int(matrix[1]))
    return replace(encoding, encoded=replace(encoded, matrix=sides), depth=depth)
