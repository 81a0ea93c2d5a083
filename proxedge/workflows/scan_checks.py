"""What must hold of a scan that a protocol has opened, before any time is spent on it."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.layers import knows_step, planes_of
from proxedge.files.planes import even_step, spacing
from proxedge.runtime.geometry import Acquisition
from proxedge.runtime.grid import Grid

_MOST_PIXELS_APART = 5


def check_images(acquisition: Acquisition) -> None:
    """Refuse a truth or labels that would not lie over the result."""
    scan, grid = acquisition.scan, acquisition.geometry.grid
    for name, stack in (("truth", scan.truth), ("labels", scan.labels)):
        if stack is not None and stack.shape[-2:] != grid.size:
            raise ProxedgeError(
                f"The scan's {name} is {stack.shape[-2:]}, and the protocol's size is "
                f"{grid.size}. Use the protocol that matches the scan."
            )
        if stack is not None and len(stack) != acquisition.shape[0]:
            raise ProxedgeError(
                f"The scan gives {acquisition.shape[0]} slice(s), and has {len(stack)} of "
                f"'{name}'. Save one for every slice, or correct slices under [image]."
            )
    if grid.slices and (scan.truth is not None or scan.labels is not None):
        _check_heights(grid, scan.image)
    stated = scan.image.get("pixel_mm")
    if not stated or not grid.pixel_mm or abs(grid.pixel_mm / stated - 1) < 1e-3:
        return
    # A sinogram can go onto any grid but for its truth. Other data only change their label.
    clash = f"The protocol has pixel_mm = {grid.pixel_mm:g}, but the scan has {stated:g}"
    if scan.key != "sinogram":
        warnings.warn(f"{clash}. Nothing is resampled. Leave pixel_mm out.", stacklevel=2)
    elif scan.truth is not None or scan.labels is not None:
        raise ProxedgeError(
            f"{clash}, so its truth would not lie over the image. Correct the protocol, or leave "
            "pixel_mm out of it."
        )


def _check_heights(grid: Grid, stated: Mapping[str, Any]) -> None:
    own = {"slice_mm": grid.slice_mm or 0, "centre_mm": grid.centre_mm or 0}
    theirs = {
        "slice_mm": stated.get("slice_mm", grid.slice_mm),
        "centre_mm": stated.get("centre_mm", 0),
    }
    for key, value in own.items():
        if not np.isclose(value, theirs[key], rtol=1e-3):
            raise ProxedgeError(
                f"The protocol has {key} = {value:g}, but the scan has {theirs[key]:g}, so its "
                f"truth would not lie over the image. Leave {key} out of the protocol."
            )


def check_adjacent(acquisition: Acquisition) -> None:
    """A prior across slices would blend ones that do not touch."""
    source, grid = dict(acquisition.scan.source or {}), acquisition.geometry.grid
    if not knows_step(source) or acquisition.shape[0] < 2:
        return
    planes = planes_of(acquisition.shape, {"pixel_mm": grid.pixel_mm}, source)
    if (step := even_step(planes)) is None:
        raise ProxedgeError(
            "planes = 3 needs adjacent slices, and these are not evenly spaced. Leave planes out."
        )
    if (apart := np.linalg.norm(step) / spacing(planes).max()) > _MOST_PIXELS_APART:
        warnings.warn(
            f"The slices are {apart:.0f} pixels apart, so planes = 3 may blur them. Compare with "
            "planes = 1.",
            stacklevel=2,
        )
