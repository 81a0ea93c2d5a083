"""`proxedge calibrate`: from results with their truth, or from images, to a calibration file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from proxedge import __version__
from proxedge.calib import Case
from proxedge.calib.calibration import calibrate_as
from proxedge.calib.certificate import DRAWN_SLICES, Certificate
from proxedge.calib.pixels import Source
from proxedge.calib.plan import Plan, make_plan
from proxedge.calib.regions import choose_region
from proxedge.errors import ProxedgeError
from proxedge.files.locks import locked
from proxedge.files.native.calibrations import write_calibration
from proxedge.files.native.checksums import checked
from proxedge.files.native.npz import array_names, unpacked_bytes
from proxedge.files.native.results import Result, read_record, read_result, read_subject
from proxedge.files.replacing import is_calibration, refuse_replacing
from proxedge.runtime.engine.devices import usable_cpus
from proxedge.runtime.records import Record
from proxedge.workflows.batch.paths import (
    PathLike,
    Paths,
    given_paths,
    input_files,
    refuse_overwriting,
)
from proxedge.workflows.intervals import cases_with_truth, record_of, require_same_protocol
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.recipes import ProtocolLike
from proxedge.workflows.results import Results, as_files
from proxedge.workflows.site.archive import read_archive
from proxedge.workflows.site.checks import check_archive
from proxedge.workflows.site.drawing import chosen_slices
from proxedge.workflows.site.forecast import forecast
from proxedge.workflows.site.pairs import refuse_own_truth, with_truth
from proxedge.workflows.site.preparation import Preparation, require_fitting
from proxedge.workflows.site.provenance import (
    refuse_trained_on,
    subject_digests,
    warn_of_validation,
)
from proxedge.workflows.verdict.acquisition import acquisitions_of
from proxedge.workflows.verdict.physics import shared_physics

_MOST_THREADS, _HELD_BYTES = 4, 2**28
_ORIGINS = {
    "simulated": "The calibration scans were simulated from images, so measured scans are not "
    "covered.",
    "measured": "The calibration scans were measured, so simulated scans are not covered.",
    "undersampled": "The calibration scans were measured in full and undersampled afterwards. "
    "The truth is their full reconstruction, with its own noise and artefacts. Simulated scans "
    "are not covered.",
    "paired": "The calibration scans were measured. The truth is a full-dose series of the same "
    "patient, with its own noise and any movement. Simulated scans are not covered.",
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
    slices: int | None = None,
    series: str | None = None,
    truth: Paths | None = None,
    discs: Iterable[float] | None = (),
    lesions: bool = False,
    organs: bool = True,
    ranges: Iterable[Sequence[float]] | None = None,
) -> dict[str, Any]:
    """Calibrate on result files, write the calibration to `out`, and return its certificate.

    With a `protocol`, the inputs are images or fully sampled scans instead. They are simulated or
    undersampled, then reconstructed, in the folder `work`; the same call resumes. A `dry_run`
    writes nothing, and returns what would be used, how many subjects are needed and how long it
    takes. `device` and `cluster` are those of `reconstruct`.

    So many `slices` are drawn from each subject: by default 4, and with 0 all. Only DICOM whose
    description holds the text `series` is used. With `truth`, the full-dose series of the same
    patients, the inputs are measured low-dose data, and nothing is simulated.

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
        discs=discs,
        lesions=lesions,
        organs=organs,
        ranges=ranges,
    )
    out = Path(out).expanduser()
    if out.is_dir():
        raise ProxedgeError(f"--out {out} is a folder. Name a file, such as calibration.npz.")
    if protocol is None and (slices is not None or series is not None or truth):
        raise ProxedgeError("--slices, --series and --truth pick from an archive. Add --protocol.")
    with as_files(inputs) as paths:
        if protocol is None:
            refuse_overwriting(files := input_files(paths), [out])
            refuse_replacing(out, "calibration", is_calibration)
            if dry_run:
                return forecast(plan, len(set(_subjects(files, one_subject_per_file))))
            return _calibrate_results(files, plan, region, one_subject_per_file, out)
        refuse_overwriting(places := given_paths(paths), [out])
        refuse_replacing(out, "calibration", is_calibration)
        work = Path(work or out.with_name(f"{out.stem}-work")).expanduser()
        # With a cluster, this machine may have none of the workers' devices.
        pipeline = Pipeline(protocol, device=device if cluster is None else "auto", seed=seed)
        archive = read_archive(
            places, pipeline.protocol, series, work, unnamed=one_subject_per_file
        )
    archive = with_truth(archive, given_paths(truth), work) if truth else archive
    require_fitting(archive, pipeline.protocol, plan)
    archive = chosen_slices(archive, slices, plan, pipeline.protocol, region)
    check_archive(archive, pipeline.protocol, plan, region)
    preparation = Preparation(archive, pipeline, plan)
    if dry_run:
        return preparation.dry_run()
    with locked(work / "results", "work"):
        files = preparation.run(work, device, cluster)
        return _calibrate_results(files, plan, region, one_subject_per_file, out)


def _calibrate_results(
    files: Sequence[Path], plan: Plan, region: str | None, one_subject_per_file: bool, out: Path
) -> dict[str, Any]:
    subjects = _subjects(files, one_subject_per_file)
    plan.require(len(set(subjects)))
    records = {str(file): read_record(file) or {} for file in files}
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
    region = choose_region(region, units, masked=any("region" in array_names(f) for f in files))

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

    with (
        cases_with_truth(
            files, subjects, region, check, "Calibrating", 3 if plan.discs else 2
        ) as cases,
        threadpool_limits(1),  # each thread takes whole subjects
    ):
        calibration = calibrate_as(plan, Source(cases, region, units, _threads(files)))
    certificate: Certificate = {
        **calibration.certificate,
        "assumptions": [
            *calibration.certificate["assumptions"],
            _ORIGINS[made],
            *([DRAWN_SLICES] if is_partial else []),
        ],
        "version": __version__,
        "origin": "measured" if made in ("undersampled", "paired") else made,
        "simulation": physics,
        "acquisition": acquisitions_of([x for x in records.values() if _is_whole_draw(x)]),
        "undersampled": made == "undersampled",
        "training_checked": None not in seen.values(),
        "fingerprint": first["fingerprint"],
        "protocol": first.get("protocol"),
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
                f"{name} holds a few of a volume's slices, which were drawn with no regard to "
                f"{min(missed)}, so subjects with little of it would not count. Give the images, "
                "with --protocol."
            )


def _threads(files: Sequence[Path]) -> int:
    """Each holds a whole file, so large files get fewer."""
    fitting = _HELD_BYTES // max(map(unpacked_bytes, files))
    return max(1, min(usable_cpus(), _MOST_THREADS, fitting))


def _how_made(record: Record) -> str:
    origin = record.get("origin", "unverified")
    for way in ("undersampled", "paired"):
        if origin == "measured" and way in record.get("notes", ()):
            return way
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
            f"{file} is not a result. To calibrate on images or fully sampled "
            "scans, add --protocol."
        )
