"""Raw intervals, with what is known about them."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from proxedge.errors import ProxedgeError

LARGEST = 1e30
"""The largest magnitude accepted. It leaves room to widen without overflow in float32."""

FROM_THE_SCAN = ("direct", "misfit")
_IMAGES = ("lower", "upper", "truth", "image", "region", "labels", *FROM_THE_SCAN)
_PIECE = 2**18


@dataclass(frozen=True, eq=False)
class Case:
    """Some slices of one subject, as arrays of one shape.

    That is `[slices, rows, columns]`, one slice alone, or `[slices, 3, rows, columns]` for colour,
    where `region` and `labels` may leave the channels out. Values are kept as float32, with the
    slice axis. A result with no intervals of its own has `lower = upper = image`.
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
    labels: np.ndarray | None = None
    """The number of each pixel's organ, or 0. They say where misses count, and set no interval."""
    residual: np.ndarray | None = None
    """For each slice, how far the reconstruction is from its data. It helps to spot odd scans."""
    direct: np.ndarray | None = None
    """The direct reconstruction of the same data, such as FBP."""
    misfit: np.ndarray | None = None
    """What the solver left unexplained, y − Ax, back-projected, in the image's units."""
    pixel_mm: float | None = None
    """Needed for discs."""
    lesions: np.ndarray | None = None
    """Only where lesions were put into the truth: a row of (slice, row, column, the disc's
    diameter in mm) for each. Such a case counts for the promises about lesions, and no other."""
    only_tissue: str | None = None
    """For slices that were picked because they have this tissue, and so count for it alone."""

    def __post_init__(self) -> None:
        shape = np.shape(self.lower)
        for name in _IMAGES:
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, _checked(np.asarray(given), name, shape))
        if crossed := np.count_nonzero(self.lower > self.upper):
            raise ProxedgeError(
                f"'lower' is above 'upper' in {crossed} pixel(s). Check that they are not swapped."
            )
        if self.residual is not None:
            residual = np.asarray(self.residual, float).ravel()
            if len(residual) != len(self.lower) or not (residual >= 0).all():
                raise ProxedgeError("'residual' must hold a number, 0 or more, for each slice.")
            object.__setattr__(self, "residual", residual)
        if self.pixel_mm is not None and not 0 < self.pixel_mm < LARGEST:
            raise ProxedgeError("'pixel_mm' must be a positive number.")
        if self.lesions is not None:
            object.__setattr__(self, "lesions", _checked_lesions(self.lesions, self.lower.shape))

    @property
    def reconstruction(self) -> np.ndarray:
        return (self.lower + self.upper) / 2 if self.image is None else self.image

    @property
    def known_truth(self) -> np.ndarray:
        if self.truth is None:
            raise ProxedgeError("A case has no 'truth' to count misses against. Add it.")
        return self.truth

    def array(self, name: str) -> np.ndarray:
        """One of `FROM_THE_SCAN`, for a calibration that has learnt from it."""
        array: np.ndarray | None = getattr(self, name)
        if array is None:
            raise ProxedgeError(
                f"The calibration sets its intervals from the array '{name}', which this result "
                "lacks. Reconstruct it again, or calibrate on results without that array."
            )
        return array

    def pieces(self) -> Iterator["Case"]:
        """A few slices at a time, so that working memory does not grow with a volume's depth."""
        size = max(1, _PIECE // self.lower[0].size)
        return (self.part(slice(at, at + size)) for at in range(0, len(self.lower), size))

    def part(self, slices: slice) -> "Case":
        piece = copy.copy(self)
        for name in (*_IMAGES, "residual"):
            if (array := getattr(self, name)) is not None:
                object.__setattr__(piece, name, array[slices])
        return piece


def by_slice(array: np.ndarray) -> np.ndarray:
    """`[slices, values]`, for grey and colour alike."""
    return array.reshape(len(array), -1)


def _checked_lesions(lesions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    rows = np.asarray(lesions, float) if np.size(lesions) else np.empty((0, 4))
    if rows.shape[1:] != (4,) or not ((rows >= 0).all() and (rows[:, :3] < shape[-3:]).all()):
        raise ProxedgeError(
            "'lesions' must have a row of slice, row, column and diameter for each, in the image."
        )
    return rows


def _checked(array: np.ndarray, name: str, shape: tuple[int, ...]) -> np.ndarray:
    colour = len(shape) == 4 and shape[1] == 3
    if colour and name in ("region", "labels") and array.shape == (shape[0], *shape[2:]):
        array = np.broadcast_to(array[:, None], shape)
    if array.shape != shape or not (colour or array.ndim in (2, 3)) or not array.size:
        raise ProxedgeError(
            f"'{name}' has shape {array.shape}. Give every array the same shape, with no empty "
            "axis: [slices, rows, columns], [rows, columns] or [slices, 3, rows, columns]."
        )
    if array.dtype.kind not in "biuf" or not (
        float(array.min()) >= -LARGEST and float(array.max()) <= LARGEST
    ):
        raise ProxedgeError(
            f"'{name}' must hold real numbers within ±{LARGEST:g}, and no NaN. Replace any other "
            "values."
        )
    dtype = {"region": np.bool_, "labels": np.int32}.get(name, np.float32)
    array = np.ascontiguousarray(array, dtype)
    return array[None] if array.ndim == 2 else array
