"""`proxedge calibrate`: from results with their truth, or from images, to a calibration file."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from proxedge import __version__
from proxedge.calib.calibration import calibrate_as
from proxedge.calib.certificate import Certificate
from proxedge.calib.pixels import Source
from proxedge.calib.plan import Plan, make_plan
from proxedge.calib.regions import REGIONS, choose_region
from proxedge.errors import ProxedgeError
from proxedge.files.native.calibrations import write_calibration
from proxedge.files.native.npz import array_names, unpacked_bytes
from proxedge.files.native.results import read_record, read_result, read_subject
from proxedge.runtime.engine.devices import usable_cpus
from proxedge.runtime.records import Record
from proxedge.workflows.batch.paths import PathLike, input_files, refuse_overwriting
from proxedge.workflows.intervals import cases_with_truth, record_of, require_same_protocol
from proxedge.workflows.results import Results, as_files
from proxedge.workflows.site.forecast import describe_forecast, forecast
from proxedge.workflows.site.provenance import refuse_trained_on, warn_of_validation

if TYPE_CHECKING:
    from proxedge.workflows.recipes import ProtocolLike

_MOST_THREADS, _HELD_BYTES = 4, 2**28
_ORIGINS = {
    "simulated": "The calibration scans were simulated from images, so measured scans are not "
    "covered.",
    "measured": "The calibration scans were measured, so simulated scans are not covered.",
    "undersampled": "The calibration scans were measured in full and undersampled afterwards. "
    "The truth is their full reconstruction, with its own noise and artefacts. Simulated scans "
    "are not covered.",
    "unverified": "The results came from another program, so their origin is unverified: nothing "
    "checks that new results are made in the same way.",
}


def calibrate(
    inputs: Results,
    *,
    epsilon: float,
    out: PathLike,
    delta: float | None = None,
    protocol: ProtocolLike | None = None,
    method: str = "k-rcps",
    groups: int | None = None,
    grouping: str | None = None,
    shift: str | None = None,
    bound: str | None = None,
    region: str | None = None,
    tissues: Iterable[str | int] | None = (),
    opt_subjects: int | None = None,
    one_subject_per_file: bool = False,
    work: PathLike | None = None,
    dry_run: bool = False,
    device: str = "auto",
    seed: int = 0,
    cluster: str | int | None = None,
) -> dict[str, Any]:
    """Calibrate on result files, write the calibration to `out`, and return its certificate.

    With a `protocol`, the inputs are images or fully sampled scans instead. They are simulated or
    undersampled, then sampled, in the folder `work`; the same call resumes. A `dry_run` writes
    nothing, and returns how many subjects are needed and how long the sampling should take.
    `device` and `cluster` are those of `reconstruct`.

    The settings are those of `proxedge.calib.calibrate`. With `one_subject_per_file`, a file that
    names no subject is a subject of its own; files that name the same one still count once.
    """
    plan = make_plan(
        epsilon,
        delta,
        method=method,
        bound=bound,
        groups=groups,
        grouping=grouping,
        shift=shift,
        tissues=tissues,
        opt_subjects=opt_subjects,
        seed=seed,
    )
    out = Path(out).expanduser()
    if out.is_dir():
        raise ProxedgeError(f"--out {out} is a folder. Name a file, such as calibration.npz.")
    with as_files(inputs) as paths:
        if protocol is None:
            files = input_files(paths)
            refuse_overwriting(files, [out])
            if dry_run:
                return forecast(plan, len(set(_subjects(files, one_subject_per_file))))
        else:
            from proxedge.workflows.site.scans import Sampling

            sampling = Sampling(
                paths, protocol, plan, region, one_subject_per_file, device, out, cluster
            )
            if dry_run:
                return sampling.dry_run()
            files = sampling.run(Path(work or out.with_name(f"{out.stem}-work")).expanduser())
        return _calibrate_results(files, plan, region, one_subject_per_file, out)


def _calibrate_results(
    files: Sequence[Path], plan: Plan, region: str | None, one_subject_per_file: bool, out: Path
) -> dict[str, Any]:
    subjects = _subjects(files, one_subject_per_file)
    plan.require(len(set(subjects)))
    seen = {str(file): (read_record(file) or {}).get("subject_seen_in") for file in files}
    refuse_trained_on(seen)
    warn_of_validation(seen)
    first = record_of(read_result(files[0]))
    units, made = first.get("units"), _how_made(first)
    region = choose_region(region, units, masked=any("region" in array_names(f) for f in files))

    def check(record: Record, name: str) -> None:
        require_same_protocol(first, str(files[0]), record, name, "Calibrate each on its own.")
        if _how_made(record) != made:
            raise ProxedgeError(
                f"{name} is {_how_made(record)}, but {files[0]} is {made}. Calibrate each kind on "
                "its own."
            )

    with (
        cases_with_truth(files, subjects, region, check, "Calibrating") as cases,
        threadpool_limits(1),  # each thread takes whole subjects
    ):
        calibration = calibrate_as(plan, Source(cases, region, units, _threads(files)))
    certificate: Certificate = {
        **calibration.certificate,
        "assumptions": [*calibration.certificate["assumptions"], _ORIGINS[made]],
        "version": __version__,
        "origin": "measured" if made == "undersampled" else made,
        "undersampled": made == "undersampled",
        "training_checked": None not in seen.values(),
        "fingerprint": first["fingerprint"],
        "protocol": first.get("protocol"),
    }
    return dict(write_calibration(out, replace(calibration, certificate=certificate)).certificate)


def _threads(files: Sequence[Path]) -> int:
    """Each holds a whole file, so large files get fewer."""
    fitting = _HELD_BYTES // max(map(unpacked_bytes, files))
    return max(1, min(usable_cpus(), _MOST_THREADS, fitting))


def _how_made(record: Record) -> str:
    origin = record.get("origin", "unverified")
    if origin == "measured" and "undersampled" in record.get("notes", ()):
        return "undersampled"
    return origin if origin in _ORIGINS else "unverified"


def _subjects(files: Sequence[Path], one_subject_per_file: bool) -> list[str]:
    subjects = []
    for file in files:
        subject = read_subject(file)
        if subject is None and not one_subject_per_file:
            _require_result(file)
            raise ProxedgeError(
                f"{file} names no 'subject', and the guarantee counts subjects. Save one in each "
                "result, or pass --one-subject-per-file if no two files show the same subject."
            )
        subjects.append(subject or str(file))
    return subjects


def _require_result(file: Path) -> None:
    if not {"lower", "upper", "samples", "record"} & set(array_names(file)):
        raise ProxedgeError(
            f"{file} is not a result with intervals. To calibrate on images or fully sampled "
            "scans, add --protocol."
        )


def describe_certificate(certificate: dict[str, Any]) -> str:
    """What `calibrate` returns, as plain text."""
    if "statement" not in certificate:
        return describe_forecast(certificate)
    units = " HU" if certificate["units"] == "HU" else ""
    lambdas = sorted({f"{pick(certificate['lambdas']):.4g}" for pick in (min, max)}, key=float)
    added = f"{units} added at each end" if certificate["shift"] == "add" else " times the spread"
    split = "{subjects_opt} to fit the groups, {subjects_cal} for the bound; "
    split = split if certificate["subjects_opt"] else ""
    afterwards = ", undersampled afterwards" if certificate.get("undersampled") else ""
    checked = certificate.get("training_checked")
    method = "{method}, {groups} group(s) by {grouping}" if certificate["grouping"] else "rcps"
    if certificate["method"] != "rcps" and not certificate["grouping"]:
        method += " (too few subjects to fit groups)"
    rows = {
        "Method": method + ", {bound} bound",
        "Subjects": "{subjects} (" + split + "{slices} slices)",
        "Lambda": " to ".join(lambdas) + added,
        "Origin": "{origin}" + afterwards,
        "Training": "no subject is in the model's list" if checked else "overlap not checked",
        "Protocol": (certificate["fingerprint"] or "unverified")[:16],
        "Id": "{id}",
    }
    tissues = {
        f"  {name} (promised)" if row["certified"] else f"  {name}": row
        for name, row in certificate["tissues"].items()
    }
    return "\n".join(
        [
            textwrap.fill(certificate["statement"], 88),
            "",
            *(f"{label:<11}{text.format_map(certificate)}" for label, text in rows.items()),
            "",
            f"{'On the subjects of the bound':<30}{'miss rate':>10}{'mean length':>14}",
            *(
                f"{name:<30}{row['miss_rate']:>10.1%}"
                + ("" if row["mean_length"] is None else f"{row['mean_length']:.4g}{units}").rjust(
                    14
                )
                for name, row in {REGIONS[certificate["region"]]: certificate, **tissues}.items()
            ),
            "",
            "Assumptions:",
            *(
                textwrap.fill(assumption, 88, initial_indent="- ", subsequent_indent="  ")
                for assumption in certificate["assumptions"]
            ),
        ]
    )
