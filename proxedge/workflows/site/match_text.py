"""What `calibrate --match` prints of its fit and its test."""

import math
import textwrap
from collections.abc import Sequence

from proxedge.calib.certificate import Likeness, Match
from proxedge.workflows.site.equivalence import MARGINS


def describe_match(match: Match) -> str:
    heading = (
        "The added noise simulates {adjustment[dose]:.2f} of the routine dose. It was fitted to "
        "{subjects_fitting} real low-dose patients, and passed a test on {subjects_testing} "
        "others. With patients who vary this much, passing usually takes {subjects_needed} in "
        "all. The ratios of real to simulated scans at the same body size, with 90% intervals, "
        "are:"
    ).format_map(match)
    rows = (f"  {_row(*each)}" for each in match["differences"].items())
    return "\n".join([textwrap.fill(heading, 88), *rows])


def describe_refusal(match: Match, failed: Sequence[str], factor: float) -> str:
    """`factor` is that on the numbers of patients with which a sound simulation would pass."""
    rows = {name: match["differences"][name] for name in failed}
    if any(max(x["low"], 1 / x["high"]) > 1 + x["margin"] for x in rows.values()):
        finding = "differ"
        remedy = (
            "Check that both folders have one scanner, kernel and kind of reconstruction. If they "
            "have, added noise cannot stand for this dose: calibrate with --truth."
        )
    else:
        counts = match["subjects_fitting"] + match["subjects_testing"], match["archive_subjects"]
        real, routine = (math.ceil(max(factor, 1.5) * count) for count in counts)
        finding = "are not shown to be alike"
        remedy = (
            f"Add patients: if they are alike, showing it takes about {real} with a low dose, and "
            f"{routine} in the archive."
        )
    heading = (
        f"Real and simulated low-dose scans {finding}. The ratios of real to simulated scans at "
        "the same body size, with 90% intervals, are:"
    )
    return "\n".join([heading, *(f"  {_row(*x)}" for x in rows.items()), remedy])


def _row(name: str, likeness: Likeness) -> str:
    most = 1 + likeness["margin"]
    figures = "{ratio:.2f} ({low:.2f} to {high:.2f})".format_map(likeness)
    return f"{MARGINS[name][1]:<48}{figures}; {1 / most:.2f} to {most:.2f} passes"
