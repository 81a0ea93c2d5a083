"""Where readouts lie in k-space, such that their stated centre is at n // 2.

A readout that fills the matrix, with its centre elsewhere, wraps round. The DFT is periodic, so
every sample is then kept, and stands at its own frequency.
"""

from dataclasses import dataclass

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.raw.mrd_readouts import LINE, REVERSED, Readouts

PROBES = 64  # readouts in which an echo's peak is sought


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
        side, stops = self.shape[1], self.starts + self.readouts.lengths
        return [
            slice(start, stop) if 0 <= start < stop <= side else np.arange(start, stop) % side
            for start, stop in zip(self.starts, stops, strict=True)
        ]


def placed(readouts: Readouts, matrix: tuple[int, int], centre: int) -> Placed:
    """`centre` is the number of the line through zero frequency."""
    columns, count = matrix
    lines, lengths = readouts.field(LINE), readouts.lengths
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
        raise outside(readouts, matrix)
    return Placed(readouts, (count, columns), rows % count, starts)


def sample_range(readouts: Readouts, centre: int, columns: int) -> np.ndarray:
    """The lowest and the highest frequency along the readouts, in cells."""
    echoes = _centres(readouts, np.abs(readouts.field(LINE) - centre), columns)
    return np.array([-echoes.max(), (readouts.lengths - echoes).max() - 1])


def outside(readouts: Readouts, matrix: tuple[int, int]) -> ProxedgeError:
    return ProxedgeError(
        f"Readouts of {readouts.path} fall outside its encoded matrix of {matrix[0]} × "
        f"{matrix[1]}. Correct the matrix, or the centre of k-space, in its header."
    )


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
        probes = np.sort(own[np.argsort(distances[own], kind="stable")[:PROBES]])
        echoes = [np.abs(line[:, ::-1]).sum(0) for line in readouts[probes].samples()]
        strongest = int(np.argmax([echo.max() for echo in echoes]))
        peak, at = echoes[strongest].argmax(), probes[strongest]
        if abs(peak - mirrored[at]) < abs(peak - stated[at]):
            stated[own] = mirrored[own]
    return stated
