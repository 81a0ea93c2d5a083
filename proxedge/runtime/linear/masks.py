"""Which entries a scanner measures, and the fixed random draws that such patterns come from."""

import hashlib
import math
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.tracing import Shape


@dataclass(frozen=True)
class Mask:
    """A boolean array that can be compared and hashed. A record holds only its summary."""

    shape: Shape
    bits: bytes

    @classmethod
    def of(cls, mask: np.ndarray, shape: Shape) -> Self:
        """From an array `[rows, columns]`, or one with a value for each column."""
        if mask.shape not in (shape, shape[1:], (1, shape[1]), (shape[0], 1)):
            raise ProxedgeError(
                f"The mask has shape {mask.shape}, and a slice has {shape}. Save it as [rows, "
                "columns], or with one value for each column."
            )
        if not mask.any():
            raise ProxedgeError("The mask is empty: nothing was measured. Check the scan's mask.")
        return cls(shape, np.packbits(np.broadcast_to(mask != 0, shape)).tobytes())

    @property
    def array(self) -> np.ndarray:
        values = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=math.prod(self.shape))
        return values.reshape(self.shape).view(bool)

    def __repr__(self) -> str:
        digest = hashlib.sha256(self.bits).hexdigest()[:32]
        return f"{self.array.sum()} of {self.shape[0]} x {self.shape[1]}, {digest}"


def _only_resolved(value: Any) -> Mask:
    if not isinstance(value, Mask):
        raise ValueError("cannot hold a mask. Save it in the scan's file, as 'mask'.")
    return value


ResolvedMask = Annotated[Mask, PlainValidator(_only_resolved), PlainSerializer(repr, str)]


def fixed_uniform(shape: Shape, purpose: str, seed: int) -> np.ndarray:
    """Draws in (0, 1) that no release of NumPy can change, since stored scans depend on them."""
    stream = hashlib.shake_256(f"{purpose} {seed}".encode()).digest(4 * math.prod(shape))
    return ((np.frombuffer(stream, "<u4") + 0.5) / 2**32).reshape(shape)


def lowest(keys: np.ndarray, count: int) -> np.ndarray:
    """The mask of the `count` lowest keys."""
    mask = np.zeros(keys.size, bool)
    mask[np.argsort(keys, axis=None, kind="stable")[:count]] = True
    return mask.reshape(keys.shape)


def middle(length: int, side: int) -> slice:
    """`side` indices about `length // 2`, where a centred spectrum has zero frequency."""
    first = length // 2 - side // 2
    return slice(first, first + side)
