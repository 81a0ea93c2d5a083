"""One input on its way to one output, which a stopped run goes on with."""

import hashlib
import json
import shutil
from dataclasses import replace

from proxedge.files.images.slices import check_shape
from proxedge.files.outputs import Output
from proxedge.runtime.geometry import Acquisition
from proxedge.runtime.records import Record
from proxedge.workflows.batch.inputs import Input, open_scan
from proxedge.workflows.batch.journal import Journal, journal_folder, scratch_for
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.pipeline import Pipeline


def _run_key(pipeline: Pipeline, record: Record) -> str:
    """A hash of all that decides a result."""
    calibration = pipeline.calibration and pipeline.calibration.certificate["id"]
    objective = getattr(pipeline.protocol.method, "objective", False)
    return hashlib.sha256(json.dumps([record, calibration, objective]).encode()).hexdigest()[:32]


def _fill(journal: Journal, pipeline: Pipeline, acquisition: Acquisition) -> None:
    """A volume reports its work step by step, before any slice of it is finished."""
    if not (missing := journal.missing()):
        return
    done = journal.length - len(missing)
    with progress(None, "Slices", "slices", journal.length, done) as bar:
        request = pipeline.request(store=journal, worked=bar.update)
        slices = pipeline.slices(acquisition, request, missing)
        for index, (arrays, entry) in zip(missing, slices, strict=True):
            journal.add(index, arrays, entry)
            done += 1
            bar.update(max(done - bar.n, 0))


def open_input(
    pipeline: Pipeline, item: Input, output: Output
) -> tuple[Acquisition, Record, Output]:
    """As `Pipeline.open`, with the output for its number of slices, which is checked too."""
    scan = open_scan(item, pipeline.protocol)
    if not scan.helix:  # whose data are views
        check_shape((len(scan.data), 1, 1), item)
    acquisition, record = pipeline.open(scan)
    output = replace(output, slices=acquisition.shape[0])
    output.check(acquisition.shape, record, acquisition.scan.source or {})
    return acquisition, record, output


def write_output(
    pipeline: Pipeline, acquisition: Acquisition, record: Record, output: Output
) -> Record:
    """The result's whole record. A result that is there already is not made again."""
    scan, run = acquisition.scan, _run_key(pipeline, record)
    if earlier := output.finished(run):
        shutil.rmtree(journal_folder(output.file), ignore_errors=True)
        return earlier
    with scratch_for(output.file) as scratch:
        journal = Journal(scratch, run, output.slices)
        _fill(journal, pipeline, acquisition)
        stacks = {**journal.stacks(), "truth": scan.truth, "labels": scan.labels}
        record = pipeline.whole_record({**record, "run": run}, journal.records(), stacks)
        output.write(stacks, record, scan.subject, scan.source, scratch)
    return record
