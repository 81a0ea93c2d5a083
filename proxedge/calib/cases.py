"""Raw intervals, with what is known about them."""

from dataclasses import dataclass

import numpy as np

from proxedge.errors import ProxedgeError

LARGEST = 1e30
"""The largest magnitude accepted. It leaves room to widen without overflow in float32."""


@dataclass(frozen=True, eq=False)
class Case:
    """Some slices of one subject: arrays of one shape, `[slices, rows, columns]` or one slice.

    They are kept as float32, with the slice axis.
    """

    lower: np.ndarray
    upper: np.ndarray
    truth: np.ndarray | None = None
    """Needed to calibrate and to audit, not to apply."""
    image: np.ndarray | None = None
    """The reconstruction. Without it the intervals' centre stands in."""
    region: np.ndarray | None = None
    """A mask of the pixels that count. It must not be drawn from the truth."""
    subject: str | None = None
    """Cases with the same subject count once. A case without one is a subject of its own."""

    def __post_init__(self) -> None:
        shape = np.shape(self.lower)
        for name in ("lower", "upper", "truth", "image", "region"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, _checked(np.asarray(given), name, shape))
        if crossed := np.count_nonzero(self.lower > self.upper):
            raise ProxedgeError(
                f"'lower' is above 'upper' in {crossed} pixel(s). Check that they are not swapped."
            )

    @property
    def reconstruction(self) -> np.ndarray:
        return (self.lower + self.upper) / 2 if self.image is None else self.image

    @property
    def known_truth(self) -> np.ndarray:
        if self.truth is None:
            raise ProxedgeError("A case has no 'truth' to count misses against. Add it.")
        return self.truth


def _checked(array: np.ndarray, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape or array.ndim not in (2, 3) or not array.size:
        raise ProxedgeError(
            f"'{name}' has shape {array.shape}. Give every array the same shape, [slices, rows, "
            "columns] or [rows, columns], with no empty axis."
        )
    if array.dtype.kind not in "biuf" or not (
        float(array.min()) >= -LARGEST and float(array.max()) <= LARGEST
    ):
        raise ProxedgeError(
            f"'{name}' must hold real numbers within ±{LARGEST:g}, and no NaN. Replace the others."
        )
    dtype = np.bool_ if name == "region" else np.float32
    return np.ascontiguousarray(array, dtype).reshape(-1, *shape[-2:])
