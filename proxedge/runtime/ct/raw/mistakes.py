"""The usual ways in which a sinogram is not what it is said to be."""

from collections.abc import Sized

import numpy as np

from proxedge.errors import ProxedgeError

_OPAQUE = 100  # a line integral that no detector could measure


def check_shape(
    shape: tuple[int, ...], angles: Sized | None, views: int | None, detectors: int | None
) -> None:
    if len(shape) != 3:
        raise ProxedgeError(f"The sinogram has shape {shape}. Save [slices, views, detectors].")
    _, rows, columns = shape
    expected = views if angles is None else len(angles)
    if rows not in (columns, expected) and (expected == columns or detectors == rows):
        raise ProxedgeError(
            f"The sinogram is transposed: it has {rows} rows of {columns} values. Save it as "
            "[views, detectors]."
        )
    if angles is not None and len(angles) != rows:
        raise ProxedgeError(
            f"There are {len(angles)} angles for {rows} views. Give one angle for each view."
        )


def refuse_radians(angles: np.ndarray) -> None:
    if len(angles) > 3 and np.ptp(angles) <= 2 * np.pi + 0.01:
        raise ProxedgeError(
            f"The angles span only {np.ptp(angles):.3g}°, so they look like radians. Convert "
            "them to degrees."
        )


def refuse_transposed(sinogram: np.ndarray) -> None:
    """Every view holds the whole object, so its total barely changes. The end columns see air."""
    by_row, by_column = sinogram.mean(1, float), sinogram.mean(0, float)
    if max(by_row[0], by_row[-1]) < 0.2 * by_column.min() and by_row.std() > 4 * by_column.std():
        raise ProxedgeError(
            "The sinogram is transposed: its first and last rows are empty, and its columns each "
            "add up to the same. Save it as [views, detectors]."
        )


def refuse_counts(sinogram: np.ndarray) -> None:
    """Counts are largest at the detector's ends, where line integrals are least."""
    if np.median(sinogram[:, [0, -1]]) > max(_OPAQUE, 1.1 * sinogram.mean(dtype=float)):
        raise ProxedgeError(
            "The sinogram is brightest at its edges, so it seems to hold counts. Set counts = true "
            "under [scanner], or counts = false if these are line integrals."
        )


def refuse_unlogged(sinogram: np.ndarray) -> None:
    """Air, at the detector's ends, reads 1 before the logarithm. An object only ever adds to it."""
    air, mean = np.median(sinogram[:, [0, -1]]), sinogram.mean(dtype=float)
    if air - mean <= max(0.02, 0.4 * sinogram.std(dtype=float)):
        return
    if abs(air - 1) < 0.1 and np.percentile(sinogram, 90) < 1.1:
        fault = "is 1 at its edges and less within, so it seems to be transmission"
    elif mean < -0.1:
        fault = "is negative where the object is"
    else:
        return
    raise ProxedgeError(
        f"The sinogram {fault}. Save −log(transmission), or set counts = false under [scanner] if "
        "these are line integrals."
    )


def refuse_full_turn(sinogram: np.ndarray) -> None:
    """Parallel views half a turn apart mirror each other. In half a turn, those a quarter apart can
    only do so if they are also equal."""
    half = len(sinogram) // 2
    first, second = sinogram[:half].astype(float), sinogram[half : 2 * half]
    mirrored, plain = (np.square(first - views).mean() for views in (second[:, ::-1], second))
    if half >= 4 and mirrored < 0.1 * plain and plain > 1e-4 * first.var():
        raise ProxedgeError(
            "The second half of the views mirrors the first, so the scan seems to be a full turn. "
            "Set arc_deg = 360 under [scanner], or arc_deg = 180 if it is not."
        )
