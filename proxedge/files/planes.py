"""Where slices lie in the patient, in DICOM's millimetres: x to the left, y back, z to the head.

Planes are `[slices, 3, 3]`: the centre of a slice's first pixel, the step to the next column, and
the step to the next row.
"""

from collections.abc import Sequence

import numpy as np

from proxedge.errors import ProxedgeError

_TOLERANCE_MM = 0.02


def axial(size: Sequence[int], pixel_mm: Sequence[float], heights: np.ndarray) -> np.ndarray:
    """Centred planes for slices that lie nowhere in particular. A pixel's width comes first."""
    planes = np.tile(np.eye(3, k=-1) * [*pixel_mm, 0], (len(heights), 1, 1))
    planes[:, 0, :2] = -np.multiply(pixel_mm, np.subtract(size[::-1], 1)) / 2
    planes[:, 0, 2] = heights
    return planes


def fitted(planes: np.ndarray, size: tuple[int, ...], grid: tuple[int, ...]) -> np.ndarray:
    """The planes of slices of `size` once they are padded and scaled to fill `grid`."""
    planes = planes.copy()
    zoom = max(old / new for old, new in zip(size, grid, strict=True))
    for axis, old, new in zip((2, 1), size, grid, strict=True):
        padded = round(new * zoom)
        planes[:, 0] += planes[:, axis] * ((padded / new - 1) / 2 - (padded - old) // 2)
        planes[:, axis] *= padded / new
    return planes


def middle_part(
    planes: np.ndarray, size: Sequence[int], grid: Sequence[int], pixel_mm: float
) -> np.ndarray:
    """The planes of a `grid` of such square pixels, about the centres of slices of `size`."""
    steps = planes[:, 1:] * (pixel_mm / spacing(planes)[..., None])
    centres = planes[:, 0] + (np.array(size[::-1]) - 1) / 2 @ planes[:, 1:]
    corners = centres - (np.array(grid[::-1]) - 1) / 2 @ steps
    return np.concatenate([corners[:, None], steps], axis=1)


def restacked(planes: np.ndarray, slices: int, slice_mm: float) -> np.ndarray:
    """So many planes, `slice_mm` apart, about the middle of several evenly spaced ones."""
    step = planes[-1, 0] - planes[0, 0]
    step *= slice_mm / abs(step @ normal(planes[0]))
    moved = np.tile(planes.mean(0), (slices, 1, 1))
    moved[:, 0] += (np.arange(slices)[:, None] - (slices - 1) / 2) * step
    return moved


def evened(planes: np.ndarray) -> np.ndarray:
    """The same number of planes, evenly spaced from the first to the last."""
    return np.linspace(planes[0], planes[-1], len(planes))


def spacing(planes: np.ndarray) -> np.ndarray:
    """The distance between columns and between rows, for each slice."""
    return np.linalg.norm(planes[..., 1:, :], axis=-1)


def normal(plane: np.ndarray) -> np.ndarray:
    across = np.cross(plane[1], plane[2])
    return across / np.linalg.norm(across)


def heights(planes: np.ndarray) -> np.ndarray:
    """Each slice's position along the first one's normal."""
    return planes[:, 0] @ normal(planes[0])


def even_step(planes: np.ndarray) -> np.ndarray | None:
    """From each slice to the next, if there are several, parallel and evenly spaced."""
    first, count = planes[0], len(planes)
    step = (planes[-1, 0] - first[0]) / max(1, count - 1)
    even = first[0] + np.arange(count)[:, None] * step
    is_even = (
        np.abs(planes[:, 0] - even).max() <= min(_TOLERANCE_MM, 0.1 * np.linalg.norm(step))
        and np.allclose(planes[:, 1:], first[1:], atol=1e-4)
        and abs(step @ normal(first)) >= 1e-9
    )
    return step if is_even else None


def affine(planes: np.ndarray, thickness: float) -> np.ndarray:
    """The matrix from (column, row, slice, 1) to a position. A tilted gantry shears it."""
    first = planes[0]
    if (step := even_step(planes) if len(planes) > 1 else thickness * normal(first)) is None:
        raise ProxedgeError(
            "The slices are not parallel and evenly spaced, so NIfTI cannot say where they lie. "
            "Use --format dicom or npz, which keep each slice's own position."
        )
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([first[1], first[2], step, first[0]])
    return matrix
