"""The order of a scan's radiographs, from the numbers in their names."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError

_NUMBER = re.compile(r"((?:(?<=[_ =])-)?\d+(?:\.\d+)?)", re.ASCII)


def by_number(file: Path) -> list[str | float]:
    """`p2` comes before `p10`, `2.25` before `2.5`, and `p_-2` before `p_-1`."""
    pieces = _NUMBER.split(file.stem)
    return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def pattern_of(file: Path) -> tuple[str | float, ...]:
    """Its name without the numbers."""
    return tuple(by_number(file)[::2])


def in_order(files: Sequence[Path], scan: str) -> list[Path]:
    """By their running number, wherever it stands in the name, or else by all their numbers."""
    files = sorted(files, key=by_number)
    for file in files:
        if pattern_of(file) != pattern_of(files[0]):
            raise ProxedgeError(
                f"The radiographs of {scan} are not all named alike: {files[0].name} and "
                f"{file.name}. Name flats flat*, darks dark*, and move other files away."
            )
    distinct = [x for x in _numbers(files).T if len(set(x)) == len(x) > 1]
    counters = [x for x in distinct if not (x % 1).any() and np.median(np.diff(np.sort(x))) == 1]
    first, *others = [np.argsort(x) for x in counters or distinct] or [np.arange(len(files))]
    if any((order != first).any() for order in others):
        raise ProxedgeError(
            f"The numbers in names such as {files[-1].name} put the radiographs of {scan} in "
            "different orders. Rename them with one running number."
        )
    files = [files[index] for index in first]
    _refuse_gaps(files, scan)
    return files


def shuffled_angles(views: Sequence[Path]) -> list[float] | None:
    """The angles in the names of views that make no single sweep, as in a golden-angle scan."""
    for numbers in _numbers(views).T:
        are_angles = abs(numbers).max() <= 360 and np.ptp(numbers) > 90
        travel = abs(np.diff(np.unwrap(numbers, period=360))).sum()
        if are_angles and len(set(numbers)) > 0.9 * len(views) and travel > 1.5 * np.ptp(numbers):
            return numbers.tolist()
    return None


def _numbers(files: Sequence[Path]) -> np.ndarray:
    return np.array([by_number(file)[1::2] for file in files], float)


def _refuse_gaps(files: list[Path], scan: str) -> None:
    """The views of a scan that has lost one would all get wrong angles."""
    steps = np.diff(_numbers(files), axis=0)
    for counter in (column for column in steps.T if len(column) and np.median(column) == 1):
        if (wide := np.flatnonzero(counter > 1.5)).size:
            raise ProxedgeError(
                f"{scan} lacks the radiographs between {files[wide[0]].name} and "
                f"{files[wide[0] + 1].name}. Copy them again, or save the rest in an .npz as "
                "'projections', with their 'angles_deg'."
            )
