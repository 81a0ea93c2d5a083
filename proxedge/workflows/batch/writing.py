"""One input on its way to one output, which a stopped run goes on with."""

import hashlib
import json
import shutil
from dataclasses import replace

from proxedge.files.images.slices import check_shape
from proxedge.files.outputs import Output
from proxedge.files.replacing import digest_of
from proxedge.runtime.records import Record
from proxedge.workflows.batch.inputs import Input, open_scan
from proxedge.workflows.batch.journal import Journal, journal_folder, scratch_for
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.job import Job
from proxedge.workflows.pipeline import Pipeline, job_for


def _run_key(pipeline: Pipeline, record: Record) -> str:
    """A hash of all that decides a result."""
    calibration = pipeline.calibration and pipeline.calibration.certificate["id"]
    objective = getattr(pipeline.protocol.method, "objective", False)
    return hashlib.sha256(json.dumps([record, calibration, objective]).encode()).hexdigest()[:32]


def _fill(journal: Journal, job: Job) -> None:
    """A volume reports its work step by step, before any slice of it is finished."""
    if not (missing := journal.missing()):
        return
    done = journal.length - len(missing)
    with progress(None, "Slices", "slices", journal.length, done) as bar:
        job = replace(job, request=replace(job.request, store=journal, worked=bar.update))
        for index, (arrays, entry) in zip(missing, job.slices(set(missing)), strict=True):
            journal.add(index, arrays, entry)
            done += 1
            bar.update(max(done - bar.n, 0))


def checked_job(pipeline: Pipeline, item: Input, output: Output) -> tuple[Job, Output]:
    """The job, with its scan's hash in its record, and the output for its number of slices."""
    raw = open_scan(item, pipeline.protocol)
    check_shape((len(raw.data), 1, 1), item)
    job = job_for(pipeline, raw)
    output = replace(output, slices=job.acquisition.shape[0])
    output.check(job.acquisition.shape, job.record, job.acquisition.scan.source or {})
    job.record["scan"] = digest_of(vars(raw))  # reading it for this also checks every value
    return job, output


def write_job(pipeline: Pipeline, job: Job, output: Output) -> Record:
    """The result's record. One that is there already is not made again."""
    scan = job.acquisition.scan
    run = job.record["run"] = _run_key(pipeline, job.record)
    if earlier := output.finished(run):
        shutil.rmtree(journal_folder(output.file), ignore_errors=True)
        return earlier
    with scratch_for(output.file) as scratch:
        journal = Journal(scratch, run, output.slices)
        _fill(journal, job)
        stacks = {**journal.stacks(), "truth": scan.truth, "labels": scan.labels}
        record = job.whole_record(journal.records(), stacks)
        output.write(stacks, record, scan.subject, scan.source, scratch)
    return record
