"""From result files with their truth to a calibration file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from proxedge.calib import Case
from proxedge.calib.calibration import calibrate_as
from proxedge.calib.certificate import DRAWN_SLICES, MATCHED, Certificate
from proxedge.calib.pixels import Source
from proxedge.calib.plan import Plan
from proxedge.calib.regions import choose_region
from proxedge.errors import ProxedgeError
from proxedge.files.native.calibrations import write_calibration
from proxedge.files.native.checksums import checked
from proxedge.files.native.results import Header, Result, read_header, read_result
from proxedge.runtime.engine.devices import usable_cpus
from proxedge.runtime.records import Record
from proxedge.version import __version__
from proxedge.workflows.intervals import cases_with_truth, record_of, require_same_protocol
from proxedge.workflows.site.matching import Matched
from proxedge.workflows.site.pairs import refuse_own_truth
from proxedge.workflows.site.provenance import (
    refuse_trained_on,
    subject_digests,
    warn_of_validation,
)
from proxedge.workflows.verdict.acquisition import acquisitions_of
from proxedge.workflows.verdict.physics import shared_physics

_MOST_THREADS, _HELD_BYTES = 4, 2**28
_MEASURED_WAYS = ("dose_lowered", "undersampled", "paired")
_ORIGINS = {
    "simulated": "The calibration scans were simulated from images, so measured scans are not "
    "covered.",
    "measured": "The calibration scans were measured, so simulated scans are not covered.",
    "undersampled": "The calibration scans were measured in full and undersampled afterwards. "
    "The truth is their full reconstruction, with its own noise and artefacts. Simulated scans "
    "are not covered.",
    "dose_lowered": "The calibration scans were measured, and noise was added to their projections "
    "afterwards. Real scans of that lower dose are taken to be like them. The truth is each scan's "
    "own reconstruction, with its noise and artefacts. Simulated scans are not covered.",
    "paired": "The calibration scans were measured. The truth is a full-dose series of the same "
    "patient, with its own noise and any movement. Simulated scans are not covered.",
    "matched": "The calibration scans were routine series with simulated noise, which was fitted "
    "to real low-dose series of other patients. Real scans like those are covered if they are like "
    "the simulated ones in all that bears on the error. A test of the noise's level, texture and "
    "spread supports that, and does not prove it. The truth is what the routine dose would show.",
    "unverified": "The results came from another program, so their origin is unverified: nothing "
    "checks that new results are made in the same way.",
}


def calibrate_results(
    files: Sequence[Path],
    plan: Plan,
    region: str | None,
    one_subject_per_file: bool,
    out: Path,
    matched: Matched | None = None,
) -> dict[str, Any]:
    headers = [read_header(file) for file in files]
    subjects = [subject_of(header, one_subject_per_file) for header in headers]
    plan.require(len(set(subjects)))
    records = {str(header.file): header.record for header in headers}
    seen = {name: record.get("subject_seen_in") for name, record in records.items()}
    notes = [record.get("notes", {}) for record in records.values()]
    if plan.lesions and not any("lesions" in each for each in notes):
        raise ProxedgeError(
            "--lesions puts lesions into images before they are scanned, and these are results. "
            "Give the images, with --protocol."
        )
    # The mean of a few slices of an organ errs otherwise than that of all of it.
    is_partial = any("slices_taken" in each and "lesions" not in each for each in notes)
    plan = replace(plan, organs=plan.organs and not is_partial)
    _require_tissues_sought(records, plan)
    physics = shared_physics(records)
    refuse_trained_on(seen)
    warn_of_validation(seen)
    first = record_of(read_result(files[0]))
    units, made = first.get("units"), _how_made(first)
    region = choose_region(region, units, masked=any("region" in x.arrays for x in headers))

    def check(result: Result, _: Case, name: str) -> None:
        record = checked(record_of(result), vars(result))
        if "excluded" in record:
            raise ProxedgeError(f"{name}: {record['excluded']}")
        if made in ("paired", "measured"):
            refuse_own_truth(
                result.image if result.direct is None else result.direct, result.truth, name
            )
        require_same_protocol(first, str(files[0]), record, name, "Calibrate each on its own.")
        if _how_made(record) != made:
            raise ProxedgeError(
                f"{name} is {_how_made(record)}, but {files[0]} is {made}. Calibrate each kind on "
                "its own."
            )

    readings = 3 if plan.discs else 2
    with (
        cases_with_truth(files, subjects, region, check, "Calibrating", readings) as cases,
        threadpool_limits(1),  # each thread takes whole subjects
    ):
        calibration = calibrate_as(plan, Source(cases, region, units, _threads(headers)))
    certificate: Certificate = {
        **calibration.certificate,
        "assumptions": [
            *calibration.certificate["assumptions"],
            _ORIGINS["matched" if matched else made],
            *([DRAWN_SLICES] if is_partial else []),
        ],
        "version": __version__,
        "origin": "measured" if made in _MEASURED_WAYS else made,
        "simulation": physics,
        "acquisition": acquisitions_of([x for x in records.values() if _is_whole_draw(x)]),
        "undersampled": made in ("dose_lowered", "undersampled"),
        "training_checked": None not in seen.values(),
        "fingerprint": first["fingerprint"],
        "protocol": first.get("protocol"),
    }
    if matched:
        subjects += matched.subjects
        certificate |= {
            "statement": f"{certificate['statement']} {MATCHED}",
            "origin": "measured",
            "simulation": None,
            "acquisition": matched.acquisition,
            "match": matched.match,
        }
    known = calibration.seen.union(*map(subject_digests, subjects))
    calibration = replace(calibration, certificate=certificate, seen=known)
    return dict(write_calibration(out, calibration).certificate)


def _is_whole_draw(record: Record) -> bool:
    """The others repeat a subject, for its lesions or for one tissue."""
    return not {"lesions", "only_tissue"} & set(record.get("notes", ()))


def _require_tissues_sought(records: Mapping[str, Record], plan: Plan) -> None:
    for name, record in records.items():
        taken = record.get("notes", {}).get("slices_taken")
        if (
            taken
            and _is_whole_draw(record)
            and (missed := set(plan.tissues) - set(taken.get("tissues", ())))
        ):
            raise ProxedgeError(
                f"{name} holds only a few of a volume's slices, which were drawn without looking "
                f"for {min(missed)}, so subjects with little of it would not count. Give the "
                "images, with --protocol."
            )


def _threads(headers: Sequence[Header]) -> int:
    """Each holds a whole file, so large files get fewer."""
    fitting = _HELD_BYTES // max(header.unpacked_bytes for header in headers)
    return max(1, min(usable_cpus(), _MOST_THREADS, fitting))


def _how_made(record: Record) -> str:
    origin = record.get("origin", "unverified")
    for way in _MEASURED_WAYS:
        if origin == "measured" and way in record.get("notes", ()):
            return way
    return origin if origin in _ORIGINS else "unverified"


def subject_of(header: Header, one_subject_per_file: bool) -> str:
    if header.subject or one_subject_per_file:
        return header.subject or str(header.file)
    if {"lower", "upper", "samples", "record"}.isdisjoint(header.arrays):
        raise ProxedgeError(
            f"{header.file} is not a result. To calibrate on images or fully sampled scans, add "
            "--protocol."
        )
    raise ProxedgeError(
        f"{header.file} names no 'subject', and the guarantee counts subjects. Save one in each "
        "result, or pass --one-subject-per-file if no two files show the same subject."
    )
