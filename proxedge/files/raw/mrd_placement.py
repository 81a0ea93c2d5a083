"""Where readouts lie in k-space, such that their stated centre is at n // 2.

A readout that fills the matrix, with its centre elsewhere, wraps round. The DFT is periodic, so
every sample is then kept, and stands at its own frequency.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.mrd_header import MAX_SAMPLES, Encoding, Space
from proxedge.files.raw.mrd_readouts import LINE, REVERSED, Readouts

_PROBES = 64  # readouts in which an echo's peak is sought


@dataclass(frozen=True)
class Placed:
    readouts: Readouts
    shape: tuple[int, int]
    rows: np.ndarray
    starts: np.ndarray
    """The column of the first sample, once a reversed readout is turned round."""

    def __getitem__(self, chosen: np.ndarray) -> "Placed":
        return Placed(self.readouts[chosen], self.shape, self.rows[chosen], self.starts[chosen])

    def times_measured(self) -> np.ndarray:
        times = np.zeros(self.shape, np.float32)
        for row, columns in zip(self.rows, self._columns(), strict=True):
            times[row, columns] += 1
        return times

    def kspace(self) -> np.ndarray:
        """`[coils, rows, columns]`. Repeated lines are averaged."""
        total = np.zeros((self.readouts.field("active_channels")[0], *self.shape), np.complex64)
        lines = zip(self.readouts.samples(), self.readouts.flagged(REVERSED), strict=True)
        for row, columns, (line, backwards) in zip(self.rows, self._columns(), lines, strict=True):
            total[:, row, columns] += line[:, ::-1] if backwards else line
        return total / np.maximum(self.times_measured(), 1)

    def _columns(self) -> list[slice | np.ndarray]:
        side, stops = self.shape[1], self.starts + _lengths(self.readouts)
        return [
            slice(start, stop) if 0 <= start < stop <= side else np.arange(start, stop) % side
            for start, stop in zip(self.starts, stops, strict=True)
        ]


def completed(encoding: Encoding, image: Readouts) -> Encoding:
    """The encoding, with what a loose header leaves out taken from the readouts."""
    (columns, rows), (width, height) = encoding.encoded.matrix, encoding.encoded.fov_mm
    longest, wanted = int(_lengths(image).max()), encoding.wanted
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
    matrix = (columns or longest, rows or int(image.field(LINE).max()) + 1)
    if not 0 < min(matrix) <= max(matrix) <= MAX_SAMPLES:
        raise _outside(image, matrix)
    return replace(encoding, encoded=Space(matrix, (width, height)), wanted=wanted)


def placed(readouts: Readouts, matrix: tuple[int, int], centre: int | None) -> Placed:
    """`centre` is the number of the line through zero frequency. Both centres are often left 0."""
    columns, count = matrix
    lines, lengths = readouts.field(LINE), _lengths(readouts)
    if centre is None or (centre == 0 and lines.max() >= count - count // 2):
        centre = count // 2
    rows = lines - centre + count // 2
    starts = columns // 2 - _centres(readouts, np.abs(lines - centre), columns)
    span = np.ptp(lines) + 1
    rows_fit = span <= count and (span > 0.9 * count or -1 <= rows.min() <= rows.max() <= count)
    inside = (starts >= -1) & (starts + lengths <= columns + 1)
    whole = readouts.field("number_of_samples") == columns
    if (
        not rows_fit
        or not (inside | whole).all()
        or not 0 < min(lengths) <= max(lengths) <= columns
    ):
        raise _outside(readouts, matrix)
    return Placed(readouts, (count, columns), rows % count, starts)


def _outside(readouts: Readouts, matrix: tuple[int, int]) -> ProxedgeError:
    return ProxedgeError(
        f"Readouts of {readouts.path} fall outside its encoded matrix of {matrix[0]} × "
        f"{matrix[1]}. Correct the matrix, or the centre of k-space, in its header."
    )


def _lengths(readouts: Readouts) -> np.ndarray:
    return readouts.fields("number_of_samples", "discard_pre", "discard_post") @ [1, -1, -1]


def _centres(readouts: Readouts, distances: np.ndarray, columns: int) -> np.ndarray:
    """Each echo's place among the samples that are kept, once they run forwards."""
    length, centre = readouts.field("number_of_samples"), readouts.field("center_sample")
    unset = (centre == 0) & (length > columns - columns // 2)
    nearly_middle = (length == columns) & (np.abs(centre - length // 2) <= 1)
    backwards = readouts.flagged(REVERSED)
    skipped = np.where(backwards, readouts.field("discard_post"), readouts.field("discard_pre"))
    stated = np.where(unset | nearly_middle, length // 2, centre) - skipped
    mirrored = length - 1 - centre - skipped
    # Converters count a reversed readout's centre from either end. Its echo shows from which.
    doubtful = backwards & ~unset & (np.abs(stated - mirrored) > 3)
    for value in np.unique(centre[doubtful]):
        own = np.flatnonzero(doubtful & (centre == value))
        probes = np.sort(own[np.argsort(distances[own], kind="stable")[:_PROBES]])
        echoes = [np.abs(line[:, ::-1]).sum(0) for line in readouts[probes].samples()]
        strongest = int(np.argmax([echo.max() for echo in echoes]))
        peak, at = echoes[strongest].argmax(), probes[strongest]
        if abs(peak - mirrored[at]) < abs(peak - stated[at]):
            stated[own] = mirrored[own]
    return stated
