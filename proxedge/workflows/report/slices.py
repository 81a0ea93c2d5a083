"""A result's slices on their way into a page: streamed, chosen to fit it, and packed."""

import base64
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.native.results import Result, require_one_grid
from proxedge.files.stored import Stored, as_stack
from proxedge.runtime.stack import Stack
from proxedge.workflows.intervals import raw_case

MAX_VALUES = 12 * 2**20
"""The most values in a page. Each takes under three bytes."""
MAX_SLICES = 400
PICTURES = ("direct", "image", "truth", "lower", "upper")
_MASKS = ("labels", "region")
_FOR_DISCS = ("raw_lower", "raw_upper", "misfit")

Slice: TypeAlias = dict[str, np.ndarray]


def result_slices(arrays: Mapping[str, Stored], path: Path) -> tuple[int, Iterator[Slice]]:
    """How many slices there are, and each one's arrays. Every slice has an `image`."""
    if not arrays.keys() & {"image", "lower", "upper", "samples"}:
        raise ProxedgeError(
            f"{path} is neither a result nor a calibration: it holds "
            f"{', '.join(arrays) or 'nothing'}. Run `proxedge reconstruct` first."
        )
    if ("lower" in arrays) != ("upper" in arrays):
        raise ProxedgeError(f"{path} has only one of 'lower' and 'upper'. Save both.")
    stacks = stacks_of(arrays)
    shapes = {name: stack.shape for name, stack in stacks.items()}
    if "samples" in arrays and "lower" not in arrays:
        samples = stacks["samples"] = _stack(arrays["samples"], 3)
        shapes["samples"] = (len(samples), *samples.shape[2:])
    require_one_grid(shapes, arrays, path)
    count, each = min(map(len, stacks.values())), zip(*stacks.values(), strict=True)
    return count, (_completed(dict(zip(stacks, x, strict=True)), path) for x in each)


def stacks_of(arrays: Mapping[str, Stored]) -> dict[str, Stack]:
    names = [name for name in (*PICTURES, *_MASKS, *_FOR_DISCS) if name in arrays]
    return {name: _stack(arrays[name], 2) for name in names}


def _stack(stored: Stored, rank: int) -> Stack:
    if stored.dtype.kind == "c":
        raise ProxedgeError(f"{stored} has type {stored.dtype}. Save real numbers.")
    return as_stack(stored, rank + (len(stored.shape) == rank + 2 and stored.shape[-3] == 3))


def _completed(one: Slice, path: Path) -> Slice:
    if (samples := one.pop("samples", None)) is not None:
        case = raw_case(Result(samples=samples[None]), str(path))
        one = {"image": samples.mean(0), "lower": case.lower[0], "upper": case.upper[0], **one}
    one |= {name: one[name].astype(float) for name in PICTURES if name in one}
    if "lower" in one:
        if (one["lower"] > one["upper"]).any():
            raise ProxedgeError(
                f"'lower' is above 'upper' in {path}. Check that they are not swapped."
            )
        one.setdefault("image", (one["lower"] + one["upper"]) / 2)
    return one


@dataclass(frozen=True)
class Thinning:
    """Which voxels a page holds."""

    slices: list[int]
    stride: int
    """Along rows and columns."""
    is_tight: bool
    """Whether the result does not fit as it is."""


def thinning(
    wanted: range, size: tuple[int, ...], layers: float, extra: int, step_in_pixels: float
) -> Thinning:
    """Thin whichever axis has the finer voxels, until so many `layers` and `extra` values a slice
    fit. So every plane keeps what detail it can."""
    skip, stride = math.ceil(len(wanted) / MAX_SLICES), 1

    def values() -> float:
        each = layers * math.prod(-(-side // stride) for side in size) + extra / stride**2
        return -(-len(wanted) // skip) * each

    is_tight = values() > MAX_VALUES
    while values() > MAX_VALUES and stride < max(size):
        if skip < len(wanted) and (skip + 1) * step_in_pixels < 2 * (stride + 1):
            skip += 1
        else:
            stride += 1
    return Thinning(list(wanted[(len(wanted) - 1) % skip // 2 :: skip]), stride, is_tight)


def packed(values: np.ndarray, least_step: float = 0) -> dict[str, Any]:
    """16 bits a value, as differences with their low bytes first, which deflate well."""
    low, high = float(values.min()), float(values.max())
    # A power of two keeps whole numbers, such as those of a mask or a truth in HU, exact.
    step = 2.0 ** math.ceil(math.log2(((high - low) or abs(low) or 1) / 65535))
    if least_step > step:
        step, low = least_step, math.floor(low)
    codes = np.rint((values.ravel().astype(float) - low) / step).astype("<u2")
    shuffled = np.diff(codes, prepend=np.uint16(0)).astype("<u2").view(np.uint8).reshape(-1, 2).T
    text = base64.b64encode(zlib.compress(shuffled.tobytes(), 4)).decode()
    return {"bytes": text, "low": low, "step": step, "shape": values.shape}
