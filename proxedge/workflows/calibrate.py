"""`proxedge calibrate`: from results with their truth to a calibration file."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from proxedge import __version__, calib
from proxedge.calib.plan import Plan
from proxedge.calib.regions import choose_region
from proxedge.errors import ProxedgeError
from proxedge.files.calibrations import write_calibration
from proxedge.files.npz import array_names
from proxedge.files.results import read_result, read_subject
from proxedge.workflows.intervals import cases_with_truth, record_of, require_same_protocol
from proxedge.workflows.paths import PathLike, Paths, input_files, refuse_overwriting

_ORIGINS = {
    "simulated": "The calibration scans were simulated, so measured scans are not covered.",
    "measured": "The calibration scans were measured, so simulated scans are not covered.",
    "unverified": "The results came from another program, so their origin is unverified: nothing "
    "checks that new results are made in the same way.",
}


def calibrate(
    results: Paths,
    *,
    epsilon: float,
    delta: float,
    out: PathLike,
    method: str = "k-rcps",
    groups: int | None = None,
    bound: str = "wsr",
    region: str | None = None,
    one_subject_per_file: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """Calibrate on result files, write the calibration to `out`, and return its certificate.

    The settings are those of `proxedge.calib.calibrate`. With `one_subject_per_file`, a file that
    names no subject is a subject of its own; files that name the same one still count once.
    """
    plan = Plan(epsilon, delta, method, bound, groups, seed)
    files, out = input_files(results), Path(out).expanduser()
    refuse_overwriting(files, [out])
    if out.is_dir():
        raise ProxedgeError(f"--out {out} is a folder. Name a file, such as calibration.npz.")
    subjects = _subjects(files, one_subject_per_file)
    plan.require(len(set(subjects)))
    first = record_of(read_result(files[0]))
    units, origin = first.get("units"), first.get("origin", "unverified")
    region = choose_region(region, units, masked=any("region" in array_names(f) for f in files))

    def check(record: dict[str, Any], name: str) -> None:
        require_same_protocol(first, str(files[0]), record, name, "Calibrate each on its own.")
        if record.get("origin") != first.get("origin"):
            raise ProxedgeError(
                f"{name} is {record.get('origin')}, but {files[0]} is {origin}. Calibrate each "
                "kind on its own."
            )

    with cases_with_truth(files, subjects, region, check, "Calibrating") as cases:
        made = calib.calibrate(cases, **vars(plan), region=region, units=units)
    certificate = {
        **made.certificate,
        "assumptions": [
            *made.certificate["assumptions"],
            _ORIGINS.get(origin, _ORIGINS["unverified"]),
        ],
        "version": __version__,
        "origin": origin,
        "fingerprint": first["fingerprint"],
        "protocol": first.get("protocol"),
    }
    return write_calibration(out, replace(made, certificate=certificate)).certificate


def _subjects(files: Sequence[Path], one_subject_per_file: bool) -> list[str]:
    subjects = []
    for file in files:
        subject = read_subject(file)
        if subject is None and not one_subject_per_file:
            read_result(file)  # A file that is no result at all gets that message instead.
            raise ProxedgeError(
                f"{file} names no 'subject', and the guarantee counts subjects. Save one in each "
                "result, or pass --one-subject-per-file if no two files show the same subject."
            )
        subjects.append(subject or str(file))
    return subjects


def describe_certificate(certificate: dict[str, Any]) -> str:
    """A certificate as plain text."""
    lambdas = sorted({f"{pick(certificate['lambdas']):+.4g}" for pick in (min, max)}, key=float)
    units = " HU" if certificate["units"] == "HU" else ""
    split = "{subjects_opt} to fit the groups, {subjects_cal} for the bound; "
    rows = {
        "Method": "{method}, {groups} group(s), {bound} bound",
        "Subjects": "{subjects} (" + split * bool(certificate["subjects_opt"]) + "{slices} slices)",
        "Widening": f"{' to '.join(lambdas)}{units} at each end",
        "Miss rate": "{miss_rate:.1%} on the subjects of the bound",
        "Origin": "{origin}",
        "Protocol": (certificate["fingerprint"] or "unverified")[:16],
        "Id": "{id}",
    }
    return "\n".join(
        [
            textwrap.fill(certificate["statement"], 88),
            "",
            *(f"{label:<11}{text.format_map(certificate)}" for label, text in rows.items()),
            "",
            "Assumptions:",
            *(
                textwrap.fill(assumption, 88, initial_indent="- ", subsequent_indent="  ")
                for assumption in certificate["assumptions"]
            ),
        ]
    )
