"""Finding out, by trying, what a network takes and returns."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.export.adapting import Adapted, Level
from proxedge.export.foreign import summary
from proxedge.export.options import Options

_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128, 3, 5, 6, 7, 12, 14, 24, 28, 48, 56)
_USUAL_SIDES = (28, 32, 64, 96, 128, 224, 256)

Size = tuple[int, int]


@dataclass(frozen=True)
class Interface:
    adapted: Adapted
    channels: int
    batch: int | None
    """The one batch size that it takes, if it takes no other."""
    tile: Size | None = None
    multiple: int = 1
    returns: str = "image"
    """That, "potential", or "image+potential"."""


def _tried(guess: Interface, size: Size) -> tuple[str, tuple[str, ...]]:
    """What the network returns for images of this size, and by which route."""
    shape, convention = (guess.batch or 2, guess.channels, *size), guess.adapted.convention
    inputs = [np.random.default_rng(0).uniform(0.25, 0.75, shape).astype(np.float32)]
    if convention:
        inputs.append(np.full(shape[0], np.mean(convention.sigma_range), np.float32))
    try:
        answer = guess.adapted.answer(inputs)
    except ProxedgeError:
        raise
    except Exception as error:
        raise _MisfitError(f"{list(shape)} ({summary(error)})") from error
    names = {shape: "image"} | {shape[:1] + (1,) * n: "potential" for n in range(4)}
    returns = "+".join(names.get(output.shape, "?") for output in answer.outputs)
    if returns not in ("image", "potential", "image+potential"):
        found = " and ".join(str(output.shape) for output in answer.outputs)
        raise _MisfitError(f"{list(shape)} (it returns {found})")
    return returns, answer.route


class _MisfitError(Exception):
    pass


def _checked(guess: Interface) -> Interface:
    """A multiple is right if odd multiples of it take the route that round sizes do."""
    if guess.tile:
        return replace(guess, returns=_tried(guess, guess.tile)[0])
    step = guess.multiple
    rows, columns = (step * (-(-least // step) | 1) for least in (32, 40))
    returns, route = _tried(guess, (rows, columns + 2 * step * (rows == columns)))
    side = math.lcm(step, 64) if step.bit_count() == 1 else step * max(2, 64 // step & ~1)
    if route != _tried(guess, (side, 2 * side))[1]:
        raise _MisfitError(f"{[rows, columns]} (its code depends on the size)")
    return replace(guess, returns=returns)


def _guesses(adapted: Adapted, levels: Sequence[Level], options: Options) -> Iterator[Interface]:
    """The likeliest first. A wrong one usually fails at the network's first layer."""
    hints = adapted.network.hints
    tiles = dict.fromkeys([*hints.sizes, *((side, side) for side in _USUAL_SIDES)])
    sizes: list[tuple[Size | None, int]] = [(None, multiple) for multiple in _MULTIPLES]
    sizes = [(options.tile, 1)] if options.tile else sizes + [(tile, 1) for tile in tiles]
    batches = [hints.batch] if hints.batch else [None, 1]
    channel_counts = [options.channels] if options.channels else [1, 3]
    for batch, level, channels, size in itertools.product(batches, levels, channel_counts, sizes):
        yield Interface(replace(adapted, level=level), channels, batch, *size)


def find_interface(adapted: Adapted, levels: Sequence[Level], options: Options) -> Interface | str:
    """The first that works, or else the shape and the reason of the first failure."""
    failures = []
    for guess in _guesses(adapted, levels, options):
        try:
            return _checked(guess)
        except _MisfitError as misfit:
            failures.append(str(misfit))
    return failures[0]
