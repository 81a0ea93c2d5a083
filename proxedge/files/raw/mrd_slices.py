"""Which image each readout belongs to, the images' order, and where they lie in the patient."""

import warnings
from dataclasses import dataclass

import numpy as np

from proxedge.files.raw.mrd_readouts import COUNTERS, LINE, PARTITION, Readouts

_FRAME = ("position", "read_dir", "phase_dir", "slice_dir")


@dataclass(frozen=True)
class Slices:
    members: list[np.ndarray]
    """For each image, the places of its readouts among all."""
    counters: np.ndarray
    """`[images, COUNTERS]`."""
    frames: np.ndarray
    """`[images, 4, 3]`: the centre, and the directions of the readout, the phase and the slice."""
    table_moves: bool

    @classmethod
    def of(cls, readouts: Readouts, *, is_siemens: bool) -> "Slices":
        """Volume after volume, and within each along the normal. Slices are often interleaved.

        Siemens states its directions for the image that a forward DFT gives. The inverse DFT's
        image runs the other way along each of them.
        """
        frames = np.nan_to_num(np.stack([readouts.heads[name] for name in _FRAME], 1).astype(float))
        table = np.nan_to_num(readouts.heads["patient_table_position"])
        keys = readouts.fields(*COUNTERS)
        users = _if_it_separates(readouts, keys, readouts.heads["idx"]["user"])
        places = np.column_stack([frames.reshape(len(keys), -1), table]).round(2)
        volumes = _labels(np.column_stack([users, keys[:, :-1]]))
        known = np.column_stack([volumes, keys[:, -1]])
        images = _labels(np.column_stack([known, _if_it_separates(readouts, known, places)]))
        members = np.split(np.argsort(images, kind="stable"), np.cumsum(np.bincount(images))[:-1])
        firsts = [own[0] for own in members]
        frames, table_moves = frames[firsts], bool(np.ptp(table[firsts], axis=0).any())
        order = np.lexsort((*_rank(frames, table_moves), volumes[firsts]))
        if is_siemens:
            frames[:, 1:] *= -1
        return cls([members[i] for i in order], keys[firsts][order], frames[order], table_moves)

    def runs_over(self) -> dict[str, int]:
        """How many values each counter takes, if there are several volumes."""
        sizes = {name: len(set(own)) for name, own in zip(COUNTERS, self.counters.T, strict=True)}
        several = {name: size for name, size in sizes.items() if size > 1}
        return several if several.keys() - {"slice"} else {}

    def planes(self, sides: tuple[int, int], fov_mm: tuple[float, float]) -> np.ndarray | None:
        """As in `files.planes`, or None if the readouts do not say. Pairs are (readout, phase)."""
        centres, directions = self.frames[:, 0], self.frames[:, 1:3]
        if not np.allclose(directions @ directions.swapaxes(1, 2), np.eye(2), atol=1e-2):
            return None
        if len(set(self.counters[:, -1])) > 1 and not np.ptp(self.frames, axis=0).any():
            return None  # several slices in one place: only the directions were filled in
        if self.table_moves:
            warnings.warn(
                "The table moves between the slices of this scan, and vendors count its position "
                "differently. The result does not say where its slices lie.",
                stacklevel=2,
            )
            return None
        units = directions / np.linalg.norm(directions, axis=2, keepdims=True)
        steps = units * np.divide(fov_mm, sides)[:, None]
        corners = centres - (np.array(sides) // 2) @ steps
        return np.concatenate([corners[:, None], steps], 1)


def _labels(keys: np.ndarray) -> np.ndarray:
    """Equal rows get equal numbers, which rise from 0 as the rows do."""
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def _if_it_separates(readouts: Readouts, keys: np.ndarray, more: np.ndarray) -> np.ndarray:
    """`more` if it tells apart whole images that would else be averaged, or no columns.

    Some writers number slices only by their position, or use a user counter. But both can also
    change from line to line, as with motion correction.
    """

    def count(*columns: np.ndarray) -> int:
        return int(_labels(np.column_stack(columns)).max()) + 1

    if (more == more[0]).all():
        return more[:, :0]
    lines = readouts.fields(LINE, PARTITION, "average")
    repeats = count(keys, lines, more) >= 1.5 * count(keys, lines)
    return more if repeats and 4 * count(keys, more) <= len(keys) else more[:, :0]


def _rank(frames: np.ndarray, table_moves: bool) -> tuple[np.ndarray, ...]:
    """Keys to sort by, the last first. Slices that are not parallel keep their numbers' order."""
    if table_moves or not np.allclose(frames[:, 1:], frames[0, 1:], atol=1e-3):
        return ()
    longest = np.eye(3)[np.ptp(frames[:, 0], axis=0).argmax()]
    normal = next(one for one in (np.cross(*frames[0, 1:3]), frames[0, 3], longest) if one.any())
    return (frames[:, 0] @ normal,)
