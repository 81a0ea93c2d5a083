"""What would spoil a calibration, found in one reading before anything is reconstructed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from proxedge.calib.calibration import require_ct_units
from proxedge.calib.fitting import require_part
from proxedge.calib.plan import Plan
from proxedge.calib.regions import choose_region
from proxedge.calib.risk.copies import refuse_near_copies, sketches
from proxedge.calib.risk.subjects import refuse_twins, slice_digests
from proxedge.errors import ProxedgeError
from proxedge.files.images.opening import open_images
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.records import Record
from proxedge.runtime.stack import Stack
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.intervals import require_same_protocol
from proxedge.workflows.site.archive import Archive, Entry, refuse_all
from proxedge.workflows.site.drawing import tissues_in
from proxedge.workflows.site.pairs import refuse_own_truth
from proxedge.workflows.site.provenance import refuse_trained_on, seen_by
from proxedge.workflows.site.scans import is_simulated, scan_of, some_images


@dataclass(frozen=True)
class _Survey:
    entry: Entry
    digests: list[int]
    sketches: np.ndarray
    tissues: set[str]
    record: Record
    """Of a measured scan, whose protocol depends on what it states."""


def check_archive(archive: Archive, protocol: Protocol, plan: Plan, region: str | None) -> None:
    """Refuse damaged files, mixed protocols, known subjects, copies, and a rare tissue."""
    surveys, faults = [], []
    for entry in progress(archive.entries, "Checking", "inputs"):
        try:
            surveys.append(_survey(entry, protocol, plan, region, len(archive.entries)))
        except ProxedgeError as error:
            named = str(entry.item) in str(error)
            faults.append(str(error) if named else f"{entry.item}: {error}")
    refuse_all(faults + _other_protocols(surveys))
    models = protocol.method.networks
    refuse_trained_on(
        {str(x.entry.item): seen_by(models, x.entry.subject, x.digests) for x in surveys}
    )
    owners: dict[int, str] = {}
    tissues: dict[str, set[str]] = defaultdict(set)
    for survey in surveys:
        name = f"'{survey.entry.subject}'"
        for digest in survey.digests:
            refuse_twins(owners.setdefault(digest, name), name)
        tissues[name] |= survey.tissues
    refuse_near_copies((f"'{survey.entry.subject}'", survey.sketches) for survey in surveys)
    if len(tissues) >= plan.subjects_needed:
        having = Counter(tissue for own in tissues.values() for tissue in own)
        for tissue in plan.tissues:
            require_part(tissue, having[tissue], len(tissues), plan)


def _survey(
    entry: Entry, protocol: Protocol, plan: Plan, region: str | None, count: int
) -> _Survey:
    record: Record = {}
    units: str | None
    if is_simulated(entry):
        images = open_images(entry.item).taken_as(protocol.image.units)
        digests, used = slice_digests(images.values), some_images(images, entry)
        truth, labels, units = np.asarray(used.values), used.labels, used.units
    else:
        scan = scan_of(entry, protocol, plan.seed)
        resolved, truth, labels = protocol.resolved(scan), np.asarray(scan.truth), scan.labels
        digests, units = slice_digests(truth), resolved.image.units
        if scan.key == "measurements" and scan.origin == "measured":
            refuse_own_truth(np.asarray(scan.data), truth, entry.item)
        record["protocol"] = resolved.described()
    tissues = _tissues_of(truth, labels, units, plan, region)
    return _Survey(entry, digests, sketches(truth, count), tissues, record)


def _tissues_of(
    truth: np.ndarray, labels: Stack | None, units: str | None, plan: Plan, region: str | None
) -> set[str]:
    require_ct_units(plan, units)
    if (region := choose_region(region, units, masked=False)) == "mask":
        raise ProxedgeError(
            "The results that --protocol makes have no 'region' mask. Use the region body or all."
        )
    if not plan.tissues:
        return set()
    return tissues_in(truth, None if labels is None else np.asarray(labels), region, plan)


def _other_protocols(surveys: Sequence[_Survey]) -> list[str]:
    alike = Counter(str(survey.record) for survey in surveys)
    ranked, faults = sorted(surveys, key=lambda survey: -alike[str(survey.record)]), []
    remedy = "State that setting in the protocol, or calibrate each on its own."
    for survey in ranked[1:]:
        try:
            name, most = str(survey.entry.item), ranked[0]
            require_same_protocol(most.record, str(most.entry.item), survey.record, name, remedy)
        except ProxedgeError as error:
            faults.append(str(error))
    return faults
