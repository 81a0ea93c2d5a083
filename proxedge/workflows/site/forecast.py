"""What a calibration will take, said before any time is spent on it."""

import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from proxedge.calib.plan import Plan
from proxedge.errors import CancelledError
from proxedge.runtime.scan import Scan
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.site.match_text import describe_match
from proxedge.workflows.terminal import as_line

_TRIAL_S = 1.0
_USEFUL = 3
"""At this many times the least number, intervals may miss about two thirds of ε."""


def seconds_for(pipeline: Pipeline, scan: Scan) -> float:
    """How long it takes. A volume is given up after a few steps, whose pace stands for the rest."""
    acquisition, _ = pipeline.open(scan)
    cancelled, marks = threading.Event(), [(time.perf_counter(), 0.0)]

    def worked(slices: float) -> None:
        marks.append((time.perf_counter(), marks[-1][1] + slices))
        if len(marks) > 3 and marks[-1][0] - marks[1][0] > _TRIAL_S:
            cancelled.set()

    with suppress(CancelledError):
        list(pipeline.slices(acquisition, pipeline.request(worked=worked, cancelled=cancelled)))
        return time.perf_counter() - marks[0][0]
    (began, _), (first, early), (last, done) = marks[0], marks[1], marks[-1]
    return first - began + (last - first) * acquisition.shape[0] / (done - early)


def forecast(plan: Plan, subjects: int, slices: int = 0, seconds: float = 0) -> dict[str, Any]:
    """`slices` are those still to be sampled, which should take `seconds`."""
    enough = subjects >= plan.subjects_needed
    bounding = subjects - plan.fitting_subjects(subjects)
    return {
        "epsilon": plan.epsilon,
        "delta": plan.delta,
        "subjects": subjects,
        "subjects_needed": plan.subjects_needed,
        "subjects_advised": _USEFUL * plan.least_for_bound + plan.least_opt,
        "enough": enough,
        "expected_miss_rate": plan.acceptable_risk(bounding) if enough else None,
        "slices_to_sample": slices,
        "seconds": seconds,
    }


def describe_forecast(report: dict[str, Any]) -> str:
    lines = [
        "Use {input}{}: {slices} of {of} slice(s){}".format(
            f" ({row['description']})" if row["description"] else "",
            f", against {row['truth']}" if "truth" in row else "",
            **row,
        )
        for row in report.get("used", ())
    ]
    lines += [
        "Pass over {input}: {reason}".format_map(row) for row in report.get("passed_over", ())
    ]
    summary = [
        "There are {subjects} subjects. Your epsilon and delta need at least {subjects_needed}, "
        "and {subjects_advised} or more give much shorter intervals.",
        "To keep a promise of {epsilon:.1%}, the intervals will be made to miss about "
        "{expected_miss_rate:.1%}."
        if report["enough"]
        else "That is too few. Add subjects, or raise epsilon or delta.",
    ]
    if report["slices_to_sample"]:
        time = timedelta(seconds=round(report["seconds"]))
        summary.append(f"Reconstructing {{slices_to_sample}} slices takes about {time} (h:mm:ss).")
    match = [describe_match(report["match"])] if "match" in report else []
    return "\n".join([*map(as_line, lines), *match, "\n".join(summary).format_map(report)])
