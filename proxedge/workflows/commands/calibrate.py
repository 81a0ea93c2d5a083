"""`proxedge calibrate`: from results with their truth, or from images, to a calibration file."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from proxedge.calib.plan import make_plan
from proxedge.errors import ProxedgeError
from proxedge.files.locks import locked
from proxedge.files.native.results import read_header
from proxedge.files.replacing import is_calibration, refuse_replacing
from proxedge.workflows.batch.paths import (
    PathLike,
    Paths,
    given_paths,
    input_files,
    refuse_overwriting,
)
from proxedge.workflows.calibration.fitting import calibrate_results, subject_of
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.recipes import ProtocolLike
from proxedge.workflows.results import Results, as_files
from proxedge.workflows.site.archive import read_archive
from proxedge.workflows.site.checks import check_archive
from proxedge.workflows.site.drawing import chosen_slices
from proxedge.workflows.site.forecast import forecast
from proxedge.workflows.site.low_dose import grouped
from proxedge.workflows.site.matching import match_noise
from proxedge.workflows.site.pairs import with_truth
from proxedge.workflows.site.preparation import Preparation, require_fitting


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
    match: Paths | None = None,
) -> dict[str, Any]:
    """Calibrate on result files, write the calibration to `out`, and return its certificate.

    With a `protocol`, the inputs are images or fully sampled scans instead. They are simulated or
    undersampled, then reconstructed, in the folder `work`; the same call resumes. A `dry_run`
    writes nothing, and returns what would be used, how many subjects are needed and how long it
    takes. `device` and `cluster` are those of `reconstruct`.

    So many `slices` are drawn from each subject: by default 4, and with 0 all. Only DICOM whose
    description holds the text `series` is used. With `truth`, the full-dose series of the same
    patients, the inputs are measured low-dose data, and nothing is simulated. With `match`, real
    low-dose CT series of other patients, the added noise is fitted to some of those and tested on
    the rest, and real scans like them are covered.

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
    if protocol is None and (slices is not None or series is not None or truth or match):
        raise ProxedgeError(
            "--slices, --series, --truth and --match apply to images or scans that are still to "
            "be reconstructed. Add --protocol."
        )
    if truth and match:
        raise ProxedgeError(
            "--truth is for patients scanned twice, and --match is for low-dose scans of other "
            "patients. Give only one of them."
        )
    with as_files(inputs) as paths:
        files = input_files(paths) if protocol is None else given_paths(paths)
        refuse_overwriting(files, [out])
        refuse_replacing(out, "calibration", is_calibration)
        if protocol is None:
            if dry_run:
                subjects = {subject_of(read_header(x), one_subject_per_file) for x in files}
                return forecast(plan, len(subjects))
            return calibrate_results(files, plan, region, one_subject_per_file, out)
        work = Path(work or out.with_name(f"{out.stem}-work")).expanduser()
        # With a cluster, this machine may have none of the workers' devices.
        pipeline = Pipeline(protocol, device=device if cluster is None else "auto", seed=seed)
        archive = read_archive(files, pipeline.protocol, series, work, unnamed=one_subject_per_file)
    archive = with_truth(archive, given_paths(truth), work) if truth else archive
    split = None
    if match:
        low_dose, unnamed = given_paths(match), one_subject_per_file
        split = grouped(archive, low_dose, pipeline.protocol, series, work, seed, unnamed=unnamed)
        archive = split.calibrating
    else:
        require_fitting(archive, pipeline.protocol, plan)
    archive = chosen_slices(archive, slices, plan, pipeline.protocol, region)
    check_archive(archive, pipeline.protocol, plan, region)
    matched = match_noise(split, pipeline.protocol, seed) if split else None
    preparation = Preparation(archive, pipeline, plan, matched.adjustment if matched else None)
    if dry_run:
        return preparation.dry_run() | ({"match": matched.match} if matched else {})
    with locked(work / "results", "work"):
        files = preparation.run(work, device, cluster)
        return calibrate_results(files, plan, region, one_subject_per_file, out, matched)
