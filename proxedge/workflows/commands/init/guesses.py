"""What the data suggest where a file is silent. `init` marks each as a guess."""

from functools import partial

import numpy as np

from proxedge.runtime.ct.raw.axis import clearly_better


def looks_like_sinogram(array: np.ndarray) -> bool:
    """Every view of an object sums to about the same, and the columns do not."""
    values = np.nan_to_num(array.astype(float), posinf=0, neginf=0)
    return array.ndim == 2 and bool(values.mean(1).std() < 0.25 * values.mean(0).std())


def full_turn(sinogram: np.ndarray) -> tuple[bool, bool]:
    """Whether the views come back round to the first, and whether the last repeats it."""
    views = np.nan_to_num(sinogram.astype(float), posinf=0, neginf=0)
    if len(views) < 8:
        return False, False
    apart = np.square(views - views[0]).mean(1)
    neighbours = max(apart[1], np.square(views[-1] - views[-2]).mean())
    turns = apart[-1] < 2 * neighbours and apart[-1] < 0.5 * np.median(apart)
    # About a repeated view, the second and the last but one are equally far from the first.
    repeats = abs(apart[-2] - apart[1]) < abs(apart[-1] - apart[1])
    return bool(turns), bool(turns and repeats)


def has_bright_sides(picture: np.ndarray) -> bool:
    """As a radiograph has, where the beam passes the object."""
    return bool(np.median(picture[..., [0, -1]]) > 1.05 * picture.mean(dtype=float) > 0)


def divergence(sinogram: np.ndarray, angles_deg: np.ndarray, axis: float) -> float:
    """The tangent of half the fan's angle that opposite rays suggest, with its sense, or 0."""

    def rays(tangent: float, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arctan(2 * tangent * offsets / sinogram.shape[1]), offsets

    tangents = np.linspace(-0.5, 0.5, 101).tolist()
    best = clearly_better(
        sinogram, angles_deg, axis, partial(rays, 0), [partial(rays, x) for x in tangents]
    )
    return 0.0 if best is None else tangents[best]


def side_for(trajectory: np.ndarray) -> int:
    """The side of the image whose spectrum the readouts step through without gaps."""
    step = np.median(np.linalg.norm(np.diff(trajectory, axis=1), axis=-1))
    return int(np.clip(np.round(1 / max(step, 1e-6)), 8, 512))
