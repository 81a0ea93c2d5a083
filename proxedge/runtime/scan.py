"""A scan: measurements, and what its own file says about them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from proxedge.runtime.ct.helical.helix import Helix
from proxedge.runtime.stack import Stack


@dataclass(frozen=True)
class Scan:
    data: Stack
    """`[slices, views, detectors]` for CT, centred `[slices, coils, rows, columns]` for MRI, and
    else `[slices, ...]`."""
    key: str = "sinogram"
    """What the data are: `sinogram`, `kspace` or `measurements`."""
    scanner: Mapping[str, Any] = field(default_factory=dict)
    """Keys of a protocol's `[scanner]` table that the file states."""
    image: Mapping[str, Any] = field(default_factory=dict)
    """Keys of the `[image]` table that the file suggests."""
    truth: Stack | None = None
    labels: Stack | None = None
    subject: str | None = None
    origin: Literal["simulated", "measured"] = "measured"
    counts: bool = False
    """Whether a sinogram still holds the detector's counts, not line integrals."""
    flats: Stack | None = None
    darks: Stack | None = None
    """Counts without the object, and without the beam: `[slices, frames, detectors]`."""
    air_profile: tuple[float, ...] | None = None
    tube_current: tuple[float, ...] | None = None
    """Each column's photons through air, and each view's current, in any unit."""
    mask: np.ndarray | None = None
    """Which entries were measured, `[rows, columns]`, if the file says and all slices are alike.
    The others are 0."""
    maps: Stack | None = None
    """Coil sensitivities, shaped like the k-space."""
    source: Mapping[str, Any] | None = None
    """Whose images these are and where they lie, as JSON values for the writers. It can identify a
    patient, so it is never printed."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """What was found or mended in the data, as JSON values for the result's record."""
    corrected: bool = False
    """Whether a protocol's steps for raw data, such as ring removal, have been applied."""
    coil_noise: np.ndarray | None = None
    """The covariance of the coils' noise, from a noise scan."""
    trajectory: np.ndarray | None = None
    """Where k-space `[slices, coils, readouts, samples]` was measured, in cycles a pixel along the
    image's two axes: `[readouts, samples, 2]`."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Keys of `[scanner]` that a CT's files give, and that a protocol may refine."""
    needs: Mapping[str, str] = field(default_factory=dict)
    """Keys of `[scanner]` that a CT's files leave to the protocol, each with its refusal."""
    helix: Helix | None = None
    """The path of a helical CT's source. Its data are then `[views, rows, detectors]`."""
    variances: Stack | None = None
    """Each ray's, where a sinogram was rebinned and no longer shows them."""


@dataclass(frozen=True)
class Block:
    """The data from which some of a result's slices are solved for, together."""

    slices: range
    data: np.ndarray | Stack
    """A `Stack` is read as it is used, by a geometry that need not hold all of it."""
    references: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What goes with the data, such as a flat field, by the names that `Geometry.problem` takes."""
    start: np.ndarray | None = None
    """The image to start from, in physical units, if not the direct one."""
    margin: int = 0
    """How many slices before `slices` a slab's data begin."""
