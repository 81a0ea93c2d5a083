"""A label image, laid over a result by where its voxels lie."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files import planes as geometry
from proxedge.files.arrays import SUFFIXES, only_array, read_arrays
from proxedge.files.formats import DICOM, WRITTEN, format_of
from proxedge.files.images.opening import read_images
from proxedge.files.layers import planes_of
from proxedge.files.native.results import Result
from proxedge.files.replacing import is_simulated

_NEAR_WHOLE = 0.05
"""Integers that are stored with a slope come back a little off."""
_NEAR_PIXELS = 0.25
_REMEDY = "Draw the labels on the result, which `apply --format nifti` or `dicom` writes."


def read_labels(path: Path, result: Result, shape: tuple[int, ...]) -> np.ndarray:
    """A file that states positions may have any order of axes and any extent, but its voxels must
    be the result's: nothing is resampled. Any other file is taken as it is stored."""
    if not path.exists():
        raise ProxedgeError(f"{path} does not exist. Check the path.")
    if path.is_dir() and len(files := list(path.glob("[!.]*"))) == 1:
        (path,) = files  # an archive exports a segmentation as a series, in a folder
    if path.suffix.lower() in SUFFIXES:
        stored = read_arrays(path)
        if (name := "labels" if "labels" in stored else only_array(stored)) is None:
            raise ProxedgeError(f"{path} holds no 'labels'. Save the label image under that name.")
        return stored[name].read()
    record, source, format = result.record or {}, result.source or {}, format_of(path)
    ours, shape = planes_of(shape, record, source), (shape[0], *shape[-2:])
    known_frame = None if is_simulated(record, source) else _frame_of_reference(source)
    if format == DICOM:
        from proxedge.files.dicom.segmentation import open_segmentation

        if segments := open_segmentation(path):
            _check_volume(path, ours, segments.slice_mm, known_frame, segments.frame_of_reference)
            return _placed(path, segments.frames, segments.planes, ours, shape)
    images = read_images(path)
    labels, place = _whole_numbers(images.values, path), images.source or {}
    if "planes" not in place:
        if format == WRITTEN["nifti"] and "planes" in source:
            raise ProxedgeError(f"{path} has no sform or qform to say where it lies. {_REMEDY}")
        return labels
    if format == WRITTEN["nifti"] and "planes" not in source:
        ours = geometry.evened(ours)  # as the result's own NIfTI is
    labels, theirs, slice_mm = _resliced(labels, place, geometry.normal(ours[0]))
    _check_volume(path, ours, slice_mm, known_frame, _frame_of_reference(place))
    return _placed(path, labels, theirs, ours, shape)


def _frame_of_reference(source: dict[str, Any]) -> str | None:
    return source.get("dicom", {}).get("FrameOfReferenceUID")


def _whole_numbers(values: np.ndarray, path: Path) -> np.ndarray:
    numbers = np.rint(values)
    if values.ndim != 3 or numbers.min() < 0 or np.abs(values - numbers).max() > _NEAR_WHOLE:
        raise ProxedgeError(
            f"{path} must hold whole numbers, with 0 for unlabelled voxels. Give a label image."
        )
    return numbers.astype(np.min_scalar_type(int(numbers.max())))


def _resliced(
    labels: np.ndarray, place: dict[str, Any], normal: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float | None]:
    """With the axis along `normal` first: the labels, their planes, and how far apart those are."""
    planes = np.array(place["planes"], float)
    if len(planes) > 1 and geometry.even_step(planes) is None:
        return labels, planes, None
    thickness = place.get("thickness") or geometry.spacing(planes)[0, 0]
    steps = geometry.affine(planes, thickness)[:3, 2::-1].T
    through = int(np.abs(steps @ normal).argmax())
    down, across = np.delete(steps, through, axis=0)
    labels = np.moveaxis(labels, through, 0)
    planes = np.array(
        [[planes[0, 0] + index * steps[through], across, down] for index in range(len(labels))]
    )
    return labels, planes, abs(steps[through] @ normal) if len(labels) > 1 else None


def _check_volume(
    path: Path, ours: np.ndarray, slice_mm: float | None, our_frame: str | None, frame: str | None
) -> None:
    """Labels may be of another scan, though each of their slices lies on one of the result's."""
    if our_frame and frame and our_frame != frame:
        raise ProxedgeError(
            f"{path} was drawn on another scan: its Frame of Reference UID differs. {_REMEDY}"
        )
    gaps = np.abs(np.diff(geometry.heights(ours)))
    if slice_mm and gaps.size and abs(slice_mm) > 1.5 * gaps.max():
        raise _off_grid(path, f"its slices are {abs(slice_mm):.4g} mm apart, not {gaps.max():.4g}")


def _placed(
    path: Path,
    frames: Iterable[np.ndarray],
    theirs: np.ndarray,
    ours: np.ndarray,
    shape: tuple[int, ...],
) -> np.ndarray:
    """Each labelled pixel of the frames, at the result's voxel that it lies on."""
    labels = np.zeros(shape, np.uint8)
    normals = np.array([geometry.normal(plane) for plane in ours])
    for frame, plane in zip(frames, theirs, strict=True):
        rows, columns = np.nonzero(frame)
        if not rows.size:
            continue
        index = np.abs(((plane[0] - ours[:, 0]) * normals).sum(1)).argmin()
        corner, across, down = _in_pixels(path, plane, ours[index], frame.shape)
        at = corner + columns[:, None] * across + rows[:, None] * down
        if at.min() < 0 or (at >= shape[1:]).any():
            raise _off_grid(path, "some labelled voxels lie beyond the result's edge")
        numbers, before = frame[rows, columns], labels[index, *at.T]
        if (clash := (before != 0) & (before != numbers)).any():
            raise ProxedgeError(
                f"Segments {before[clash][0]} and {numbers[clash][0]} of {path} overlap, and a "
                "voxel can have only one label. Save them in separate files."
            )
        labels = labels.astype(np.promote_types(labels.dtype, frame.dtype), copy=False)
        labels[index, *at.T] = numbers
    return labels


def _in_pixels(path: Path, plane: np.ndarray, own: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """A frame's corner and its two steps, each in whole rows and columns of the slice `own`."""
    width, height = geometry.spacing(own)
    axes = np.array([own[2], own[1], width * geometry.normal(own)])
    exact = np.array([plane[0] - own[0], *plane[1:]]) @ np.linalg.inv(axes)
    whole = np.rint(exact) * [1, 1, 0]
    is_near = (np.abs(exact - whole) * [[1], [size[1]], [size[0]]]).max(1) <= _NEAR_PIXELS
    if not (is_near[1:].all() and np.array_equal(whole[1:] @ whole[1:].T, np.eye(2))):
        sizes = "{:.4g} x {:.4g} mm".format(*geometry.spacing(plane))
        raise _off_grid(
            path,
            f"its pixels of {sizes} are not aligned with ones of {width:.4g} x {height:.4g} mm",
        )
    if not is_near[0]:
        raise _off_grid(path, "some labelled voxels lie between the result's, or beyond them")
    return whole[:, :2].astype(int)


def _off_grid(path: Path, cause: str) -> ProxedgeError:
    return ProxedgeError(f"{path} does not lie on the result's grid: {cause}. {_REMEDY}")
