"""The table of an ISMRMRD file: which readouts are image lines, references and noise."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.native.npz import as_slices
from proxedge.files.raw import hdf5
from proxedge.files.raw.hdf5_storage import check_storage, open_item
from proxedge.files.raw.kspace import MAX_COILS

MAX_READOUTS = 2**21
COUNTERS = ("repetition", "phase", "set", "contrast", "slice")
"""Those that tell images apart."""
LINE, PARTITION = "kspace_encode_step_1", "kspace_encode_step_2"
_BLOCK = 256

# Flags, by their numbers in the standard.
NOISE, CALIBRATION, ALSO_IMAGING, REVERSED, _DUMMY, _SURFACE_COIL = 19, 20, 21, 22, 27, 29
_AUXILIARY = {
    23: "navigation",
    24: "phase correction",
    26: "feedback",
    28: "feedback",
    _SURFACE_COIL: "surface coil correction",
    30: "phase stabilisation",
    31: "phase stabilisation",
}
_COMPRESSED = (53, 54, 55, 56)


@dataclass(frozen=True)
class Readouts:
    """Some rows of the table. Their samples stay in the file."""

    path: Path
    name: str
    numbers: np.ndarray
    heads: np.ndarray

    @classmethod
    def of(cls, table: hdf5.Node) -> "Readouts":
        if not 0 < (count := len(table.item)) <= MAX_READOUTS:
            raise ProxedgeError(
                f"{table.path} has {count:,} readouts. A file must hold from 1 to "
                f"{MAX_READOUTS:,}: convert the scan again, or split it."
            )
        check_storage(table.item, str(table))
        # Asking HDF5 for the headers alone would read the samples too, and never free them.
        heads = [table.item[i : i + _BLOCK]["head"].copy() for i in range(0, count, _BLOCK)]
        return cls(table.path, table.name, np.arange(count), np.concatenate(heads))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, chosen: np.ndarray) -> "Readouts":
        return replace(self, numbers=self.numbers[chosen], heads=self.heads[chosen])

    def field(self, name: str) -> np.ndarray:
        """A whole number of each header, or one of its counters."""
        counters = self.heads["idx"]
        return (counters if name in (counters.dtype.names or ()) else self.heads)[name].astype(int)

    def fields(self, *names: str) -> np.ndarray:
        return np.column_stack([self.field(name) for name in names])

    @property
    def lengths(self) -> np.ndarray:
        """How many samples each keeps."""
        return self.fields("number_of_samples", "discard_pre", "discard_post") @ [1, -1, -1]

    def flagged(self, *flags: int) -> np.ndarray:
        return self.heads["flags"] & np.uint64(sum(1 << flag - 1 for flag in flags)) != 0

    def samples(self) -> Iterator[np.ndarray]:
        """Each readout's `[coils, samples]` as measured, without those that it discards."""
        return (self._decoded(row["head"], row["data"]) for row in self._rows())

    def trajectories(self) -> Iterator[np.ndarray]:
        """Each readout's `[samples, dimensions]`, likewise."""
        for row in self._rows():
            head, values = row["head"], row["traj"]
            length, dimensions = int(head["number_of_samples"]), int(head["trajectory_dimensions"])
            if values.size != length * dimensions or not np.isfinite(values).all():
                raise ProxedgeError(f"A trajectory of {self.path} is damaged. Convert it again.")
            kept = slice(head["discard_pre"], length - int(head["discard_post"]))
            yield values.reshape(length, dimensions)[kept]

    def _rows(self) -> Iterator[np.void]:
        with hdf5.opened(self.path) as root:
            table = open_item(root.item, self.name)
            for start in range(0, len(self), _BLOCK):
                yield from table[self.numbers[start : start + _BLOCK]]

    def _decoded(self, head: np.void, values: np.ndarray) -> np.ndarray:
        coils, length = int(head["active_channels"]), int(head["number_of_samples"])
        if values.size != 2 * coils * length:
            raise ProxedgeError(
                f"A readout of {self.path} states {coils} coils of {length} samples, and holds "
                f"{values.size // 2} values. Convert the scan again."
            )
        line = values.astype(np.float32).view(np.complex64).reshape(coils, length)
        line = line[:, head["discard_pre"] : length - int(head["discard_post"])]
        return as_slices(line, self.name, self.path, real=False)[0]


def shares(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which rows of `keys` are also rows of `others`."""
    _, labels = np.unique(np.concatenate([keys, others]), axis=0, return_inverse=True)
    return np.isin(labels.ravel()[: len(keys)], labels.ravel()[len(keys) :])


def encoded_lines(table: Readouts) -> Readouts:
    """Those of images and of reference scans: no noise, navigators, dummy scans or the like."""
    table = table[~table.flagged(NOISE, _DUMMY)]
    if table.flagged(*_COMPRESSED).any():
        raise ProxedgeError(
            f"The readouts of {table.path} are compressed. Convert the scan again without "
            "compression."
        )
    kept = ~table.flagged(*_AUXILIARY)
    kind = table.fields("number_of_samples", "active_channels", PARTITION)
    place = table.fields(*COUNTERS, LINE, PARTITION, "average", "encoding_space_ref")
    alike = ~kept & (shares(kind, kind[kept]) | ~kept.any())
    alone = alike & ~shares(place, place[kept])
    # Siemens' converter gives this flag to image lines too, where they want a gain correction.
    doubtful = alike & ~table.flagged(*_AUXILIARY.keys() - {_SURFACE_COIL})
    if doubtful.any() and alone[doubtful].all():
        kept |= doubtful
        warnings.warn(
            f"{doubtful.sum()} image lines of {table.path} have flag {_SURFACE_COIL}, by which "
            "Siemens asks for a gain correction that the file lacks. They are used as they are.",
            stacklevel=2,
        )
    lost = table[alone & ~kept & ~np.isin(table.field(LINE), table.field(LINE)[kept])]
    if flags := [
        f"{flag} ({what})" for flag, what in _AUXILIARY.items() if lost.flagged(flag).any()
    ]:
        warnings.warn(
            f"{len(lost)} readouts of {table.path} are left out for their flag {', '.join(flags)}, "
            "and no others measure their lines. If they belong to the image, clear the flag.",
            stacklevel=2,
        )
    return table[kept]


def image_spaces(lines: Readouts) -> list[int]:
    """The numbers of the encodings that have more than calibration lines."""
    return sorted(set(lines.field("encoding_space_ref")[~_only_calibrate(lines)].tolist()))


def image_and_reference(lines: Readouts, space: int, separate: bool) -> tuple[Readouts, Readouts]:
    """Calibration lines are another scan's if the header says so, or if they repeat image lines."""
    own, calibrating = lines.field("encoding_space_ref") == space, _only_calibrate(lines)
    place = lines.fields(*COUNTERS, LINE, PARTITION, "average")
    separate = separate or bool(shares(place[own & calibrating], place[own & ~calibrating]).any())
    image = lines[own & ~(calibrating & separate)]
    coils = image.field("active_channels")
    if np.ptp(coils) or not 0 < coils[0] <= MAX_COILS:
        raise ProxedgeError(
            f"Every readout of {lines.path} must have the same number of coils, from 1 to "
            f"{MAX_COILS}. Convert the scan again."
        )
    apart = calibrating & (separate | ~own)
    if apart.any():
        apart |= own & lines.flagged(ALSO_IMAGING) & own[apart].all()
    return image, lines[apart & (lines.field("active_channels") == coils[0])]


def _only_calibrate(lines: Readouts) -> np.ndarray:
    return lines.flagged(CALIBRATION) & ~lines.flagged(ALSO_IMAGING)
