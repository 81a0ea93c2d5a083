"""The scans of `--match`: real ones, and routine images with the matched noise."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.files.replacing import is_simulated
from proxedge.runtime.ct.images.matched_noise import Adjustment
from proxedge.runtime.ct.images.own_noise import OwnNoise
from proxedge.runtime.ct.images.scanner import CtImage
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.workflows.batch.inputs import open_scan
from proxedge.workflows.site.archive import Entry
from proxedge.workflows.site.scans import scan_of


def real_scan(entry: Entry, protocol: Protocol) -> Scan:
    """The entry's slices, as `reconstruct` reads them."""
    scan = open_scan(entry.item, protocol)
    if is_simulated({}, scan.source or {}):
        raise ProxedgeError(f"{entry.item} is marked as simulated. Give real series to --match.")
    return replace(scan, data=scan.data.only(entry.slices), labels=None)


def routine_scan(
    entry: Entry, protocol: Protocol, seed: int, lesions: Sequence[float] = ()
) -> Scan:
    """As `simulate` makes it, before any noise."""
    return scan_of(entry, replace(protocol, scanner=CtImage()), seed, lesions)


def lowered(scan: Scan, adjustment: Adjustment, seed: int) -> Scan:
    """A `routine_scan` with the matched noise."""
    pixel_mm = scan.image["pixel_mm"]

    def one(hu: np.ndarray) -> np.ndarray:
        return adjustment.lowered(hu, pixel_mm, OwnNoise.of(hu, pixel_mm), seed)

    physics = {**scan.notes["simulation"], "matched": asdict(adjustment)}
    return replace(scan, data=scan.data.map(one), notes={**scan.notes, "simulation": physics})
