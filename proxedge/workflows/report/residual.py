"""What a result's images leave unexplained in the scan that they came from."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.runtime.problem import root_mean_square
from proxedge.runtime.protocol import Protocol
from proxedge.workflows.batch.inputs import open_scan, scan_inputs

MAX_SIDE = 512
_NO_PICTURE = {
    "mri-cartesian": "an image without its phase does not predict k-space",
    "mri-noncartesian": "an image without its phase does not predict k-space",
    "ct-cone": "a cone beam's rays also cross slices beyond the result's",
    "custom": "the result does not hold its operator",
    "compressed-sensing": "compressed measurements form no picture",
}


def residual_pictures(
    path: Path, record: Mapping[str, Any], images: Mapping[int, np.ndarray], count: int
) -> Iterator[np.ndarray]:
    """y − Ax for the slices in `images`, in units of its own root mean square."""
    scanner = {key: x for key, x in record["protocol"]["scanner"].items() if key != "mask"}
    if reason := _NO_PICTURE.get(scanner["kind"]):
        raise ProxedgeError(f"The residual cannot be shown: {reason}. Leave the scan out.")
    if scanner["kind"] == "blur" and isinstance(scanner.get("kernel"), str):
        raise ProxedgeError("The kernel is too large for a result to hold. Leave the scan out.")
    notes = record.get("notes", {})
    if "counts" in notes:
        scanner["counts"] = True
    tables = {"scanner": scanner, "image": record["protocol"]["image"] | notes.get("rebinned", {})}
    if "rebinned" in notes:  # the record's views are those of the rebinned fan
        scanner |= {"views": None, "angles_deg": None, "view_step": notes.get("view_step")}
    protocol = Protocol.from_tables(tables).as_before(tables)
    item, *others = scan_inputs(path, protocol)
    if others:
        raise ProxedgeError(f"{path} holds several scans. Name the one that the result came from.")
    scan = open_scan(item, protocol)
    if (step := notes.get("view_step")) and not (scan.corrected or scan.helix):
        # The record's angles are those of the views that were kept.
        stated = {key: x for key, x in scan.scanner.items() if key != "angles_deg"}
        scan = replace(scan, data=scan.data.map(lambda one: one[::step]), scanner=stated)
        scan = replace(scan, tube_current=scan.tube_current and scan.tube_current[::step])
    acquisition = protocol.open(scan)
    other = ProxedgeError(f"The result was not made from {path}. Name the scan that it came from.")
    if len(acquisition.scan.data) != count:
        raise other
    for index, block in enumerate(acquisition.blocks()):
        if index not in images:
            continue
        problem = acquisition.geometry.problem(np.asarray(block.data, "f4"), **block.references)
        residual = -problem.residual(images[index]) * (np.asarray(problem.noise.whitening) != 0)
        size = root_mean_square(residual)
        recorded = record["slices"][index].get("data_residual", size)
        if not math.isclose(
            size, recorded, rel_tol=1e-3, abs_tol=1e-5 * np.abs(problem.data).max()
        ):
            raise other
        rows, columns = (-(-side // MAX_SIDE) for side in residual.shape[-2:])
        yield residual[..., ::rows, ::columns] / (size or 1)
