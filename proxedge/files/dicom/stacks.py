"""Sorting frames into stacks, none of which holds a position twice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from proxedge.files.dicom.frames import Frame

T = TypeVar("T")

_SAME_POSITION_MM = 0.001
_WIDER = 1.5


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """In the order in which each key first comes."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def stacks_of(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """Each in order along its normal, or else by instance number."""
    numbered = sorted(frames, key=lambda frame: (frame.number, frame.index))
    for alike in grouped(numbered, lambda frame: frame.kind):
        for parallel in _on_one_grid(alike):
            for stack in _without_repeats(parallel):
                yield [stack[index] for index in np.argsort(_heights(stack), kind="stable")]


def repeats(stack: Sequence[Frame]) -> int:
    """The most frames at one position. Only a stack that could not be sorted has more than 1."""
    return int(np.bincount(_levels(stack)).max())


def gaps(stack: Sequence[Frame]) -> list[str]:
    """Where slices seem to be missing: a step wider than its neighbours, or than its numbers'."""
    if len(stack) < 3:
        return []
    heights, numbers = _heights(stack), [frame.number for frame in stack]
    jumps = np.abs(np.diff(numbers))
    if stack[0].corner is None:
        wide = jumps > _WIDER * max(1, _usual(jumps))
        return [f"instances {numbers[n]} and {numbers[n + 1]}" for n in np.flatnonzero(wide)]
    steps = np.diff(heights)
    padded = np.pad(steps, 1)
    alone = steps > _WIDER * np.maximum(padded[:-2], padded[2:])
    wide = alone | ((steps > _WIDER * _usual(steps)) & (jumps > _usual(jumps)))
    return [f"{heights[n]:g} and {heights[n + 1]:g} mm" for n in np.flatnonzero(wide)]


def _usual(steps: np.ndarray) -> float:
    return float(np.quantile(steps, 0.5, method="lower"))


def _on_one_grid(frames: list[Frame]) -> Iterator[list[Frame]]:
    """Those with one orientation and pixel size, to within the digits that scanners write."""
    facings = np.array([frame.facing.ravel() for frame in frames])
    sizes = np.array([frame.pixel_mm or (0, 0) for frame in frames])
    left = np.arange(len(frames))
    while len(left):
        same = np.isclose(facings[left], facings[left[0]], atol=0.01).all(1)
        same &= np.isclose(sizes[left], sizes[left[0]], rtol=0.001).all(1)
        yield [frames[index] for index in left[same]]
        left = left[~same]


def _heights(frames: Sequence[Frame]) -> np.ndarray:
    if frames[0].corner is None:
        return np.arange(len(frames), dtype=float)
    return np.array([frame.corner for frame in frames]) @ np.cross(*frames[0].facing)


def _levels(frames: Sequence[Frame]) -> np.ndarray:
    """Each frame's position, counted along the normal."""
    heights = _heights(frames)
    rising = np.sort(heights)
    return np.searchsorted(rising[1:][np.diff(rising) > _SAME_POSITION_MM], heights, "right")


def _without_repeats(frames: list[Frame]) -> list[list[Frame]]:
    """By the first mark that makes no more stacks than are needed. One that also changes from
    slice to slice, as a CT's acquisition number can, would make more."""
    if (needed := repeats(frames)) == 1:
        return [frames]
    for parts in _ways_to_part(frames):
        if 1 < len(parts) <= needed and sum(map(repeats, parts)) == needed:
            return [stack for part in parts for stack in _without_repeats(part)]
    return _by_instance(frames)


def _ways_to_part(frames: list[Frame]) -> Iterator[list[list[Frame]]]:
    facing = frames[0].facing
    yield grouped(frames, lambda frame: tuple(np.round(facing @ np.array(frame.corner))))
    for at in range(min(len(frame.marks) for frame in frames)):
        yield grouped(frames, lambda frame: frame.marks[at])  # noqa: B023 - it is called at once


def _by_instance(frames: list[Frame]) -> list[list[Frame]]:
    """The first frame at each position, then the second. If some positions have fewer, that could
    mix volumes, and only sweeps in one direction are safe."""
    levels = _levels(frames).tolist()
    if len(set(Counter(levels).values())) == 1:
        columns = grouped(range(len(frames)), levels.__getitem__)
        return [[frames[n] for n in sorted(row)] for row in zip(*columns, strict=True)]
    sweeps, way = [[frames[0]]], 0
    for frame, (before, level) in zip(frames[1:], pairwise(levels), strict=True):
        step = np.sign(level - before)
        if step == 0 or step == -way:
            sweeps, way = [*sweeps, [frame]], 0
        else:
            sweeps[-1].append(frame)
            way = step
    return sweeps if len(frames) > 2 * len(sweeps) else [frames]
