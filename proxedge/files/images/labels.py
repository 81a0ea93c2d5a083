"""A label image, laid over a result."""

from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.arrays import SUFFIXES, only_array, read_arrays
from proxedge.files.images.opening import read_images
from proxedge.files.layers import planes_of
from proxedge.files.native.results import Result


def read_labels(path: Path, result: Result, shape: tuple[int, ...]) -> np.ndarray:
    """Where both state their place in the patient, the axes are turned to match the result's."""
    if not path.exists():
        raise ProxedgeError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() in SUFFIXES:
        stored = read_arrays(path)
        if (name := "labels" if "labels" in stored else only_array(stored)) is None:
            raise ProxedgeError(f"{path} holds no 'labels'. Save the label image under that name.")
        return stored[name].read()
    images, source = read_images(path), result.source or {}
    if "planes" not in source or "planes" not in (images.source or {}):
        return images.values
    ours = planes_of(shape, {"pixel_mm": None}, source)
    theirs = np.array((images.source or {})["planes"], float)
    if (turned := _turned(images.values, theirs, ours, shape)) is None:
        raise ProxedgeError(
            f"{path} does not lie on the result's grid. Draw the labels on the result, which "
            "`apply --format nifti` writes."
        )
    return turned


def _turned(
    labels: np.ndarray, theirs: np.ndarray, ours: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray | None:
    """The labels with each axis that runs the other way reversed, if they then coincide."""
    if labels.shape != shape:
        return None
    for axis, step in ((2, 1), (1, 2)):
        if theirs[0, step] @ ours[0, step] < 0:
            labels = np.flip(labels, axis)
            theirs[:, 0] += (shape[axis] - 1) * theirs[:, step]
            theirs[:, step] *= -1
    near = 0.25 * np.linalg.norm(ours[0, 1])
    for order in (slice(None), slice(None, None, -1)):
        if (np.abs(theirs[order] - ours) * [[1], [shape[2]], [shape[1]]]).max() <= near:
            return labels[order]
    return None
