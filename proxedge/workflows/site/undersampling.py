"""Full real scans, with data or dose taken away afterwards, and their own image as the truth."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.noise.exposure import beam_references
from proxedge.runtime.ct.noise.low_dose import lowered, lowered_helix
from proxedge.runtime.ct.tomograph import Tomograph
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.estimates import Request
from proxedge.runtime.grid import ImageTable
from proxedge.runtime.methods.direct import Direct
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.reconstruct import Reconstructor
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack

_LEAST_RATIO = 1.5
"""A full scan has at least this many times the data that are kept. Else the truth is no better."""
_LEAST_FILLED = 0.75
"""Of the rectangle that holds a full scan's k-space. An elliptical shutter fills π/4."""


def undersampled(scan: Scan, protocol: Protocol, seed: int = 0) -> Scan:
    """The part of a full scan that `protocol` would have measured, with a truth."""
    if scan.key == protocol.scanner.data_key == "sinogram" and not protocol.scanner.rebins:
        return _fewer_rays(scan, protocol, seed)
    if scan.key == "kspace" and protocol.scanner.kind == "mri-cartesian":
        return _fewer_lines(scan, protocol)
    raise ProxedgeError(
        f"The scan holds '{scan.key}' and no 'truth', and a {protocol.scanner.kind} protocol "
        "cannot undersample that. Give images, or fully sampled scans of the protocol's kind."
    )


def _in_full(scan: Scan, protocol: Protocol, *left_out: str) -> tuple[Scan, Protocol, Stack]:
    """The corrected scan, its resolved protocol without the undersampling, and its images."""
    scanner = protocol.scanner.replace(**dict.fromkeys(left_out))
    full = Protocol(scanner, protocol.image, Direct(filter="ramp"))
    acquisition = full.open(scan)
    reconstructor = Reconstructor(full, acquisition.geometry, Engine())

    def images() -> Iterator[np.ndarray]:
        return (one.image for one in reconstructor.estimates(acquisition.blocks(), Request()))

    return acquisition.scan, full.on(acquisition.geometry), Stack(acquisition.shape, images)


def _fewer_rays(scan: Scan, protocol: Protocol, seed: int) -> Scan:
    """The dose is lowered first, since all the views show the scan's own noise best."""
    scanner = protocol.scanner
    scan, full, truth = _in_full(scan, protocol, "views", "angles_deg")
    scan = replace(scan, image=full.image.model_dump(exclude_none=True), truth=truth)
    if isinstance(scanner, Tomograph) and scanner.dose:
        scan = _lower_dose(scan, scanner.dose, scanner.hardening, seed)
        if not (scanner.views or scanner.angles_deg):
            return scan
    return _fewer_views(scan, protocol, full)


def _lower_dose(scan: Scan, dose: float, hardening: float | None, seed: int) -> Scan:
    beam = beam_references(scan, "variance").values()

    def sinograms() -> Iterator[np.ndarray]:
        for one, *curves in zip(scan.data, *beam, strict=True):
            yield lowered(one, dose, seed, exposure=math.prod(curves), hardening=hardening)

    return _noted(replace(scan, data=Stack(scan.data.shape, sinograms)), dose)


def _noted(scan: Scan, dose: float) -> Scan:
    notes = {"undersampled": f"{dose:g} of the dose", "dose_lowered": dose}
    return replace(scan, notes={**scan.notes, **notes})


def helix_at_lower_dose(
    scan: Scan, protocol: Protocol, seed: int, sliced: Callable[[Scan], Scan]
) -> Scan:
    """Noise is added to its own views, which are then `sliced` as those of a real scan are."""
    scanner = protocol.scanner
    assert isinstance(scanner, Tomograph)
    if not scanner.dose or scan.counts or scanner.counts:
        raise ProxedgeError(
            "The helical scan holds no 'truth'. To use its own reconstruction as the truth, give "
            "it as line integrals, and set dose under [scanner], such as 0.25."
        )
    _, full, truth = _in_full(sliced(scan), protocol)
    low = _noted(sliced(lowered_helix(scan, scanner.dose, seed)), scanner.dose)
    grid = full.image.model_dump(exclude_none=True)
    return replace(low, truth=truth, image={**low.image, **grid})


def _fewer_views(scan: Scan, protocol: Protocol, full: Protocol) -> Scan:
    """The views nearest to the protocol's angles. Even ones are counted from the first view."""
    asked = protocol.scanner.model_dump(include={"views", "arc_deg", "angles_deg"})
    angles = np.array(full.scanner.model_dump()["angles_deg"])
    wanted = full.scanner.replace(**asked).geometry(full.image).scanner.model_dump()["angles_deg"]
    start = 0 if asked["angles_deg"] else angles.min()
    gaps = np.abs((angles - start - np.array(wanted)[:, None] + 180) % 360 - 180)
    kept = gaps.argmin(axis=1)
    if "dose_lowered" not in scan.notes:
        _require_fuller(len(angles), len(kept), "views")
    step = np.median(np.diff(np.sort(angles)))
    if len(set(kept)) < len(kept) or gaps.min(axis=1).max() > step:
        raise ProxedgeError(
            f"The scan's views, from {angles.min():g}° to {angles.max():g}°, do not include the "
            "protocol's. Set arc_deg or angles_deg to angles that were measured."
        )
    return replace(
        scan,
        data=scan.data.map(lambda one: one[kept]),
        scanner={**scan.scanner, "angles_deg": angles[kept].tolist()},
        tube_current=scan.tube_current and tuple(np.take(scan.tube_current, kept).tolist()),
        notes={**scan.notes, "undersampled": f"{len(kept)} of {len(angles)} views"},
    )


def _fewer_lines(scan: Scan, protocol: Protocol) -> Scan:
    prepared, full, truth = _in_full(scan, protocol, "acceleration", "pattern", "centre")
    measured = np.asarray(prepared.mask)
    rows, columns = (np.ptp(indices) + 1 for indices in np.nonzero(measured))
    if (filled := measured.sum() / (rows * columns)) < _LEAST_FILLED:
        raise ProxedgeError(
            f"The k-space is only {filled:.0%} sampled, so it gives no truth. Use fully sampled "
            "scans."
        )
    # A pattern leaves out columns, and a scanner can leave out only phase-encoding lines.
    axes = (1, 0) if scan.notes.get("phase_encoding") == "rows" else (0, 1)
    grid = ImageTable(size=measured.transpose(axes).shape)
    pattern = np.asarray(protocol.scanner.geometry(grid).simulated(prepared).mask)
    mask = measured & pattern.transpose(axes)
    _require_fuller(int(measured.sum()), int(mask.sum()), "samples a coil")
    return replace(
        scan,
        data=scan.data.map(lambda one: one * mask),
        mask=mask,
        image=full.image.model_dump(exclude_none=True),
        truth=truth,
        notes={**scan.notes, "undersampled": f"{mask.sum()} of {measured.sum()} samples"},
    )


def _require_fuller(measured: int, kept: int, unit: str) -> None:
    if measured < _LEAST_RATIO * kept:
        raise ProxedgeError(
            f"The scan has {measured} {unit} and the protocol keeps {kept}, so its full "
            "reconstruction is not good enough to serve as the truth. Use fully sampled scans, "
            "and a protocol with fewer views, a dose or an acceleration."
        )
