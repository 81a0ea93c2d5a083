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
    """Calibrate intervals, write the calibration to `out`, and return its certificate.

    With probability at least 1 − δ, the intervals then miss at most a share ε of the pixels, on
    average over new subjects like these. An interrupted call resumes when it is repeated. The
    statistical settings that are not listed here are those of `proxedge.calib.calibrate`.

    Args:
        inputs: With a `protocol`, images, DICOM series or fully sampled scans. Without one, results
            that hold their truth.
        epsilon: ε, such as 0.1.
        delta: δ, such as 0.1 for 90% confidence. It is required unless `bound` is "crc".
        protocol: Scans are simulated or undersampled from the inputs, and reconstructed with it.
        one_subject_per_file: Count each file that names no subject as a different subject.
        work: The folder for the intermediate scans and results. By default it is beside `out`.
        dry_run: Write nothing, and return what would be used, how many subjects are needed and how
            long the work would take.
        device: "auto", "cpu", "cuda", "tensorrt" or "webgpu". "auto" takes a GPU if one works.
        cluster: A number of local workers, or a Dask scheduler's address.
        slices: How many slices to draw from each subject. The default is 4, and 0 takes all.
        series: Use only DICOM series whose description contains this text.
        truth: The same patients' full-dose series. The inputs are then their real low-dose scans,
            and nothing is simulated.
        match: Other patients' real low-dose CT series. The simulated noise is fitted to half of
            them and tested on the rest, so that real scans like them are covered.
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
