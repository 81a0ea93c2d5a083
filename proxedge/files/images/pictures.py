"""What TIFF and PNG share: an orientation tag, and a resolution that may only be a screen's."""

import numpy as np

_DEFAULT_DPI = (1, 72, 96, 100, 144)
_REVERSED = {2: (-1,), 3: (-2, -1), 4: (-2,), 6: (-1,), 7: (-2, -1), 8: (-2,)}


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """`[..., rows, columns]` as it is meant to be seen. From 5 on, rows were stored as columns."""
    values = values.swapaxes(-2, -1) if orientation > 4 else values
    return np.flip(values, _REVERSED.get(orientation, ()))


def describe_turn(orientation: int) -> dict[str, str]:
    """As notes."""
    note = f"It was turned as its orientation tag ({orientation}) says, which ImageJ does not do."
    return {"orientation": note} if orientation > 1 else {}


def pixel_mm(dpi: float) -> float | None:
    """`None` for the resolutions that programs write when they know none."""
    return 25.4 / dpi if dpi > 0 and np.abs(np.subtract(_DEFAULT_DPI, dpi)).min() > 0.05 else None
