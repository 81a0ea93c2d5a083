"""RX Solutions' `geometry.csv`, reduced to a circular orbit if it is one.

After two lines of heading, a row has a picture's name and four points in mm: the source, the
detector's middle, and the middles of its top and right edges. So STFC's reader for CIL has it.
"""

from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.images.radiographs import frames_of, part_of
from proxedge.files.raw.labs.parsing import helical, number, pictures_in
from proxedge.files.raw.labs.stated import Stated
from proxedge.files.stored import reading

_STEADY = 0.5  # of a cell


def read(path: Path, folder: Path) -> Stated:
    points = _points(path)
    rows, columns = _size(path, folder)
    source, middle, top, right = points.swapaxes(0, 1)
    frames, radii = _frames(source, right - middle, middle - top)

    def own(vectors: np.ndarray) -> np.ndarray:
        """In each view's frame: along the columns, from the source to the axis, along the rows."""
        return np.einsum("vij,vj->vi", frames, vectors)

    ray, across, down = own(middle - source), own(right - middle), own(middle - top)
    cell = 2 * float(np.linalg.norm(across, axis=1).mean()) / columns
    (sideways, far, height), near = ray.mean(0), float(radii.mean())
    if not min(cell, near, far) > 0:
        raise ProxedgeError(f"{path} puts no detector opposite the source. Copy the file again.")
    if np.ptp(source @ frames[0, 2]) * far / near > _STEADY * cell:
        raise helical(path, "its source moves along the axis")
    half_fan = max(rows, columns) * cell / 2 / far
    on_detector = np.array([1, half_fan, 1])  # a change of depth moves a shadow little
    faults = {
        "a source that leaves its circle": np.ptp(radii) * half_fan * far / near,
        "a detector that moves from view to view": (np.ptp([ray, across], 1) * on_detector).max(),
        "a detector that does not face the axis": abs(np.mean([across, down], 1)[:, 1]).max()
        * half_fan,
        "oblong cells": abs(np.linalg.norm(down.mean(0)) - rows * cell / 2),
    }
    for fault, mm in faults.items():
        if mm > _STEADY * cell:
            raise ProxedgeError(
                f"{path} has {fault}, by {mm / cell:.1f} cells, and only a rigid circular orbit "
                "with square cells is supported. Align the radiographs, and move this file away."
            )
    tilt = -np.arctan2(across[:, 2].mean(), across[:, 0].mean())
    shift = -(sideways + 1j * height) * np.exp(1j * tilt) / cell
    turned = np.unwrap(np.arctan2(frames[:, 0] @ frames[0, 1], frames[:, 0] @ frames[0, 0]))
    lengths = {"source_to_axis_mm": near, "source_to_detector_mm": far, "detector_mm": cell}
    tilt_deg = round(float(np.degrees(tilt)), 2)
    return Stated(
        path,
        {key: float(f"{mm:.6g}") for key, mm in lengths.items()},
        tuple((np.degrees(turned).round(4) + 0.0).tolist()),
        {"tilt_deg": tilt_deg} if tilt_deg else {},
        shifts={"axis": float(shift.real), "centre_row": float(shift.imag)},
    )


def _points(path: Path) -> np.ndarray:
    """`[views, 4, 3]`. Rows outside `Proj` are those of reference pictures."""
    with reading(path, "RX Solutions"):
        rows = [line.split(";") for line in path.read_text("utf-8-sig", "replace").splitlines()]
    rows = [row for row in rows if ".tif" in row[0].lower()] or [x for x in rows[2:] if x != [""]]
    rows = [row for row in rows if "proj/" in row[0].lower().replace("\\", "/")] or rows
    if len(rows) < 3 or min(map(len, rows)) < 13:
        raise ProxedgeError(
            f"{path} does not list a name and 12 numbers for each view, between semicolons. Copy "
            "the file again."
        )
    return np.reshape([[number(x, "a place", path) for x in row[1:13]] for row in rows], (-1, 4, 3))


def _size(path: Path, folder: Path) -> tuple[int, ...]:
    pictures = [file for file in pictures_in(folder) if part_of(file) == "projections"]
    if not pictures:
        raise ProxedgeError(f"{path} has no radiographs in {folder}. Copy them there.")
    return frames_of(pictures[len(pictures) // 2], 1).shape[1:3]


def _frames(source: np.ndarray, across: np.ndarray, down: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each view's three directions, and its source's distance from the axis."""
    offsets = source - source.mean(0)
    # An orbit's axis is the one direction that the detector's frame keeps in all views.
    turning = np.concatenate([x - x.mean(0) for x in (across, down)])
    *plane, axis = np.linalg.svd(turning, full_matrices=False)[2]
    flat = offsets @ np.transpose(plane)
    terms = np.column_stack([2 * flat, np.ones(len(flat))])
    centre = np.linalg.lstsq(terms, (flat**2).sum(1), rcond=None)[0][:2]
    inward = (centre - flat) @ plane
    radii = np.linalg.norm(inward, axis=1)
    inward /= np.maximum(radii, 1e-12)[:, None]
    sideways = np.cross(inward, axis)
    sideways *= np.sign(sideways[0] @ across[0])
    along = np.broadcast_to(axis * np.sign(axis @ down[0]), inward.shape)
    return np.stack([sideways, inward, along], 1), radii
